"""Which column of a metadata table names the files, and which rows name a given file."""

import itertools
import os
import re
from collections.abc import Callable, Iterable, Iterator

from gramfold._corpus.names import neutral_path
from gramfold._corpus.tables import SmallTable
from gramfold._errors import UsageError, warn
from gramfold._table import quoted

_ENDING = re.compile(r"(?<=[^/])\.[A-Za-z][A-Za-z0-9]{0,7}$")
_NUMBER = re.compile(r"0*(\d+?)(\.0)?")
_FILE_HEADING = re.compile(r"(?i)file([ _.]?(name|path))?|path")
_ROW_NUMBER_HEADING = re.compile(r"(?i)1|unnamed: 0|x|\.\.\.1|index")  # "1" is an empty heading
_DECIDING_FILES = 50  # that match some column; they decide which column names the files


def _tidy(name: str) -> str:
    return re.sub(r"^(\.\.?/)+", "", neutral_path(name))


def _loosely(name: str) -> str:
    """In any letter case, and without the zeros that a spreadsheet takes from a number."""
    number = _NUMBER.fullmatch(name)
    return number[1] if number else name.casefold()


def _without_endings(name: str) -> Iterator[str]:
    """a.txt.gz, a.txt, a"""
    yield name
    while (name := _ENDING.sub("", longer := name)) != longer:
        yield name


def _spellings(name: str) -> list[str]:
    """The ways in which a table may name a file, the most exact first."""
    path = _tidy(name)
    starts = [0, *(slash.end() for slash in re.finditer("[/:]", path))]
    return [each for start in starts for each in _without_endings(path[start:]) if each]


class NamingColumn:
    """The rows of one column, by the file that they name."""

    def __init__(self, place: int, heading: str, values: Iterable[str]) -> None:
        self.place, self.heading, self.values = place, heading, list(map(_tidy, values))
        self._exact: dict[str, list[int]] = {}
        self._loose: dict[str, list[int]] = {}  # also with any ending
        for row, value in enumerate(self.values):
            self._exact.setdefault(value, []).append(row)
            for stem in _without_endings(value):
                self._loose.setdefault(_loosely(stem), []).append(row)

    def exact_rows(self, document: str) -> list[int]:
        return next(filter(None, map(self._exact.get, _spellings(document))), [])

    def rows(self, document: str) -> list[int]:
        loose = (self._loose.get(_loosely(spelling)) for spelling in _spellings(document))
        return self.exact_rows(document) or next(filter(None, loose), [])

    @property
    def is_numeric(self) -> bool:
        return all(_NUMBER.fullmatch(value) for value in self.values if value)

    @property
    def is_row_numbers(self) -> bool:
        return self.is_numeric and bool(_ROW_NUMBER_HEADING.fullmatch(self.heading))

    def moved(self) -> "NamingColumn | None":
        """Without the folder that all rows start with, which may be another machine's."""
        filled = [value.split("/")[:-1] for value in self.values if value]
        shared = itertools.takewhile(lambda names: len(set(names)) == 1, zip(*filled, strict=False))
        folder = "".join(f"{names[0]}/" for names in shared)
        values = (value.removeprefix(folder) for value in self.values)
        return NamingColumn(self.place, self.heading, values) if folder else None


Matches = dict[NamingColumn, list[str]]  # the documents that each column names


def find_naming_column(table: SmallTable, documents: Iterable[str]) -> NamingColumn:
    matches = _matches(table, documents)
    most = max(map(len, matches.values()))
    rivals = [column for column, found in matches.items() if 2 * len(found) >= most]
    preferences: tuple[Callable[[NamingColumn], object], ...] = (
        lambda column: _FILE_HEADING.fullmatch(column.heading),
        lambda column: not column.is_numeric,  # any count or score may equal a file's number
        lambda column: not column.is_row_numbers,
        lambda column: not column.is_numeric or all(map(column.exact_rows, matches[column])),
    )
    for is_preferred in preferences:
        rivals = list(filter(is_preferred, rivals)) or rivals
    best = max(rivals, key=lambda column: (len(matches[column]), len(set(column.values))))
    for other in rivals:
        _check_agreement(table, best, other, matches[best])
    if best.is_row_numbers and not all(map(str.isdigit, table.names)):
        warn(
            f"the files are matched to {table.name} by a column that looks like its row numbers; "
            "name it 'file' if that is right, or else add a column with the files' names"
        )
    return best


def _matches(table: SmallTable, documents: Iterable[str]) -> Matches:
    columns = [
        NamingColumn(place, heading, (cells[place] for _, cells in table.rows))
        for place, heading in enumerate(table.names)
    ]
    moved = list(filter(None, (column.moved() for column in columns)))
    matches: Matches = {column: [] for column in (*columns, *moved)}
    example = ""
    for document in documents:
        example = example or os.path.basename(document)
        for column, found in matches.items():
            if column.rows(document):
                found.append(document)
        # A column of row numbers must not end the search before another has had its chance.
        if any(len(matches[c]) >= _DECIDING_FILES and not c.is_row_numbers for c in columns):
            break
    for column in moved:
        if matches[columns[column.place]]:  # its folders are this machine's
            del matches[column]
    for column in [each for each in matches if each.is_row_numbers]:
        if any(found and not other.is_numeric for other, found in matches.items()):
            del matches[column]
    if not any(matches.values()):
        first_row = ", ".join(table.rows[0][1]) if table.rows else ""
        raise UsageError(
            f"no column of {table.name} names a file of the corpus, such as {quoted(example)} "
            f"(its first row is {quoted(first_row, 120)}); add a column with the files' names, "
            "with or without their endings"
        )
    return matches


def _check_agreement(
    table: SmallTable, one: NamingColumn, other: NamingColumn, documents: list[str]
) -> None:
    for document in documents:
        rows, other_rows = one.rows(document), other.rows(document)
        if other_rows and set(rows).isdisjoint(other_rows):
            lines = f"{table.rows[rows[0]][0]} and {table.rows[other_rows[0]][0]}"
            raise UsageError(
                f"{table.name}: both {one.heading!r} and {other.heading!r} could name the files, "
                f"and they put {quoted(os.path.basename(document))} in {table.numbering}s {lines}; "
                "rename the right one to 'file'"
            )
