"""`--by`: from the values of a column to groups, and the order of those groups."""

import bisect
import itertools
import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass

from gramfold._errors import UsageError
from gramfold._table import quoted

_NUMBER = r"-?\d+(?:\.\d+)?"
_CUTS = re.compile(rf"(.+):\s*({_NUMBER}(?:\s*,\s*{_NUMBER})*)")
_WIDTH = re.compile(r"(.+)/\s*(\d+)")
_NUMBER_OR_DATE = re.compile(rf"({_NUMBER})|(\d{{4}})[-/]\d\d?(?:[-/]\d\d?(?:[T ].*)?)?")


def label_key(label: str) -> str:
    """Labels that differ only in letter case, letter width or spacing are one label."""
    return " ".join(unicodedata.normalize("NFKC", label).casefold().split())


@dataclass(frozen=True)
class By:
    """A column, and at most one way to make groups of its values."""

    column: str
    cuts: tuple[float, ...] = ()  # year:1900,1950
    width: int = 0  # year/10
    chosen: tuple[str, ...] = ()  # party=Whig,Democratic

    @classmethod
    def parse(cls, text: str) -> "By":
        if found := _CUTS.fullmatch(text.strip()):
            return cls(found[1].strip(), cuts=tuple(sorted(set(map(float, found[2].split(","))))))
        if found := _WIDTH.fullmatch(text.strip()):
            if not int(found[2]):
                raise UsageError(
                    f"--by {text} makes groups of no width; for decades, write year/10"
                )
            return cls(found[1].strip(), width=int(found[2]))
        column, sign, values = text.partition("=")
        chosen = {label_key(value): value.strip() for value in values.split(",") if value.strip()}
        if sign and len(chosen) < 2:
            raise UsageError(f"--by {text} needs two values or more, as in party=Whig,Democratic")
        return cls(column.strip(), chosen=tuple(chosen.values()))

    @property
    def expected(self) -> list[str]:
        """The groups that the user asked for, in order; none if the values decide."""
        if not self.cuts:
            return list(self.chosen)
        cuts = [f"{cut:.15g}" for cut in self.cuts]
        between = [f"{low} to before {high}" for low, high in itertools.pairwise(cuts)]
        return [f"before {cuts[0]}", *between, f"from {cuts[-1]}"]

    def group_of(self, value: str, place: str) -> str | None:
        """The name of a value's group, or None if the value is not among the chosen ones."""
        if self.chosen:
            return next((name for name in self.chosen if label_key(name) == label_key(value)), None)
        if not self.cuts and not self.width:
            return value
        if not (found := _NUMBER_OR_DATE.fullmatch(value)):
            raise UsageError(
                f"{place}: {self.column} is {quoted(value)}, which is no number and no date such "
                "as 1900-12-31; correct it, or give --by the column's name alone"
            )
        number = float(found[1] or found[2])
        if self.cuts:
            return self.expected[bisect.bisect_right(self.cuts, number)]
        start = int(number // self.width) * self.width
        return f"{start}–{start + self.width - 1}" if self.width > 1 else str(start)

    def is_ordered(self, names: Iterable[str]) -> bool:
        """Whether the groups' order means something: it was given, or their names hold numbers."""
        return bool(self.expected) or all(re.search(r"\d", name) for name in names)


def natural_order(name: str) -> list[float | str]:
    """A sort key by which 9 comes before 10. Only a name's first number may be negative."""
    pieces = re.split(rf"(^{_NUMBER}|\d+)", label_key(name))
    return [float(piece) if index % 2 else piece for index, piece in enumerate(pieces)]
