"""`--metadata`: a table with a row for each file, matched to the files by their names."""

import os
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from gramfold._compare.by import label_key
from gramfold._corpus.files import File
from gramfold._corpus.reader import read_records, read_texts
from gramfold._corpus.reading import Notes, Reading
from gramfold._corpus.tables import SmallTable, read_table
from gramfold._errors import UsageError
from gramfold._table import quoted

_ENDING = re.compile(r"(?<=[^/])\.[A-Za-z][A-Za-z0-9]{0,7}$")
_DECIDING_FILES = 50  # that match some column; they decide which column names the files


def full_name(file: File, document: str) -> str:
    """A document's name with its whole path, so that a row may give any number of folders."""
    return file.url + document.removeprefix(file.name)


def _tidy(name: str) -> str:
    return re.sub(r"^(\.\.?/)+", "", unicodedata.normalize("NFC", name).replace("\\", "/"))


def _without_endings(name: str) -> Iterator[str]:
    """a.txt.gz, a.txt, a"""
    yield name
    while (name := _ENDING.sub("", longer := name)) != longer:
        yield name


def _spellings(name: str) -> Iterator[str]:
    """The ways in which a table may name a file, the most exact first."""
    path = _tidy(name)
    for start in [0, *(slash.end() for slash in re.finditer("[/:]", path))]:
        yield from _without_endings(path[start:])


class _Index:
    """The rows of one column, by the file that they name."""

    def __init__(self, values: Iterable[str]) -> None:
        self._exact: dict[str, list[int]] = {}
        self._loose: dict[str, list[int]] = {}  # in any letter case, and with any ending
        for row, value in enumerate(map(_tidy, values)):
            self._exact.setdefault(value, []).append(row)
            for stem in _without_endings(value.casefold()):
                self._loose.setdefault(stem, []).append(row)

    def rows(self, name: str) -> list[int]:
        spellings = list(filter(None, _spellings(name)))
        exact = (self._exact.get(spelling) for spelling in spellings)
        loose = (self._loose.get(spelling.casefold()) for spelling in spellings)
        return next(filter(None, exact), None) or next(filter(None, loose), [])


@dataclass(frozen=True)
class Row:
    line: int
    file: str
    values: dict[str, str]  # by the names under which the columns were asked for


class Metadata:
    """The wanted columns of a metadata table. Those that it lacks are left to the corpus."""

    def __init__(self, table: SmallTable, wanted: Sequence[str], documents: Iterable[str]) -> None:
        self.name = table.name
        present = {label_key(name) for name in table.names}
        self.columns = {name: table.column(name) for name in wanted if label_key(name) in present}
        if not self.columns:
            table.column(wanted[0])  # raises, and lists the columns that there are
        key, self._index = _naming_column(table, documents)
        self.rows = [
            Row(line, cells[key], {name: cells[at] for name, at in self.columns.items()})
            for line, cells in table.rows
        ]

    def rows_of(self, document: str) -> list[Row]:
        """The rows that name a document, given by its `full_name`. They all say the same."""
        rows = [self.rows[at] for at in self._index.rows(document)]
        for other in rows[1:]:
            if [*map(label_key, other.values.values())] != [
                *map(label_key, rows[0].values.values())
            ]:
                raise UsageError(
                    f"{self.name}, lines {rows[0].line} and {other.line} both name "
                    f"{os.path.basename(document)}, but they disagree; keep one, or tell the "
                    "files apart by their folders"
                )
        return rows


def read_metadata(
    path: str | os.PathLike[str], wanted: Sequence[str], files: Sequence[File], reading: Reading
) -> Metadata:
    table = read_table(path, wanted[0])
    documents = (
        full_name(file, text.origin.name)
        for file in files
        for text in read_texts(file, reading, Notes())
    )
    metadata = Metadata(table, wanted, documents)
    for column in set(wanted) - set(metadata.columns):
        try:
            next(read_records(files[0], reading, Notes(), [column]), None)
        except UsageError as error:
            raise UsageError(
                f"{table.name} has no column {column!r}, only {', '.join(table.names)}; and {error}"
            ) from None
    return metadata


def _naming_column(table: SmallTable, documents: Iterable[str]) -> tuple[int, _Index]:
    """The column that names most of the first files; of equals, the one with the fewest repeats."""
    columns = [[cells[at] for _, cells in table.rows] for at in range(len(table.names))]
    indexes = [_Index(values) for values in columns]
    matches: Counter[int] = Counter()
    example = ""
    for document in documents:
        example = example or os.path.basename(document)
        matches.update(at for at, index in enumerate(indexes) if index.rows(document))
        if max(matches.values(), default=0) >= _DECIDING_FILES:
            break
    if not matches:
        raise UsageError(
            f"no column of {table.name} names a file of the corpus, such as {quoted(example)}; "
            "add a column with the files' names, with or without their endings"
        )
    best = max(sorted(matches), key=lambda at: (matches[at], len(set(columns[at]))))
    return best, indexes[best]
