"""The group, the stratum and the unit of each record."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from gramfold._compare.by import By, label_key
from gramfold._compare.metadata import Metadata, Row, full_name
from gramfold._corpus.files import File
from gramfold._corpus.reader import read_records
from gramfold._corpus.reading import Notes, Reading
from gramfold._corpus.records import Record
from gramfold._tokens.rules import TextRules

LINE, FILE = "line", "file"  # the units that are no columns
_SHOWN_VALUES = 20  # of those that --by did not choose

Position = tuple[float, str]  # a number to sort by, and the value as it was written


class Input(NamedTuple):
    file: File
    group: str | None  # None where a column decides
    rules: TextRules


class Label(NamedTuple):
    group: str  # a key of `Findings.names`
    stratum: str  # a key of `Findings.strata`; empty without --within
    unit: str | None  # a key of `Findings.units`; None where each record is a unit


class Labelled(NamedTuple):
    record: Record
    label: Label
    values: str  # those that say more than the label does, as "year: 1923"


@dataclass
class Findings:
    """What labelling met. It grows with the files and the named units, but not with the records."""

    notes: Notes = field(default_factory=Notes)
    names: dict[str, str] = field(default_factory=dict)  # each group as it was first spelled
    strata: dict[str, str] = field(default_factory=dict)  # and each stratum
    units: dict[str, str] = field(default_factory=dict)  # and each unit that has a name
    ranges: dict[str, tuple[Position, Position]] = field(default_factory=dict)  # of each period
    matched: dict[int, list[str]] = field(default_factory=dict)  # the files of each metadata line
    labels: dict[int, Label] = field(default_factory=dict)  # and the first label that it got
    unlisted: list[str] = field(default_factory=list)  # files without a row in the metadata
    unchosen: list[str] = field(default_factory=list)  # some values that --by left out
    blank: Counter[tuple[str, str]] = field(default_factory=Counter)  # records by column and file

    def merge(self, later: "Findings") -> None:
        self.notes.merge(later.notes.kinds)
        self.names = later.names | self.names
        self.strata = later.strata | self.strata
        self.units = later.units | self.units
        self.labels = later.labels | self.labels
        for group, ends in later.ranges.items():
            self.widen(group, *ends)
        for line, files in later.matched.items():
            self.matched[line] = [*self.matched.get(line, []), *files]
        self.unlisted += later.unlisted
        self.note_unchosen(*later.unchosen)
        self.blank += later.blank

    def widen(self, group: str, *positions: Position) -> None:
        known = [*self.ranges.get(group, ()), *positions]
        self.ranges[group] = min(known), max(known)

    def note_unchosen(self, *values: str) -> None:
        self.unchosen = [*dict.fromkeys([*self.unchosen, *values])][:_SHOWN_VALUES]

    def to_json(self) -> dict[str, Any]:
        keyed = {name: [*getattr(self, name).items()] for name in ("matched", "labels", "blank")}
        return vars(self) | keyed | {"notes": self.notes.kinds}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Findings":
        found = cls(Notes(), stored["names"], stored["strata"], stored["units"])
        found.notes.merge(stored["notes"])
        for group, ends in stored["ranges"].items():
            found.widen(group, *map(tuple, ends))
        found.matched = dict(stored["matched"])
        found.labels = {line: Label(*label) for line, label in stored["labels"]}
        found.unlisted, found.unchosen = stored["unlisted"], stored["unchosen"]
        found.blank = Counter({tuple(key): count for key, count in stored["blank"]})
        return found


@dataclass(frozen=True)
class Labelling:
    by: By | None
    within: By | None
    unit: str
    reading: Reading
    metadata: Metadata | None = None

    @property
    def has_unit_column(self) -> bool:
        return self.unit not in (LINE, FILE)

    @property
    def columns(self) -> list[str]:
        dividing = [column for by in (self.by, self.within) if by for column in by.columns]
        return [*dict.fromkeys(dividing + [self.unit] * self.has_unit_column)]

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
                    findings.blank[blank[0], document] += 1
                    continue
                label = self._label(source, record, row, values, findings)
                shown = _beyond_label(values, label) if label else ""
                labelled_values = record.values
            if label:
                yield Labelled(record, label, shown)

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
        def name_in(by: By) -> str | None:
            place = record.place
            if self.metadata and row and set(by.columns) <= set(row.values):
                place = f"{self.metadata.name}, {self.metadata.numbering} {row.line}"
            if (name := by.group_of(values, place)) is None:
                findings.note_unchosen(", ".join(values[column] for column in by.columns))
            return name

        name = name_in(self.by) if self.by else source.group
        if name is None or (stratum := name_in(self.within) if self.within else "") is None:
            return None
        group, unit = label_key(name) if self.by else name, None
        findings.names.setdefault(group, name)
        findings.strata.setdefault(label_key(stratum), stratum)
        if self.by and (position := self.by.position(values)):
            findings.widen(group, position)
        if self.unit != LINE:
            unit_name = record.file if self.unit == FILE else values[self.unit]
            unit = unit_name if self.unit == FILE else label_key(unit_name)
            findings.units.setdefault(unit, unit_name)
        label = Label(group, label_key(stratum), unit)
        if row:
            findings.labels.setdefault(row.line, label)
        return label


def _beyond_label(values: dict[str, str], label: Label) -> str:
    said = label.group, label.unit
    telling = (item for item in sorted(values.items()) if label_key(item[1]) not in said)
    return ", ".join(f"{column}: {value}" for column, value in telling)
