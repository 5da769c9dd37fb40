"""The group and the unit of each record."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from gramfold._compare.by import By, label_key
from gramfold._compare.metadata import Metadata, Row, full_name
from gramfold._corpus.files import File
from gramfold._corpus.reader import read_records
from gramfold._corpus.reading import Notes, Reading
from gramfold._corpus.records import Record
from gramfold._tokens.rules import TextRules

LINE, FILE = "line", "file"  # the units that are no columns


class Input(NamedTuple):
    file: File
    group: str | None  # None where a column decides
    rules: TextRules


class Label(NamedTuple):
    group: str  # a key of `Findings.names`
    unit: str | None  # None where each record is a unit


@dataclass
class Findings:
    """What labelling met. It grows with the files and the named units, but not with the records."""

    notes: Notes = field(default_factory=Notes)
    names: dict[str, str] = field(default_factory=dict)  # each group as it was first spelled
    units: dict[Label, str] = field(default_factory=dict)  # and each unit that has a name
    matched: dict[int, list[str]] = field(default_factory=dict)  # the files of each metadata line
    unlisted: list[str] = field(default_factory=list)  # files without a row in the metadata
    blank: Counter[tuple[str, str]] = field(default_factory=Counter)  # records by column and file

    def merge(self, later: "Findings") -> None:
        self.notes.merge(later.notes.kinds)
        self.names = later.names | self.names
        self.units = later.units | self.units
        for line, files in later.matched.items():
            self.matched[line] = [*self.matched.get(line, []), *files]
        self.unlisted += later.unlisted
        self.blank += later.blank


@dataclass(frozen=True)
class Labelling:
    by: By | None
    unit: str
    reading: Reading
    metadata: Metadata | None = None

    @property
    def has_unit_column(self) -> bool:
        return self.unit not in (LINE, FILE)

    @property
    def columns(self) -> list[str]:
        return ([self.by.column] if self.by else []) + [self.unit] * self.has_unit_column

    def records(self, source: Input, findings: Findings) -> Iterator[tuple[Record, Label]]:
        """The file's records that hold text and belong to a group."""
        listed = self.metadata.columns if self.metadata else {}
        own = tuple(column for column in self.columns if column not in listed)
        document, row, labelled_values, label = None, None, None, None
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
                    findings.blank[blank[0], document] += 1
                    continue
                label = self._label(source, record, row, values, findings)
                labelled_values = record.values
            if label:
                yield record, label

    def _row_of(self, file: File, document: str, findings: Findings) -> Row | None:
        if self.metadata is None:
            return None
        if not (rows := self.metadata.rows_of(full_name(file, document))):
            findings.unlisted.append(document)
            return None
        for row in rows:
            findings.matched.setdefault(row.line, []).append(document)
        return rows[0]

    def _label(
        self,
        source: Input,
        record: Record,
        row: Row | None,
        values: dict[str, str],
        findings: Findings,
    ) -> Label | None:
        name = group = source.group
        if self.by:
            place = f"{record.file}, line {record.line}"
            if self.metadata and row and self.by.column in row.values:
                place = f"{self.metadata.name}, line {row.line}"
            name = self.by.group_of(values[self.by.column], place)
            group = name and label_key(name)
        if name is None or group is None:
            return None
        findings.names.setdefault(group, name)
        if self.unit == LINE:
            return Label(group, None)
        unit = record.file if self.unit == FILE else values[self.unit]
        label = Label(group, unit if self.unit == FILE else label_key(unit))
        findings.units.setdefault(label, unit)
        return label
