"""What a user passes as a corpus: paths, or lines, token lists and tables in Python."""

import contextlib
import itertools
import os
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from gramfold._base.errors import UsageError, warn, without_credentials
from gramfold._engine.urls import is_local
from gramfold._text.readers import records as reader
from gramfold._text.readers.files import STDIN, File, escaped, find_files
from gramfold._text.readers.headers import find_column, label_column, named_column, text_columns
from gramfold._text.readers.options import NO_COLUMN, Notes, Origin, Reading
from gramfold._text.readers.plain import dropper
from gramfold._text.readers.records import Record, Text
from gramfold._text.readers.tables import RecordTable, Rows, sampled
from gramfold._text.tokenizers import is_unspaced, needs_spaces

TABLE = "the given table"
LINES = "the given lines"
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

    def as_table(self, reading: Reading) -> RecordTable:
        """pandas' index becomes the column `id`, unless it only counts the rows."""

        def rows(names: Sequence[str]) -> Rows:
            found = self.rows([name for name in dict.fromkeys(names) if name in self.names])
            if index is not None:
                found = (row | {"id": each} for row, each in zip(found, index, strict=True))
            return enumerate(found, 1)

        table, index = self._table, None
        if hasattr(table, "iloc") and not _is_dask(table) and not label_column(self.names):
            is_count = table.index.equals(table.iloc[:, :0].reset_index(drop=True).index)
            index = None if is_count else table.index
        named = [find_column(each, self.names) for each in (*reading.text_columns, "text")]
        samples = sampled(enumerate(self.rows([*filter(None, named)] or self.names)), self.names)
        return RecordTable(samples.samples | ({} if index is None else {"id": []}), rows)

    def rows(self, names: Sequence[str]) -> Iterator[dict[str, Any]]:
        keys, table = list(map(self._key, names)), self._table
        parts = _computed_parts(table[list(dict.fromkeys(keys))]) if _is_dask(table) else [table]
        for part in parts:
            for row in zip(*(_values_of(part[key]) for key in keys), strict=True):
                yield dict(zip(names, row, strict=True))


def _has_equal_columns(table: Mapping[Any, Any]) -> bool:
    def is_column(values: Any) -> bool:
        is_listed = isinstance(values, Collection) or hasattr(values, "__array__")
        return is_listed and not isinstance(values, str | bytes | set)

    return all(map(is_column, table.values())) and len(set(map(len, table.values()))) == 1


def _is_dask(collection: Any) -> bool:
    return hasattr(type(collection), "to_delayed")


def _computed_parts(collection: Any) -> Iterator[Any]:
    return (part.compute() for part in collection.to_delayed())


def _values_of(column: Any) -> Any:
    """A column's values as Python's own. Anything else is returned as it is."""
    if hasattr(type(column), "to_pylist"):  # Arrow would give scalars of its own
        return (scalar.as_py() for scalar in column)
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
        name = column or frame.names[0]
        return (row[name] for row in frame.rows([name]))
    if isinstance(texts, str | bytes | Mapping) or not isinstance(texts, Iterable):
        kind = "a string; put it in one" if isinstance(texts, str) else type(texts).__name__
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


def _as_row(item: Any) -> dict[str, Any]:
    if not isinstance(item, Mapping):
        raise UsageError(f"the corpus mixes dicts with other things, such as {item!r:.60}")
    return {str(key): value for key, value in item.items()}


