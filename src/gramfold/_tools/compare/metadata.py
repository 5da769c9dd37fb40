"""The group, the stratum and the unit of each record, from its own columns or from `metadata`.

That is a table with a row for each file. Its column of file names is found by trying each.
"""

import itertools
import os
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from gramfold._base.errors import UsageError
from gramfold._base.table import quoted
from gramfold._text.readers.files import File, escaped, neutral_path
from gramfold._text.readers.options import Notes, Reading, cell_text, label_text
from gramfold._text.readers.records import Record, read_records, read_texts
from gramfold._text.readers.tables import SmallTable, read_table
from gramfold._text.source import Frame
from gramfold._text.tokenizers import TextRules
from gramfold._tools.compare.by import By, label_key

_ENDING = re.compile(r"(?<=[^/])\.[A-Za-z][A-Za-z0-9]{0,7}$")
_NUMBER = re.compile(r"0*(\d+?)(\.0)?")
_FILE_HEADING = re.compile(r"(?i)file([ _.]?(name|path))?|path")
_ROW_NUMBER_HEADING = re.compile(r"(?i)1|unnamed: 0|x|\.\.\.1|index")  # "1" is an empty heading
_DECIDING_FILES = 50  # that match some column; they decide which column names the files

LINE, FILE = "line", "file"  # the units that are no columns
_NOTED_VALUES = 20  # of those that `by` did not choose
_LONGEST_LABEL = 200  # characters

