"""What a user passes as a corpus: paths, or lines, token lists and tables in Python."""

import contextlib
import copy
import functools
import itertools
import os
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from gramfold._base.errors import UsageError, without_credentials
from gramfold._engine.urls import is_local
from gramfold._text.readers.files import File, escaped, find_files
from gramfold._text.readers.headers import find_column, label_column, named_column, text_columns
from gramfold._text.readers.options import NO_COLUMN, OPTIONS, Notes, Origin, Reading
from gramfold._text.readers.plain import plain_records
from gramfold._text.readers.records import (
    Record,
    Text,
    Watch,
    checked_text,
    dropper,
    joined,
    read_file,
    read_texts,
    record_text,
)
from gramfold._text.readers.tables import Paragraphs, RecordTable, sampled
from gramfold._text.tokenizers import is_unspaced, needs_spaces

TABLE = "the given table"
LINES = "the given lines"
_ARROW_ROWS = 1024
_SAMPLE_ITEMS = 100
_SCRIPT_SAMPLES, _SCRIPT_SAMPLE_SIZE = 5, 2**14  # files, and characters of each
_PATH_LIKE = re.compile(
    r"(?i)[^\n]*\.(txt|text|gz|bz2|xz|zst|zip|tar|tgz|jsonl?|csv|tsv|parquet|arrow|conllu)"
    r"|\S*\.(xlsx|docx|pdf|html?|xml)|\S*[/\\]\S*[\w*/]"
)


class Frame:
    """A table of pandas, polars, Dask or Arrow, or a dict of lists: `table[name]` gives a column.

    A Hugging Face data set needs nothing here, since it yields dicts.
    """

    def __init__(self, table: Any, keys: Iterable[Any]) -> None:
        self._table, self._keys = table, list(keys)
        self.names = [str(key) for key in self._keys]

    @classmethod
    def of(cls, table: Any) -> "Frame | None":
        """None if it is no table."""
        if hasattr(type(table), "collect_schema") and hasattr(type(table), "collect"):
            table = table.collect()  # polars' LazyFrame
        if isinstance(table, Mapping):
            return cls(table, table) if _has_equal_columns(table) else None
        if not hasattr(table, "columns") or getattr(table, "ndim", 2) == 1:  # Dask's Series
            return None
        is_arrow = hasattr(type(table), "column_names")  # whose `columns` are not their names
        return cls(table, table.column_names if is_arrow else table.columns)

    def _key(self, name: str) -> Any:
        found = named_column(name, self.names, TABLE)
        if self.names.count(found) > 1:
            raise UsageError(f"{TABLE} has two columns named {found!r}; rename one")
        return self._keys[self.names.index(found)]

    def column(self, name: str) -> Any:
        return self._table[self._key(name)]

    def samples(self, reading: Reading) -> dict[str, list[Any]]:
        """The first values of each column. They are left empty where names tell the text."""
        is_named = any(find_column(each, self.names) for each in (reading.heading, "text"))
        rows = itertools.islice(self.rows(self.names), 0 if is_named else _SAMPLE_ITEMS)
        return sampled(enumerate(rows), self.names).samples

    def index_labels(self) -> Iterable[Any] | None:
        """pandas' index, unless it only counts the rows."""
        if not hasattr(self._table, "iloc") or hasattr(type(self._table), "to_delayed"):
            return None
        index = self._table.index
        return None if index.equals(self._table.iloc[:, :0].reset_index(drop=True).index) else index

    def rows(self, names: Sequence[str]) -> Iterator[dict[str, Any]]:
        keys, parts = list(map(self._key, names)), [self._table]
        if hasattr(type(self._table), "to_delayed"):
            parts = _computed_parts(self._table[list(dict.fromkeys(keys))])  # type: ignore[assignment]
        for part in parts:
            for row in zip(*(_values_of(part[key]) for key in keys), strict=True):
                yield dict(zip(names, row, strict=True))


def _has_equal_columns(table: Mapping[Any, Any]) -> bool:
    def is_column(values: Any) -> bool:
        is_listed = isinstance(values, Collection) or hasattr(values, "__array__")
        return is_listed and not isinstance(values, str | bytes | set)

    return all(map(is_column, table.values())) and len(set(map(len, table.values()))) == 1


def _computed_parts(collection: Any) -> Iterator[Any]:
    return (part.compute() for part in collection.to_delayed())


