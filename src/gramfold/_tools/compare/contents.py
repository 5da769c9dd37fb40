"""A comparison's tables: their columns, the orders in which people see them, and their CSV files.

Columns may only be added.
"""

import csv
import functools
import io
import math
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
    "senses": ("word", "sense", "group", "share", "low", "high", "words"),
    "gaps": ("word", "group", "reason"),
    "frequency": ("word", "group", "per_million", "log_ratio", "low", "high", "p", "q", "uses"),
    "axes": (
        *("word", "axis", "group", "position", "low", "high", "p", "q"),
        *("difference", "difference_low", "difference_high", "baseline", "percentile", "towards"),
    ),
}

Record = dict[str, Any]

_NAMED_GROUPS = 4  # in a title
_INTERVALS = {"frequency": ("low", "high"), "axes": ("difference_low", "difference_high")}

# The prefix keeps them off a user's own words.csv.
CSV_FILES = {table: f"report-{table}.csv" for table in ("words", *COLUMNS)}


def records(table: str, rows: Iterable[Sequence[Any]]) -> list[Record]:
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
        return {row["word"]: row for row in self.data["words"]}

    @functools.cached_property
    def groups(self) -> list[str]:
        return [group["name"] for group in self.data["groups"]]

    @property
    def subject(self) -> str:
        """What was compared, in words that can follow "differs" or a title."""
        groups, columns = self.groups, " and ".join(self.data["by_columns"])
        if len(groups) <= _NAMED_GROUPS:
            names = [f"“{name}”" for name in groups]
            return f"between {', '.join(names[:-1])} and {names[-1]}"
        subject = f"by {columns}" if columns else f"among {len(groups)} groups"
        return f"{subject}, from {groups[0]} to {groups[-1]}" if self.data["ordered"] else subject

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
            distance = max(-math.inf if low is None else low, -math.inf if high is None else -high)
            return not self.is_significant(record), -distance

        return sorted(self.data[table], key=weakness)

    @staticmethod
    def is_significant(record: Record) -> bool:
        return record["q"] is not None and record["q"] <= SIGNIFICANT

    def is_supported(self, lean: Record) -> bool:
        """A lean is a finding only if the word's uses differ, and its interval excludes 0."""
        p, low = self.words[lean["word"]]["p"], lean["low"]
        return bool(p <= SIGNIFICANT and low is not None and low > 0)

    def table(self, name: str) -> tuple[list[str], list[Record]]:
        """The columns and rows as they are saved. They name the groups, and any control."""
        rows = self.data[name]
        if name == "words":
            rows = [self._flat(row) for row in rows]
        columns = list(COLUMNS.get(name) or rows[0])
        if within := " and ".join(self.data["within"]):
            return [*columns, "within"], [row | {"within": within} for row in rows]
        return columns, rows

    def _flat(self, row: Record) -> Record:
        of_groups = {f"uses_{name}": n for name, n in zip(self.groups, row["uses"], strict=True)}
        flat = {key: value for key, value in row.items() if key not in ("units", "uses_in_units")}
        return flat | {"uses": sum(row["uses"])} | of_groups


def csv_files(contents: Contents) -> Iterator[tuple[str, bytes]]:
    """An empty table gets its file too, so that none of an earlier report stays."""
    for table, file in CSV_FILES.items():
        yield file, _encoded(*contents.table(table))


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