Position = tuple[float, str]  # a number to sort by, and the value as it was written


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
        raise UsageError(
            f"the files match only a column of {table.name} that looks like its row numbers; "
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


def full_name(file: File, document: str) -> str:
    """A document's name with its whole path, so that a row may give any number of folders."""
    return file.url + document.removeprefix(file.name)


class Row(NamedTuple):
    line: int
    file: str
    values: dict[str, str]  # by the names under which the columns were asked for
    others: dict[str, str]  # the rest, but for the file's name


class Metadata:
    """The wanted columns of a metadata table. Those that it lacks are left to the corpus."""

    def __init__(self, given: Any, wanted: list[str], files: list[File], reading: Reading) -> None:
        """`given` is a path, or a table in memory."""
        if isinstance(given, str | os.PathLike):
            heading = next((name for name in wanted if not name.startswith("folder")), wanted[0])
            table = read_table(given, heading, reading.encoding)
        else:
            table = _table_in_memory(given)
        self.name, self.numbering = table.name, table.numbering
        present = {label_key(name) for name in table.names}
        self.columns = {name: table.column(name) for name in wanted if label_key(name) in present}
        if not self.columns:
            table.column(wanted[0])  # raises, and lists the columns that there are
        documents = (
            full_name(file, text.origin.name)
            for file in files
            for text in read_texts(file, reading, Notes())
        )
        self._naming = find_naming_column(table, documents)
        used = {self._naming.place, *self.columns.values()}
        self.rows = []
        for line, cells in table.rows:
            labels = list(map(label_text, cells))
            values = {name: labels[at] for name, at in self.columns.items()}
            others = {name: labels[at] for at, name in enumerate(table.names) if at not in used}
            self.rows.append(Row(line, cells[self._naming.place], values, others))
        for column in set(wanted) - set(self.columns):
            try:
                next(read_records(files[0], reading, Notes(), [column]), None)
            except UsageError as error:
                lacks = f"{table.name} has no column {column!r}, only {', '.join(table.names)}"
                raise UsageError(f"{lacks}; and {error}") from None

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


class Input(NamedTuple):
    file: File
    name: str  # as results cite the file
    group: str | None  # None where a column decides
    rules: TextRules


class Label(NamedTuple):
    group: str  # a key of `Findings.groups`
    stratum: str  # a key of `Findings.strata`; empty without `within`
    unit: str | None  # a key of `Findings.units`, a file or a run; None where each record is one
    file: str = ""  # as results cite it


class Labelled(NamedTuple):
    record: Record
    label: Label
    row_label: str  # a table's own name for the row, or else the values that placed it


@dataclass
class Findings:
    """What labelling met. It grows with the files and the named units, but not with the records."""

    notes: Notes = field(default_factory=Notes)
    ranges: dict[str, list[Position]] = field(default_factory=dict)  # the ends of each period
    groups: dict[str, str] = field(default_factory=dict)  # each as it was first spelled
    strata: dict[str, str] = field(default_factory=dict)
    units: dict[str, str] = field(default_factory=dict)  # the values of the units' column
    unchosen: dict[str, None] = field(default_factory=dict)  # some values that `by` left out
    lines: dict[str, list[int]] = field(default_factory=dict)  # of the metadata, for each file
    labels: dict[str, Label] = field(default_factory=dict)  # the first that each such line gave
    blank: dict[str, Counter[str]] = field(default_factory=dict)  # records by file and column

    def to_json(self) -> dict[str, Any]:
        return vars(self) | {"notes": self.notes.kinds}

    def merge(self, later: dict[str, Any]) -> None:
        """Add what `to_json` gave for later text."""
        self.notes.merge(later.pop("notes"))
        for group, ends in later.pop("ranges").items():
            self.widen(group, *ends)
        for name, found in later.items():
            for key, value in found.items():
                getattr(self, name).setdefault(key, value)

    def widen(self, group: str, *positions: Position) -> None:
        known = [*self.ranges.get(group, ()), *positions]
        self.ranges[group] = [min(known), max(known)]

    def unit_name(self, unit: str | None) -> str | None:
        return unit and self.units.get(unit, unit)


@dataclass(frozen=True)
class Labelling:
    by: By | None
    within: By | None
    unit: str | None  # None leaves the choice to `compare`
    reading: Reading
    metadata: Metadata | None = None

    @property
    def unit_column(self) -> str | None:
        return None if self.unit in (LINE, FILE) else self.unit

    @property
    def columns(self) -> list[str]:
        dividing = [column for by in (self.by, self.within) if by for column in by.columns]
        return [*dict.fromkeys([*dividing, *filter(None, [self.unit_column])])]

    def settled(self, table: Any, files: list[File]) -> "Labelling":
        """With the metadata read, and with the way in which each column writes dates known."""
        reading = self.reading
        metadata = None if table is None else Metadata(table, self.columns, files, reading)

        def values(column: str) -> Iterator[str]:
            if metadata and column in metadata.columns:
                return filter(None, (row.values[column] for row in metadata.rows))
            records = (r for file in files for r in read_records(file, reading, Notes(), [column]))
            return filter(None, (record.values[0] for record in records))

        by, within = (each and each.settled(values) for each in (self.by, self.within))
        return Labelling(by, within, self.unit, reading, metadata)

    def records(self, source: Input, findings: Findings) -> Iterator[Labelled]:
        """The file's records that hold text and belong to a group."""
        listed = self.metadata.columns if self.metadata else {}
        own = tuple(column for column in self.columns if column not in listed)
        document, row, labelled_values, label, shown = None, None, None, None, ""
        for record in read_records(source.file, self.reading, findings.notes, own):
            if record.file != document:
                document, labelled_values = record.file, None
                row = self._row_of(source.file, document, findings)
            if not record.text or record.text.isspace() or (self.metadata and row is None):
                continue
            if record.values != labelled_values:  # most records are labelled as the one before
                values = dict(zip(own, map(str.strip, record.values), strict=True))
                values |= row.values if row else {}
                if blank := [column for column, value in values.items() if not value]:
                    findings.blank.setdefault(document, Counter())[blank[0]] += 1
                    continue
                label = self._label(source, record, row, values, findings)
                shown = _beyond_label(values, label) if label else ""
                labelled_values = record.values
            if label:
                yield Labelled(record, label, (record.label or shown)[:_LONGEST_LABEL])

    def _row_of(self, file: File, document: str, findings: Findings) -> Row | None:
        if self.metadata is None:
            return None
        rows = self.metadata.rows_of(full_name(file, document))
        findings.lines[document] = [row.line for row in rows]
        return rows[0] if rows else None

    def _label(
        self,
        source: Input,
        record: Record,
        row: Row | None,
        values: dict[str, str],
        findings: Findings,
    ) -> Label | None:
        def name_in(by: By) -> str | None:
            place = record.place
            if self.metadata and row and set(by.columns) <= set(row.values):
                place = f"{self.metadata.name}, {self.metadata.numbering} {row.line}"
            name = by.group_of(values, place)
            if name is None and len(findings.unchosen) < _NOTED_VALUES:
                findings.unchosen[", ".join(values[column] for column in by.columns)] = None
            return name

        name = name_in(self.by) if self.by else source.group
        if name is None or (stratum := name_in(self.within) if self.within else "") is None:
            return None
        group = label_key(name) if self.by else name
        findings.groups.setdefault(group, name)
        findings.strata.setdefault(label_key(stratum), stratum)
        if self.by and (position := self.by.position(values)):
            findings.widen(group, position)
        file = source.name + record.file.removeprefix(source.file.name)
        unit = None if self.unit == LINE else file  # without a `unit`, runs may replace the files
        if column := self.unit_column:
            findings.units.setdefault(unit := label_key(values[column]), values[column])
        label = Label(group, label_key(stratum), unit, file)
        if row:
            findings.labels.setdefault(str(row.line), label)
        return label


def _beyond_label(values: dict[str, str], label: Label) -> str:
    """The values that say more than the label does, as "year: 1923"."""
    said = label.group, label.unit
    telling = (item for item in sorted(values.items()) if label_key(item[1]) not in said)
    return ", ".join(f"{column}: {value}" for column, value in telling)