def _values_of(column: Any) -> Any:
    """A column's values as Python's own. Anything else is returned as it is."""
    if hasattr(type(column), "to_pylist"):  # Arrow would give scalars of its own
        starts = range(0, len(column), _ARROW_ROWS)
        slices = (column.slice(start, _ARROW_ROWS).to_pylist() for start in starts)
        return itertools.chain.from_iterable(slices)
    if getattr(column, "shape", ())[1:] == (1,):  # as scikit-learn passes a column on
        return column.reshape(-1)
    return column


def only_column(texts: Any) -> Iterator[Any]:
    """The texts of a list, a column, or a table that has only one column or one called `text`."""
    if frame := Frame.of(texts):
        column = find_column("text", frame.names)
        if len(frame.names) > 1 and column is None:
            listed = ", ".join(map(repr, frame.names[:10]))
            raise UsageError(f"expected one column of texts, not a table of {listed}; pass one")
        texts = frame.column(column or frame.names[0])
    if isinstance(texts, str | bytes | Mapping) or not isinstance(texts, Iterable):
        kind = "a string" if isinstance(texts, str) else type(texts).__name__
        raise UsageError(f"expected a list or one column of texts, not {kind}")
    values: Iterable[Any] = _values_of(texts)
    return iter(values)  # an iterator, so that no text is taken for a path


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


def _is_token_list(item: Any) -> bool:
    return isinstance(item, Iterable) and not isinstance(item, str | bytes)


def _text_in(columns: Sequence[str], item: Any) -> Any:
    row = _as_row(item)
    values = [row[named_column(column, list(row), TABLE)] for column in columns]
    return values[0] if len(values) == 1 else "\r".join(record_text(x, TABLE) for x in values)


def _as_row(item: Any) -> dict[str, Any]:
    if not isinstance(item, Mapping):
        raise UsageError(f"the corpus mixes dicts with other things, such as {item!r:.60}")
    return {str(key): value for key, value in item.items()}


