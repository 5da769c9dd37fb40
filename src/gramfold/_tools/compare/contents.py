"""A comparison's tables as CSV files that R and spreadsheets read alike.

A comparison's data in the order and under the names that people see.

The tables of a comparison beside its ranking, and their columns. Columns may only be added.
"""

import csv
import functools
import io
import math
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from gramfold._base.errors import printable
from gramfold._base.table import as_spreadsheet_text
from gramfold._base.types import Array
from gramfold._text.tokenizers import TextRules
from gramfold._tools.compare.groups import SIGNIFICANT

MOST_ROWS = 500_000  # of a table with a row for each word and group; each takes 600 bytes here
COLUMNS = {
    "neighbors": ("word", "group", "neighbor", "lean", "low", "high"),
    "passages": (
        *("word", "group", "before", "use", "after", "file", "line"),
        *("source", "unit", "label", "numbering"),
    ),
    "trajectory": (
        *("word", "group", "from_first", "from_first_low", "from_first_high"),
        *("from_previous", "from_previous_low", "from_previous_high", "start", "baseline"),
    ),
    "gaps": ("word", "group", "reason"),
    "frequency": ("word", "group", "per_million", "log_ratio", "low", "high", "p", "q"),
    "axes": (
        *("word", "axis", "group", "position", "low", "high", "p", "q"),
        *("difference", "difference_low", "difference_high"),
    ),
}

Record = dict[str, Any]

_RANGE = re.compile(r"(-?\d+)–(-?\d+)")
_INTERVALS = {"frequency": ("low", "high"), "axes": ("difference_low", "difference_high")}

# The prefix keeps them off a user's own words.csv.
CSV_FILES = {table: f"report-{table}.csv" for table in ("words", *COLUMNS)}


def records(table: str, rows: Iterable[Sequence[Any]]) -> list[dict[str, Any]]:
    return [dict(zip(COLUMNS[table], row, strict=True)) for row in rows]


def plain(values: Array) -> list[float | None]:
    """Numbers as JSON can hold them: None stands for NaN."""
    return [value if math.isfinite(value) else None for value in values.tolist()]


class Contents:
    """Printing, the page and the plots all read the data through this, so they agree."""

    def __init__(self, data: dict[str, Any]) -> None:
        self.data = data

    @functools.cached_property
    def words(self) -> dict[str, Record]:
        """The rows of the ranking, best first."""
        return {row["word"]: row for row in sorted(self.data["words"], key=lambda row: row["rank"])}

    @functools.cached_property
    def labels(self) -> dict[str, str]:
        """Each group's name, and what it is shown as."""
        groups = self.data["groups"]
        labels = {group["name"]: group["name"] for group in groups}
        for group in (groups[0], groups[-1]):
            if (ends := _RANGE.fullmatch(group["name"])) and group["first"] is not None:
                # The outer ranges reach only as far as the text does.
                first = group["first"] if group is groups[0] else ends[1]
                last = group["last"] if group is groups[-1] else ends[2]
                labels[group["name"]] = first if first == last else f"{first}–{last}"
        return labels

    def find(self, word: str) -> Record | None:
        """A word's row, however the word is typed."""
        tokens = TextRules(**self.data["text_rules"]).tokenize(word)
        return self.words.get(word) or self.words.get(" ".join(tokens))

    def records(self, table: str, word: str) -> list[Record]:
        return [record for record in self.data[table] if record["word"] == word]

    def by_strength(self, table: str) -> list[Record]:
        """Frequencies or axes: significant ones first, then by the interval's distance from 0."""

        def weakness(record: Record) -> tuple[bool, float]:
            low, high = (record[end] for end in _INTERVALS[table])
            distance = -float("inf") if None in (low, high) else max(low, -high)
            return not self.is_significant(record), -distance

        return sorted(self.data[table], key=weakness)

    @staticmethod
    def is_significant(record: Record) -> bool:
        return record["q"] is not None and record["q"] <= SIGNIFICANT

    def is_supported(self, lean: Record) -> bool:
        """A lean is a finding only if the word's uses differ, and its interval excludes 0."""
        p, low = self.words[lean["word"]]["p"], lean["low"]
        return bool(p <= SIGNIFICANT and low is not None and low > 0)

    def flat_words(self) -> list[Record]:
        """The ranking in the data's own order, with a column for each group's uses."""
        columns = [f"uses_{name}" for name in self.labels]
        return [
            {key: value for key, value in row.items() if key != "units"}
            | {"uses": sum(row["uses"])}
            | dict(zip(columns, row["uses"], strict=True))
            for row in self.data["words"]
        ]


def csv_files(contents: Contents) -> Iterator[tuple[str, bytes]]:
    """An empty table gets its file too, so that none of an earlier report stays."""
    words = sorted(contents.flat_words(), key=lambda row: row["rank"])
    yield CSV_FILES["words"], _encoded(list(words[0]), words)
    for table, columns in COLUMNS.items():
        yield CSV_FILES[table], _encoded(columns, contents.data[table])


def _encoded(columns: Sequence[str], records: list[Record]) -> bytes:
    text = io.StringIO()
    # With all text in quotes, a semicolon or a tab in it cannot start a new cell.
    writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow(map(_cell, columns))
    writer.writerows([_cell(record[column]) for column in columns] for record in records)
    return text.getvalue().encode("utf-8-sig")  # without the mark, Excel assumes a legacy encoding


def _cell(value: Any) -> Any:
    if isinstance(value, bool):
        return str(value).upper()  # as R and spreadsheets spell it
    return as_spreadsheet_text(printable(value)) if isinstance(value, str) else value
