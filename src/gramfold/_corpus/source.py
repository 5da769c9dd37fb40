"""What a user passes as a corpus: paths, or lines and token lists in Python."""

import itertools
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from gramfold._corpus.files import File, find_files
from gramfold._corpus.reader import (
    checked_unicode,
    cut_at_spaces,
    joined,
    read_file,
    record_text,
)
from gramfold._corpus.reading import Notes, Reading
from gramfold._errors import UsageError, without_credentials

LINES = "the given lines"
_PATH_LIKE = re.compile(
    r"(?i)[^\n]*\.(txt|text|gz|bz2|xz|zst|zip|tar|tgz|jsonl?|csv|tsv|parquet|conllu)"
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


def read_lines(items: Iterable[Any], token_lists: bool, name: str = LINES) -> Iterator[bytes]:
    """Python's lines or token lists as clean UTF-8, one record for each."""

    def records() -> Iterator[str]:
        for number, item in enumerate(items, 1):
            place = f"{name}, line {number}"
            text = checked_unicode(record_text(item, place), place)
            if text and is_token_list(item) != token_lists:
                raise UsageError(f"{place}: lines and token lists are mixed; give only one kind")
            yield text.removesuffix("\r")

    return cut_at_spaces(joined(records()), name)


class Source:
    """Exactly one of: files, a one-pass iterable of items, or a Dask collection of them."""

    def __init__(
        self, corpus: Any, reading: Reading, store: str | None = None, guess_paths: bool = True
    ) -> None:
        self.reading = reading
        self.files: list[File] = []
        self.items: Iterator[Any] | None = None
        self.collection: Any = None
        self.token_lists = False
        self.name = LINES
        if isinstance(corpus, str | os.PathLike):
            corpus = [corpus]
        elif not _names_files(corpus, guess_paths):
            self._take_items(corpus)
            return
        self.files = find_files(corpus, store)
        self.name = without_credentials(", ".join(map(os.fspath, corpus[:3])))

    def _take_items(self, corpus: Any) -> None:
        if hasattr(corpus, "columns"):
            listed = ", ".join(map(repr, corpus.columns))
            raise UsageError(f"the corpus is a whole table; pass one of its columns: {listed}")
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
            if is_token_list(item) or (isinstance(item, str) and item):
                break
        self.token_lists = bool(seen) and is_token_list(seen[-1])
        self.items = itertools.chain(seen, items)

    def pieces(self, notes: Notes) -> Iterator[bytes]:
        """All the text, in order."""
        if self.items is not None:
            yield from read_lines(self.items, self.token_lists)
        for file in self.files:
            yield from read_file(file, self.reading, notes)

    def empty(self) -> UsageError:
        return UsageError(f"there is no text in {self.name}; give a corpus with some words in it")

    def check_readable(self) -> None:
        """Fail now, before any work, on what the first piece of each named file reveals."""
        if self.items is not None or not all(file.version for file in self.files):
            return  # what can be read only once is checked as it is spooled
        has_text, notes = False, Notes()
        for index, file in enumerate(self.files):
            if not has_text or (file.named and index < 100):
                pieces = read_file(file, self.reading, notes)
                has_text |= any(piece.replace(b"\xef\xbb\xbf", b"").strip() for piece in pieces)
        if not has_text:
            notes.warn()
            raise self.empty()