def read_items(items: Iterable[Any], token_lists: bool, origin: Origin) -> Text:
    """Python's lines or token lists, as a text with one record for each."""

    def lines() -> Iterator[str]:
        for number, value in enumerate(items, 1):
            text = checked_text(value, number, origin)
            if text and _is_token_list(value) != token_lists:
                raise origin.fault(number, "lines and token lists are mixed; give only one kind")
            yield text.removesuffix("\r")

    origin = replace(origin, reading=replace(origin.reading, text_field=NO_COLUMN))
    chunks = joined(lines())
    records = plain_records(chunks, "", origin)
    return Text(origin, chunks if records is None else Paragraphs(records), Watch(origin.name))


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
        self.paths: list[str] = []  # as they were given
        self.files: list[File] = []
        self.items: Iterator[Any] | None = None
        self.collection: Any = None
        self._first: list[Any] = []  # of the items that are not empty
        self._frame: Frame | None = None  # the table that the items come from,
        self._dicts: Iterator[Any] = iter(())  # or else its rows,
        self._columns: list[str] = []  # and where they have their text
        self.notes, self._checks_options = Notes(), check_options  # notes of the listing
        dropper(Origin("", reading))  # refuses a malformed pattern at once
        if isinstance(corpus, str | os.PathLike) or _names_files(corpus, guess_paths):
            paths = [corpus] if isinstance(corpus, str | os.PathLike) else corpus
            self.paths = [os.fspath(each) for each in paths]
            self.files = find_files(self.paths, store, reading.exclude, self.notes)
            self.name = escaped(without_credentials(", ".join(self.paths[:3])))
            self.notes.warn()
        else:
            self._take_items(corpus)
            self._check_options(self.notes)

    def _take_items(self, corpus: Any) -> None:
        if frame := Frame.of(corpus):
            self._frame = frame
            columns = self._choose_columns(frame.samples(self.reading))
            corpus = frame.column(columns[0]) if len(columns) == 1 else frame.rows(columns)
        if hasattr(type(corpus), "to_delayed"):
            self.collection = corpus
            corpus = itertools.chain.from_iterable(_computed_parts(corpus))
        corpus = _values_of(corpus)
        if isinstance(corpus, bytes | Mapping | set) or not isinstance(corpus, Iterable):
            raise UsageError(
                "the corpus must be a path, a list of paths, or lines or token lists in a fixed "
                f"order, not {type(corpus).__name__}"
            )
        items, ahead = itertools.tee(corpus)  # which holds only what is looked at here
        first = list(itertools.islice(copy.copy(ahead), 1))
        if first and isinstance(first[0], Mapping):
            rows = map(_as_row, itertools.islice(copy.copy(ahead), _SAMPLE_ITEMS))
            columns = self._columns or self._choose_columns(sampled(enumerate(rows)).samples)
            text_in, self._dicts = functools.partial(_text_in, columns), items
            self.items = map(text_in, items)
            self.collection = None if self.collection is None else self.collection.map(text_in)
            values: Iterable[Any] = map(text_in, ahead)
        else:
            self.items, values = items, ahead
        texts = (x for x in values if _is_token_list(x) or (isinstance(x, str) and x))
        self._first = list(itertools.islice(texts, _SAMPLE_ITEMS))
        self.token_lists = any(map(_is_token_list, self._first[:1]))
        self.notes.add("tokens" if self.token_lists else "text")

    def _choose_columns(self, samples: Mapping[str, Sequence[Any]]) -> list[str]:
        self.notes.add("table")
        self._columns = text_columns(samples, self.reading, TABLE)
        return self._columns

    def _check_options(self, notes: Notes) -> None:
        if self._checks_options:
            check_options([self], notes)

    def texts(self, notes: Notes) -> Iterator[Text]:
        """The text of each file or member. Read each before taking the next."""
        if self.items is not None:
            yield read_items(self.items, self.token_lists, Origin(LINES, self.reading, notes))
        has_records = self.items is not None
        for file in self.files:
            for text in read_texts(file, self.reading, notes):
                yield text
                has_records = has_records or text.watch.unpacked > 0
        if not has_records:
            notes.warn()
            raise self.empty()
        self._check_options(notes)

    def pieces(self, notes: Notes) -> Iterator[bytes]:
        return (piece for text in self.texts(notes) for piece in text.pieces())

    def records(self, notes: Notes, columns: Sequence[str] = ()) -> Iterator[Record]:
        if not self._columns:
            return (record for text in self.texts(notes) for record in text.records(columns))
        reading = replace(self.reading, text_field=self._columns)
        origin = Origin(TABLE, reading, notes, is_table=True, numbering="row")
        return Text(origin, self._table(columns), Watch(TABLE)).records(columns)

    def _table(self, columns: Sequence[str]) -> RecordTable:
        """The data frame or the dicts that were given, with these columns beside the text."""
        if self._frame is None:
            return sampled(enumerate(map(_as_row, self._dicts), 1))
        label, index = label_column(self._frame.names), self._frame.index_labels()
        title = find_column("title", self._frame.names)
        wanted = [*self._columns, *columns, *filter(None, [label, title])]
        rows = self._frame.rows(names := list(dict.fromkeys(wanted)))
        if label is None and index is not None and "id" not in names:
            rows = (row | {"id": each} for row, each in zip(rows, index, strict=True))
        return sampled(enumerate(rows, 1), names)

    def check_script(self, tokenizer: str, spooled: Sequence[File] = ()) -> None:
        """Warn now if the tokeniser would make words of whole clauses. No text is used up."""
        if needs_spaces(tokenizer) and not self.token_lists and is_unspaced(self.sample(spooled)):
            notes = Notes()
            notes.add("unspaced")
            notes.warn()

    def sample(self, spooled: Sequence[File] = ()) -> str:
        """The starts of some files or items. A pipe gives nothing until it has been spooled."""
        files = spooled or [file for file in self.files if file.version]
        starts = [
            x[:_SCRIPT_SAMPLE_SIZE] for x in self._first if isinstance(x, str) and not spooled
        ]
        for file in files[:: 1 + len(files) // _SCRIPT_SAMPLES]:
            with contextlib.suppress(UsageError):  # reported when the file is read
                pieces = filter(None, read_file(file, self.reading, Notes()))
                starts.append(next(pieces, b"")[:_SCRIPT_SAMPLE_SIZE].decode(errors="ignore"))
        return "\n".join(starts)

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
    reading = Reading.of({key: getattr(reading, key) for key in {*OPTIONS} - reading.inherited})
    if reading.text_field not in (None, "", NO_COLUMN) and "table" not in met:
        return (
            f"`text_field`: there is no column {reading.text_field!r} in the plain text of {name}"
        )
    if reading.paragraphs and not met & {"text", "wrapped"}:
        return f"`paragraphs`: there are no lines to join in the records of {name}"
    idle = [each for each in reading.exclude if f"excluded: {each}" not in met]
    return f"`exclude` {idle[0]!r} matches no file in {name}" if idle else None


def check_options(sources: Sequence[Source], notes: Notes) -> None:
    """Refuse an option that applied to none of the sources. `notes` are those of reading them."""
    if problem := _idle_option(sources, notes):
        raise UsageError(f"{problem}; correct the option, or leave it out")
