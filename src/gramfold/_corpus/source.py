"""What a user passes as a corpus: paths, or lines and token lists in Python."""

import itertools
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from gramfold._corpus.columns import named_column
from gramfold._corpus.files import File, find_files
from gramfold._corpus.names import escaped
from gramfold._corpus.oddities import Watch
from gramfold._corpus.reader import Text, joined, read_texts
from gramfold._corpus.reading import NO_COLUMN, Notes, Origin, Reading
from gramfold._corpus.records import Record, checked_text, dropper
from gramfold._errors import UsageError, without_credentials
from gramfold._files.urls import is_local

LINES = "the given lines"
_PATH_LIKE = re.compile(
    r"(?i)[^\n]*\.(txt|text|gz|bz2|xz|zst|zip|tar|tgz|jsonl?|csv|tsv|parquet|arrow|conllu)"
    r"|\S*[/\\]\S*[\w*/]"
)


class Paths(list[str]):
    """Names that are paths whatever they look like, as on a command line."""


def _names_files(corpus: Any, guess: bool) -> bool:
    """Whether a list holds paths rather than lines. A mistyped path must not become a sentence."""
    if not isinstance(corpus, list | tuple) or not corpus:
        return False
    if isinstance(corpus, Paths) or any(isinstance(item, os.PathLike) for item in corpus):
        if not all(isinstance(item, str | os.PathLike) for item in corpus):
            raise UsageError("the corpus mixes paths with other things; give only paths, or lines")
        return True
    if not guess:
        return False

    def may_be_path(item: Any) -> bool:
        return isinstance(item, str) and bool(_PATH_LIKE.fullmatch(item) or os.path.exists(item))

    if all(map(may_be_path, corpus)):
        return any(item.strip("./") for item in corpus)
    first = corpus[0]
    if isinstance(first, str) and _PATH_LIKE.fullmatch(first) and os.path.isfile(first):
        other = next(item for item in corpus if not may_be_path(item))
        raise UsageError(
            f"{first} is a file but {other!r:.60} is not; correct the path, or pass iter(lines) "
            "if these are lines of text"
        )
    return False


def is_token_list(item: Any) -> bool:
    return isinstance(item, Iterable) and not isinstance(item, str | bytes)


def _value(item: Any, reading: Reading, place: str) -> Any:
    if not isinstance(item, Mapping):
        return item
    names = {str(key): key for key in item}
    return item[names[named_column(reading.text_field or "text", list(names), place)]]


def read_items(items: Iterable[Any], token_lists: bool, origin: Origin) -> Text:
    """Python's lines, token lists or dicts, as a text with one record for each."""

    def lines() -> Iterator[str]:
        for number, item in enumerate(items, 1):
            value = _value(item, origin.reading, f"{origin.name}, line {number}")
            text = checked_text(value, number, origin)
            if text and is_token_list(value) != token_lists:
                raise origin.fault(number, "lines and token lists are mixed; give only one kind")
            yield text.removesuffix("\r")

    as_plain_text = replace(origin, reading=replace(origin.reading, text_field=NO_COLUMN))
    return Text(as_plain_text, joined(lines()), Watch(origin.name))