def _first_filled(items: Iterable[Any]) -> list[Any]:
    filled = (item for item in items if _is_token_list(item) or (isinstance(item, str) and item))
    return list(itertools.islice(filled, _SAMPLE_ITEMS))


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
        self.columns: list[str] = []  # those with the text, if the items are rows of a table
        self._table: RecordTable | None = None
        self._first: list[Any] = []  # of the texts in Python that are not empty
        self.notes = Notes()  # of the listing
        self._checked = [self] if check_options else []
        dropper(Origin("", reading))  # refuses a malformed pattern at once
        if isinstance(corpus, str | os.PathLike) or _names_files(corpus, guess_paths):
            paths = [corpus] if isinstance(corpus, str | os.PathLike) else corpus
            self.paths = [os.fspath(each) for each in paths]
            self.files = find_files(self.paths, store, reading.exclude, self.notes)
            self.name = escaped(without_credentials(", ".join(self.paths[:3])))
            self.notes.warn()
        else:
            self._take_items(corpus)

    def _take_items(self, corpus: Any) -> None:
        self.collection = corpus if _is_dask(corpus) else None
        if frame := Frame.of(corpus):
            self._table, corpus = frame.as_table(self.reading), ()
        elif _is_dask(corpus):
            corpus = itertools.chain.from_iterable(_computed_parts(corpus))
        if isinstance(corpus, bytes | Mapping | set) or not isinstance(corpus, Iterable):
            raise UsageError(
                "the corpus must be a path, a list of paths, or lines or token lists in a fixed "
                f"order, not {type(corpus).__name__}"
            )
        self.items, ahead = itertools.tee(_values_of(corpus))  # which holds only the sample
        self._first = _first_filled(ahead)
        if self._first and isinstance(self._first[0], Mapping):
            self._table = sampled(enumerate(map(_as_row, self.items), 1))
        if self._table:
            self.notes.add("table")
            self.columns = text_columns(self._table.samples, self.reading, TABLE)
            self._first = _first_filled(self._table.samples[self.columns[0]])
        self.token_lists = any(map(_is_token_list, self._first[:1]))
        self.notes.add("tokens" if self.token_lists else "text")
        check_options(self._checked, self.notes)

    def _python_text(self, items: Iterator[Any], notes: Notes) -> Text:
        if self._table:
            reading = replace(self.reading, text_field=self.columns)
            return Text(Origin(TABLE, reading, notes, numbering="row"), self._table)
        origin = Origin(self.name, self.reading, notes)

        def line(number: int, value: Any) -> str:
            text = reader.checked_text(value, number, origin)
            if text and _is_token_list(value) != self.token_lists:
                raise origin.fault(number, "lines and token lists are mixed; give only one kind")
            return text.removesuffix("\r")

        lines = itertools.starmap(line, enumerate(items, 1))
        return reader.clean_text(reader.joined(lines), self.name, self.reading, notes)

    def texts(self, notes: Notes) -> Iterator[Text]:
        """The text of each file or member. Read each before taking the next."""
        if self.items is not None:
            yield self._python_text(self.items, notes)
        has_records = self.items is not None
        for file in self.files:
            for text in reader.read_texts(file, self.reading, notes):
                yield text
                has_records = has_records or bool(text.start)
        if not has_records:
            notes.warn()
            raise self.empty()
        check_options(self._checked, notes)

    def pieces(self, notes: Notes) -> Iterator[bytes]:
        return (piece for text in self.texts(notes) for piece in text.pieces())

    def records(self, notes: Notes, columns: Sequence[str] = ()) -> Iterator[Record]:
        return (record for text in self.texts(notes) for record in text.records(columns))

    def check_script(self, tokenizer: str, spooled: Sequence[File] = ()) -> None:
        """Warn now if the tokeniser would make words of whole clauses. No text is used up."""
        if needs_spaces(tokenizer) and not self.token_lists and is_unspaced(self.sample(spooled)):
            warn(
                "much of the text is in a script without spaces, such as Chinese or Thai, so whole "
                "clauses become words; build the model with `tokenizer='standard'`"
            )

    def sample(self, spooled: Sequence[File] = ()) -> str:
        """The starts of some files or items. A pipe gives nothing until it has been spooled."""
        files = spooled or [file for file in self.files if file.version]
        texts = [] if spooled else self._first
        starts = [text[:_SCRIPT_SAMPLE_SIZE] for text in texts if isinstance(text, str)]
        for file in files[:: 1 + len(files) // _SCRIPT_SAMPLES]:
            with contextlib.suppress(UsageError):  # reported when the file is read
                pieces = filter(None, reader.read_file(file, self.reading, Notes()))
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
                for pieces in map(Text.pieces, reader.read_texts(file, self.reading, notes)):
                    has_text |= any(map(bytes.strip, pieces))
                    if has_text and not _idle_option([self], notes):
                        break
        if not has_text:
            notes.warn()
            raise self.empty()
        check_options(self._checked, notes)

    def check_unchanged(self) -> None:
        """Remote files are spared this second look: each was checked when it had been read."""
        for file in self.files:
            if is_local(file.url) and os.path.exists(file.url):
                file.check_unchanged()


def _idle_option(sources: Sequence[Source], notes: Notes) -> str | None:
    """What is wrong with the first option that has applied to nothing so far."""
    met = set(notes.kinds).union(*(source.notes.kinds for source in sources))
    reading, name = sources[0].reading, ", ".join(source.name for source in sources[:3])
    own = {key: value for key, value in reading.record().items() if key not in reading.inherited}
    if (field := own.get("text_field")) not in (None, NO_COLUMN) and "table" not in met:
        return f"`text_field`: there is no column {field!r} in the plain text of {name}"
    if own.get("paragraphs") and not met & {"text", "wrapped"}:
        return f"`paragraphs`: there are no lines to join in the records of {name}"
    idle = [each for each in own.get("exclude", ()) if f"excluded: {each}" not in met]
    return f"`exclude` {idle[0]!r} matches no file in {name}" if idle else None


def check_options(sources: Sequence[Source], notes: Notes) -> None:
    """Refuse an option that applied to none of the sources. `notes` are those of reading them."""
    if problem := sources and _idle_option(sources, notes):
        raise UsageError(f"{problem}; correct the option, or leave it out")


def cited_names(sources: Sequence[Source]) -> list[str]:
    """Each file's path below the folder that was given, so that no other folder is revealed."""
    files = [file for source in sources for file in source.files]
    paths = [file.name if file.url == STDIN else file.url for file in files]
    return distinct_ends(paths, [file.depth for file in files])


def distinct_ends(paths: Sequence[str], depths: Sequence[int]) -> list[str]:
    """The last `depths` steps of each path, and as many more as it takes to tell them apart."""
    slashed = (without_credentials(path).replace(os.sep, "/").rstrip("/") for path in paths)
    steps = [tuple(path.split("/")) for path in slashed]
    for more in itertools.count():
        ends = [each[-depth - more :] for each, depth in zip(steps, depths, strict=True)]
        if len(set(ends)) == len(set(steps)):
            break
    return [escaped("/".join(each)) for each in ends]
