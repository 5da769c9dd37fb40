"""A comparison's data in the order and under the names that people see."""

import functools
import re
from typing import Any

from gramfold._compare.groups import SIGNIFICANT
from gramfold._tokens.rules import TextRules

Record = dict[str, Any]

_RANGE = re.compile(r"(-?\d+)–(-?\d+)")
_INTERVALS = {"frequency": ("low", "high"), "axes": ("difference_low", "difference_high")}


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