class Source:
    """Exactly one of: files, a one-pass iterable of items, or a Dask collection of them."""

    def __init__(
        self,
        corpus: Any,
        reading: Reading,
        store: str | None = None,
        guess_paths: bool = True,
        check_options: bool = True,  # off where the options are shared with another source
    ) -> None:
        self.reading, self.name, self.token_lists = reading, LINES, False
        self.files: list[File] = []
        self.items: Iterator[Any] | None = None
        self.collection: Any = None
        self.notes, self._checks_options = Notes(), check_options  # notes of the listing
        dropper(Origin("", reading))  # refuses a malformed pattern at once
        if isinstance(corpus, str | os.PathLike) or _names_files(corpus, guess_paths):
            paths = [corpus] if isinstance(corpus, str | os.PathLike) else corpus
            self.files = find_files(paths, store, reading.exclude, self.notes)
            self.name = escaped(without_credentials(", ".join(map(os.fspath, paths[:3]))))
            self.notes.warn()
        else:
            self._take_items(corpus)
            self._check_options(self.notes)

    def _take_items(self, corpus: Any) -> None:
        if hasattr(corpus, "columns"):
            names = {str(column): column for column in corpus.columns}
            if self.reading.text_field is None:
                listed = f"name it as text_field: {', '.join(map(repr, names))}"
                raise UsageError(f"the corpus is a table; pass one of its columns, or {listed}")
            corpus = corpus[names[named_column(self.reading.text_field, list(names), "the table")]]
            self.notes.add("table")
        if hasattr(corpus, "to_delayed"):
            self.collection = corpus
            corpus = (item for part in corpus.to_delayed() for item in part.compute())
        if isinstance(corpus, bytes | Mapping | set) or not isinstance(corpus, Iterable):
            raise UsageError(
                "the corpus must be a path, a list of paths, or lines or token lists in a fixed "
                f"order, not {type(corpus).__name__}"
            )
        items, seen = iter(corpus), []
        for item in items:
            seen.append(item)
            value = _value(item, self.reading, f"{LINES}, line {len(seen)}")
            self.token_lists = is_token_list(value)
            if self.token_lists or (isinstance(value, str) and value):
                self.notes.add(
                    "table" if value is not item else "tokens" if self.token_lists else "text"
                )
                break
        self.items = itertools.chain(seen, items)

    def _check_options(self, notes: Notes) -> None:
        if self._checks_options:
            check_options([self], notes)

    def texts(self, notes: Notes) -> Iterator[Text]:
        """The text of each file or member. Read each before taking the next."""
        if self.items is not None:
            yield read_items(self.items, self.token_lists, Origin(LINES, self.reading, notes))
        for file in self.files:
            yield from read_texts(file, self.reading, notes)
        self._check_options(notes)

    def pieces(self, notes: Notes) -> Iterator[bytes]:
        return (piece for text in self.texts(notes) for piece in text.pieces())

    def records(self, notes: Notes, columns: Sequence[str] = ()) -> Iterator[Record]:
        return (record for text in self.texts(notes) for record in text.records(columns))

    def empty(self) -> UsageError:
        return UsageError(f"there is no text in {self.name}; give a corpus with some words in it")

    def check_readable(self, spooled: Sequence[File] = ()) -> None:
        """Fail now, before any work, on what the first piece of each named file reveals."""
        files, has_text, notes = spooled or self.files, False, Notes()
        if self.items is not None or not all(file.version for file in files):
            return  # what can be read only once is checked when it has been spooled
        for index, file in enumerate(files):
            if not has_text or (file.named and index < 100) or _idle_option([self], notes):
                for pieces in map(Text.pieces, read_texts(file, self.reading, notes)):
                    has_text |= any(piece.replace(b"\xef\xbb\xbf", b"").strip() for piece in pieces)
                    if has_text and not _idle_option([self], notes):
                        break
        if not has_text:
            notes.warn()
            raise self.empty()
        self._check_options(notes)

    def check_unchanged(self) -> None:
        """Remote files are spared this second look: each was checked when it had been read."""
        for file in self.files:
            if is_local(file.url) and os.path.exists(file.url):
                file.check_unchanged()


def _idle_option(sources: Sequence[Source], notes: Notes) -> str | None:
    """What is wrong with the first option that has applied to nothing so far."""
    met = set(notes.kinds).union(*(source.notes.kinds for source in sources))
    reading, name = sources[0].reading, ", ".join(source.name for source in sources[:3])
    if reading.text_field not in (None, "", NO_COLUMN) and "table" not in met:
        return (
            f"--text-field: there is no column {reading.text_field!r} in the plain text of {name}"
        )
    if reading.paragraphs and not met & {"text", "wrapped"}:
        return f"--paragraphs: there are no lines to join in the records of {name}"
    idle = [each for each in reading.exclude if f"excluded: {each}" not in met]
    return f"--exclude {idle[0]!r} matches no file in {name}" if idle else None


def check_options(sources: Sequence[Source], notes: Notes) -> None:
    """Refuse an option that applied to none of the sources. `notes` are those of reading them."""
    if problem := _idle_option(sources, notes):
        raise UsageError(f"{problem}; correct the option, or leave it out")
