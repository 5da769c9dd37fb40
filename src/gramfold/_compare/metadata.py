"""`--metadata`: a table with a row for each file, matched to the files by their names."""

import itertools
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from gramfold._compare.by import By, Division, label_key
from gramfold._compare.dates import could_be_swapped, readings
from gramfold._compare.naming import find_naming_column
from gramfold._corpus.cells import cell_text, label_text
from gramfold._corpus.files import File
from gramfold._corpus.frames import Frame
from gramfold._corpus.names import escaped
from gramfold._corpus.reader import read_records, read_texts
from gramfold._corpus.reading import Notes, Reading
from gramfold._corpus.tables import SmallTable, read_table
from gramfold._errors import UsageError, warn
from gramfold._table import quoted

# Excel's numbers for the days from 1954 to 2064, 19900314, and Unix times in s or ms.
_CODED_DATE = re.compile(r"([2-5]\d{4}|[12]\d{3}[01]\d[0-3]\d|\d{9,10}|\d{12,13})(\.\d+)?")


def full_name(file: File, document: str) -> str:
    """A document's name with its whole path, so that a row may give any number of folders."""
    return file.url + document.removeprefix(file.name)


@dataclass(frozen=True)
class Row:
    line: int
    file: str
    values: dict[str, str]  # by the names under which the columns were asked for
    others: dict[str, str] = field(default_factory=dict)  # the rest, but for the file's name


class Metadata:
    """The wanted columns of a metadata table. Those that it lacks are left to the corpus."""

    def __init__(self, table: SmallTable, wanted: Sequence[str], documents: Iterable[str]) -> None:
        self.name, self.numbering = table.name, table.numbering
        present = {label_key(name) for name in table.names}
        self.columns = {name: table.column(name) for name in wanted if label_key(name) in present}
        if not self.columns:
            table.column(wanted[0])  # raises, and lists the columns that there are
        self._naming = find_naming_column(table, documents)
        used = {self._naming.place, *self.columns.values()}
        others = {name: at for at, name in enumerate(table.names) if at not in used}
        self.rows = [
            Row(
                line,
                cells[self._naming.place],
                _labels(cells, self.columns),
                _labels(cells, others),
            )
            for line, cells in table.rows
        ]

    def rows_of(self, document: str) -> list[Row]:
        """The rows that name a document, given by its `full_name`. They all say the same."""
        rows = [self.rows[at] for at in self._naming.rows(document)]
        for other in rows[1:]:
            if _keys(other) != _keys(rows[0]):
                raise UsageError(
                    f"{self.name}, {self.numbering}s {rows[0].line} and {other.line} both name "
                    f"{escaped(os.path.basename(document))}, but they disagree; keep one, or "
                    "tell the files apart by their folders"
                )
        return rows


def _labels(cells: list[str], places: dict[str, int]) -> dict[str, str]:
    return {name: label_text(cells[place]) for name, place in places.items()}


def _keys(row: Row) -> list[str]:
    return list(map(label_key, row.values.values()))


def _table_in_memory(given: Any) -> SmallTable:
    index = getattr(given, "index", None)
    if hasattr(given, "iloc") and (any(index.names) or index.inferred_type == "string"):  # type: ignore[union-attr]
        given = given.reset_index(allow_duplicates=True)  # pandas' index may name the files
    if frame := Frame.of(given):
        records: list[Any] = list(frame.rows(frame.names))
    else:
        records = list(given) if isinstance(given, Iterable) else []
    if not records or not all(isinstance(record, Mapping) for record in records):
        raise UsageError(
            "metadata must be a table with a row for each file: a path, a data frame or a list of "
            f"dicts, not {given!r:.60}"
        )
    keys = list(dict.fromkeys(key for record in records for key in record))
    rows = [[cell_text(record.get(key)) for key in keys] for record in records]
    return SmallTable("the metadata", list(map(str, keys)), list(enumerate(rows, 1)), "row")


def read_metadata(
    given: Any, wanted: Sequence[str], files: Sequence[File], reading: Reading
) -> Metadata:
    """`given` is a path, or a table in memory."""
    if isinstance(given, str | os.PathLike):
        heading = next((name for name in wanted if not name.startswith("folder")), wanted[0])
        table = read_table(given, heading, reading.encoding)
    else:
        table = _table_in_memory(given)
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


def settle_dates(by: By, files: Sequence[File], reading: Reading, metadata: Metadata | None) -> By:
    """Learn from a column as a whole how its dates are written, as one value may not tell."""

    def values(column: str) -> Iterator[str]:
        if metadata and column in metadata.columns:
            return filter(None, (row.values[column] for row in metadata.rows))
        records = (r for file in files for r in read_records(file, reading, Notes(), [column]))
        return filter(None, (record.values[0] for record in records))

    divisions = []
    for division in by.divisions:
        if division.needs_months and not division.day_order:
            division = replace(division, day_order=_day_order(values(division.column)))
        elif division.is_scaled and not division.needs_months:
            _check_years(division, values(division.column))
        divisions.append(division)
    return replace(by, divisions=tuple(divisions))


def _day_order(values: Iterator[str]) -> str:
    """The order in the first date that allows only one; empty if there is none."""
    first = list(itertools.islice(values, 1000))
    if not any(map(could_be_swapped, first)):
        return ""
    orders = (list(readings(value)) for value in itertools.chain(first, values))
    return next((possible[0] for possible in orders if len(possible) == 1), "")


def _check_years(division: Division, values: Iterator[str]) -> None:
    """Object where years seem to be asked for, but every value looks like a date in code."""
    if not (all(1000 <= cut < 3000 for cut in division.cuts) and division.width <= 100):
        return
    first = list(itertools.islice(values, 3))
    if not first or not all(map(_CODED_DATE.fullmatch, itertools.chain(first, values))):
        return
    problem = (
        f"the values of {division.column} ({', '.join(map(quoted, first))}, ...) are no years. If "
        "they are Excel's numbers for days, Unix times or dates without hyphens, save them as "
        "dates such as 1990-03-14"
    )
    if division.cuts:  # all would fall into one group
        raise UsageError(problem)
    warn(problem)
