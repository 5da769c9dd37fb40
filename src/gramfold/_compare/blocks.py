"""The text as a comparison stores it: blocks of whole records, with their tokens and labels."""

import json
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import numpy as np

from gramfold._compare.labels import Label, Labelled
from gramfold._engine.parts import Part
from gramfold._tokens.interning import split_block
from gramfold._tokens.marks import LINE_END
from gramfold._tokens.ranks import to_ranks
from gramfold._tokens.rules import TextRules
from gramfold._types import Array

Name = TypeVar("Name", bound=Hashable)
_LONGEST_LABEL = 200  # characters


class Tokens(NamedTuple):
    """A block's token ids, and a row of each other array for each record."""

    ids: Array
    ends: Array  # of the records; `ids` also has a LINE_END at each inner line end
    units: Array
    lines: Array
    label_numbers: Array
    labels: list[Label]  # the distinct ones

    def records(self) -> Array:
        """The record of each place."""
        return np.repeat(np.arange(len(self.ends)), np.diff(self.ends, prepend=-1))

    def lengths(self) -> Array:
        """The tokens of each record."""
        return np.diff(np.cumsum(self.ids != LINE_END)[self.ends], prepend=0)


class Citation(NamedTuple):
    """Where a record comes from."""

    file: str
    numbering: str  # what `line` counts: lines, rows, pages or paragraphs
    line: int
    label: Label
    row_label: str  # a table's own name for the row, or else the values that placed it

    @property
    def source(self) -> str:
        return f"{self.file}, {self.numbering} {self.line}"


@dataclass(frozen=True)
class Block:
    """Lines and files are numbered within their group, from `first_units`.

    The units of a column can recur anywhere, so they are numbered by a hash of their name.
    """

    part: Part
    rules: TextRules
    first_units: dict[str, int]  # by group

    def write(self, labelled: list[Labelled], units: Array, vocabulary: bytes) -> Tokens:
        records = [each.record for each in labelled]
        text = "".join(f"{record.text}\n" for record in records).encode()
        local_ids, found = split_block(text, self.rules)
        origins = [(each.record.file, each.record.numbering, _row_label(each)) for each in labelled]
        origin_numbers, distinct_origins = numbered(origins)
        tokens = Tokens(
            to_ranks(local_ids, found, vocabulary),
            np.flatnonzero(local_ids == LINE_END),
            units,
            np.array([record.line for record in records]),
            *numbered([each.label for each in labelled]),
        )
        self.part.write(
            **tokens._asdict() | {"labels": packed(tokens.labels)},
            text=np.frombuffer(text, np.uint8),
            origin_numbers=origin_numbers,
            origins=packed(distinct_origins),
        )
        return tokens

    def tokens(self) -> Tokens:
        with self.part.reading() as read:
            ids, ends, units, lines, numbers, stored = map(read, Tokens._fields)
        labels = [Label(*label) for label in unpacked(stored)]
        firsts = np.array([self.first_units[label.group] for label in labels])
        return Tokens(ids, ends, units + firsts[numbers], lines, numbers, labels)

    def citations(self, tokens: Tokens, records: Array) -> list[Citation]:
        with self.part.reading() as read:
            numbers, origins = read("origin_numbers")[records], unpacked(read("origins"))
        found = []
        for number, line, label in zip(
            numbers, tokens.lines[records].tolist(), tokens.label_numbers[records], strict=True
        ):
            file, numbering, row_label = origins[number]
            found.append(Citation(file, numbering, line, tokens.labels[label], row_label))
        return found


def _row_label(labelled: Labelled) -> str:
    return (labelled.record.label or labelled.values)[:_LONGEST_LABEL]


def numbered(names: Sequence[Name]) -> tuple[Array, list[Name]]:
    """Each name's number, and the distinct names in the order in which they first appear."""
    numbers: dict[Name, int] = {}
    codes = [numbers.setdefault(name, len(numbers)) for name in names]
    return np.array(codes, np.int32), list(numbers)


def packed(value: Any) -> Array:
    """Strings or other plain values as an array that a part can hold."""
    return np.frombuffer(json.dumps(value).encode(), np.uint8)


def unpacked(array: Array) -> Any:
    return json.loads(array.tobytes())
