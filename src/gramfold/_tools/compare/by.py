"""`--by`: from the values of a column to groups, and the order of those groups.

Dates as people write them. What could be read in two ways is never guessed.
"""

import bisect
import contextlib
import datetime
import functools
import itertools
import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from dateutil import parser

from gramfold._base.errors import UsageError
from gramfold._base.table import quoted

DAY_FIRST, MONTH_FIRST = "dmy", "mdy"
_YEAR = re.compile(r"(?<![\d:.+])\d{4}(?![\d:])|(?<=\d\.)\d{4}(?![\d:])")
_YEAR_FIRST = re.compile(r"(\d{4})\s*[-/.年]\s*(\d\d?)(?:\s*[-/.月]\s*(\d\d?))?[月日]?(?:[T ,].*)?")
_YEAR_LAST = re.compile(r"(\d\d?)([-/.]) ?(\d\d?)\2 ?(\d{4})(?:[T ,].*)?")
_MONTH_AND_YEAR = re.compile(r"(\d\d?)[-/](\d{4})")
_COMPACT = re.compile(r"([12]\d{3})(\d\d)(\d\d)")

_NUMBER = r"-?\d+(?:\.\d+)?"
_CUT = rf"\d{{4}}-\d\d?(?:-\d\d?)?|{_NUMBER}"
_CUTS = re.compile(rf"(.+):\s*((?:{_CUT})(?:\s*,\s*(?:{_CUT}))*)")
_MISSPELT_CUT = re.compile(r".+:\s*\d+[-/.]\d+[-/.]\d+.*")
_WIDTH = re.compile(r"(?i)(.+)/\s*(\d+|year|month)")
_ORDER = re.compile(rf"(?i)(.+)@({DAY_FIRST}|{MONTH_FIRST})")
_YEAR_AND_MORE = re.compile(r"(\d{4})[-/]\d\d?(?:[-/]\d\d?(?:[T ].*)?)?")  # also 1990/91
_WHOLE_FLOAT = re.compile(r"(-?\d+)\.0")


class Date(NamedTuple):
    year: int
    month: int = 0  # 0 where it is not given
    day: int = 0

    def __str__(self) -> str:
        return "-".join([f"{self.year:04}", *(f"{part:02}" for part in self[1:] if part)])


@functools.lru_cache(2**14)
def readings(text: str) -> dict[str, Date]:
    """The date for each order of day and month that is possible; none if the text is no date."""
    if found := _YEAR_LAST.fullmatch(text):
        first, second, year = int(found[1]), int(found[3]), int(found[4])
        dates = {DAY_FIRST: Date(year, second, first), MONTH_FIRST: Date(year, first, second)}
        if found[2] == "." and _exists(dates[DAY_FIRST]):  # as everywhere that dots are usual
            del dates[MONTH_FIRST]
        return {order: date for order, date in dates.items() if date.day and _exists(date)}
    date = _unambiguous(text)
    return dict.fromkeys((DAY_FIRST, MONTH_FIRST), date) if date and _exists(date) else {}


def could_be_swapped(text: str) -> bool:
    return bool(_YEAR_LAST.fullmatch(text))


def _unambiguous(text: str) -> Date | None:
    if found := _YEAR_FIRST.fullmatch(text) or _COMPACT.fullmatch(text):
        return Date(*(int(part or 0) for part in found.groups()))
    if found := _MONTH_AND_YEAR.fullmatch(text):
        return Date(int(found[2]), int(found[1]))
    if len(text) < 60 and _YEAR.search(text) and re.search("[A-Za-z]{3}", text):
        # dateutil fills in what is missing from a default, so two defaults show what was given.
        with contextlib.suppress(ValueError, OverflowError):
            one, other = (
                parser.parse(text, default=datetime.datetime(year, month, day), ignoretz=True)
                for year, month, day in ((2000, 1, 1), (2004, 3, 9))
            )
            if (one.year, one.month) == (other.year, other.month):
                return Date(one.year, one.month, one.day if one.day == other.day else 0)
    return None


def _exists(date: Date) -> bool:
    try:
        datetime.date(date.year, date.month, date.day or 1)
    except ValueError:
        return False
    return True


def _without_float_zero(label: str) -> str:
    """pandas writes 1990 as 1990.0 once a value of the column is missing."""
    found = _WHOLE_FLOAT.fullmatch(label)
    return found[1] if found else label


def label_key(label: str) -> str:
    """Labels that differ only in letter case, letter width, spacing or a final . or .0 are one."""
    plain = " ".join(unicodedata.normalize("NFKC", label).casefold().split())
    return _without_float_zero(re.sub(r"\.(?=, |$)", "", plain) or plain)


def _on_scale(date: Date) -> float:
    """A date as a year with a fraction. It keeps the order, but not the lengths of months."""
    return date.year + (31 * max(date.month - 1, 0) + max(date.day - 1, 0)) / 372


@dataclass(frozen=True)
class Division:
    """A column, and at most one way to make groups of its values."""

    column: str
    cuts: tuple[float, ...] = ()  # year:1900,1950
    width: int = 0  # year/10
    chosen: tuple[str, ...] = ()  # party=Whig,Democratic
    by_month: bool = False  # date/month
    cut_names: tuple[str, ...] = ()  # only where some cut is a date, as in date:2020-03-11
    day_order: str = ""  # of dates such as 03/04/2020, once it is known
    flag: str = "--by"  # for messages

    @classmethod
    def parse(cls, text: str, flag: str = "--by") -> "Division":
        if found := _ORDER.fullmatch(text := text.strip()):
            division = cls.parse(found[1], flag)
            if not division.is_scaled:
                raise UsageError(
                    f"{flag} {text}: @{found[2]} needs a cut or a width, as in date/month"
                )
            return replace(division, day_order=found[2].lower())
        if found := _CUTS.fullmatch(text):
            cuts = dict(sorted(_cut(each.strip(), flag) for each in found[2].split(",")))
            has_dates = any("-" in name[1:] for name in cuts.values())
            names = tuple(cuts.values()) if has_dates else ()
            return cls(found[1].strip(), cuts=tuple(cuts), cut_names=names, flag=flag)
        if "=" not in text and _MISSPELT_CUT.fullmatch(text):
            raise UsageError(
                f"{flag} {text}: write a cut with the year first, as in date:2020-03-11"
            )
        if found := _WIDTH.fullmatch(text):
            if (unit := found[2].lower()) == "month":
                return cls(found[1].strip(), by_month=True, flag=flag)
            if not (width := 1 if unit == "year" else int(unit)):
                raise UsageError(
                    f"{flag} {text} makes groups of no width; for decades, write year/10"
                )
            return cls(found[1].strip(), width=width, flag=flag)
        column, sign, values = text.partition("=")
        chosen = {label_key(value): value.strip() for value in values.split(",") if value.strip()}
        if sign and len(chosen) < 2:
            raise UsageError(f"{flag} {text} needs two values or more, as in party=Whig,Democratic")
        return cls(column.strip(), chosen=tuple(chosen.values()), flag=flag)

    @property
    def is_scaled(self) -> bool:
        """Whether the values are read as numbers or dates."""
        return bool(self.cuts or self.width or self.by_month)

    @property
    def needs_months(self) -> bool:
        return bool(self.by_month or self.cut_names)

    @functools.cached_property
    def expected(self) -> list[str]:
        """The groups that the user asked for, in order; none if the values decide."""
        if not self.cuts:
            return list(self.chosen)
        cuts = self.cut_names or [f"{cut:.15g}" for cut in self.cuts]
        between = [f"{low} to before {high}" for low, high in itertools.pairwise(cuts)]
        return [f"before {cuts[0]}", *between, f"from {cuts[-1]}"]

    def group_of(self, value: str, place: str) -> str | None:
        """The name of a value's group, or None if the value is not among the chosen ones."""
        if self.chosen:
            return next((name for name in self.chosen if label_key(name) == label_key(value)), None)
        if not self.is_scaled:
            return value[:4] if re.fullmatch(r"\d{4}\.0", value) else value  # a year
        try:
            return self._period_of(value)
        except UsageError as error:
            raise UsageError(f"{place}: {self.column} is {quoted(value)}, {error}") from None

    def position(self, value: str) -> float:
        """A number by which values can be sorted, if they are scaled."""
        return _on_scale(self._date(value)) if self.needs_months else self._number(value)

    def _period_of(self, value: str) -> str:
        if self.by_month:
            if not (date := self._date(value)).month:
                raise UsageError("which names no month; give whole dates, or group by /year")
            return str(date._replace(day=0))
        if self.cut_names:
            date = self._date(value)
            last = Date(date.year, date.month or 12, date.day or 31)
            first_group, last_group = (self._between_cuts(_on_scale(d)) for d in (date, last))
            if first_group != last_group:
                raise UsageError("which may lie on either side of a cut; give the whole date")
            return first_group
        if self.cuts:
            return self._between_cuts(self._number(value))
        start = int(self._number(value) // self.width) * self.width
        return f"{start}–{start + self.width - 1}" if self.width > 1 else str(start)

    def _between_cuts(self, number: float) -> str:
        return self.expected[bisect.bisect_right(self.cuts, number)]

    def _number(self, value: str) -> float:
        """A number as it is, or a date's year."""
        if re.fullmatch(_NUMBER, value):
            return float(value)
        if found := _YEAR_AND_MORE.fullmatch(value):
            return float(found[1])
        return float(self._dates(value)[0].year)

    def _date(self, value: str) -> Date:
        if re.fullmatch(r"\d{4}", year := _without_float_zero(value)):
            return Date(int(year))
        date, *others = self._dates(value)
        if others:
            raise UsageError(
                f"which may be {date} or {others[0]}, and no other value settles it; add "
                f"@{DAY_FIRST} to {self.flag} if the day comes first, or @{MONTH_FIRST} if the "
                f"month does, as in date/month@{DAY_FIRST}"
            )
        return date

    def _dates(self, value: str) -> list[Date]:
        """The one or two dates that a value may be."""
        if not (dates := readings(value)):
            wanted = "no date" if self.needs_months else "no number and no date"
            raise UsageError(
                f"which is {wanted} such as 1900-12-31; correct it, or give {self.flag} the "
                "column's name alone"
            )
        if not (self.day_order and could_be_swapped(value)):
            return list(dict.fromkeys(dates.values()))
        if self.day_order not in dates:
            first = "day" if self.day_order == DAY_FIRST else "month"
            raise UsageError(f"but the column's dates have the {first} first; write all alike")
        return [dates[self.day_order]]


@dataclass(frozen=True)
class By:
    """One column or several. A group has one value of each, as in "Whig, 1850–1899"."""

    divisions: tuple[Division, ...]
    text: str

    @classmethod
    def parse(cls, texts: str | Sequence[str], flag: str = "--by") -> "By":
        listed = [str(each) for each in texts] if isinstance(texts, list | tuple) else [str(texts)]
        by = cls(tuple(Division.parse(text, flag) for text in listed), ", ".join(listed))
        if not listed or len(set(map(label_key, by.columns))) < len(listed):
            raise UsageError(f"{flag} needs one column or several different ones, not {listed}")
        return by

    def __str__(self) -> str:
        return self.text

    @property
    def columns(self) -> list[str]:
        return [division.column for division in self.divisions]

    @property
    def expected(self) -> list[str]:
        """The groups that the user asked for, in order; none if the values decide."""
        crossed = itertools.product(*(division.expected for division in self.divisions))
        return [", ".join(names) for names in crossed]

    def group_of(self, values: str | Mapping[str, str], place: str) -> str | None:
        """The name of a record's group, or None if a value is not among the chosen ones."""
        row = dict.fromkeys(self.columns, values) if isinstance(values, str) else values
        names = [division.group_of(row[division.column], place) for division in self.divisions]
        return None if None in names else ", ".join(filter(None, names))

    def position(self, values: Mapping[str, str]) -> tuple[float, str] | None:
        """A number to sort by, and the value as it is written, of the first scaled column."""
        for division in self.divisions:
            if division.is_scaled:
                value = values[division.column]
                return division.position(value), _without_float_zero(value)
        return None

    def is_ordered(self, names: Iterable[str]) -> bool:
        """Whether the groups form one series: it was given, or their names hold numbers."""
        if len(self.divisions) > 1:
            return False
        return bool(self.expected) or all(re.search(r"\d", name) for name in names)


def _cut(text: str, flag: str) -> tuple[float, str]:
    """A cut's place on the scale, and its name."""
    if re.fullmatch(_NUMBER, text):
        return float(text), f"{float(text):.15g}"
    if not (date := readings(text).get(DAY_FIRST)):
        raise UsageError(f"{flag}: there is no date {text}; write a cut as in date:2020-03-11")
    return _on_scale(date), str(date)


def natural_order(name: str) -> list[float | str]:
    """A sort key by which 9 comes before 10. Only a name's first number may be negative."""
    pieces = re.split(rf"(^{_NUMBER}|\d+)", label_key(name))
    return [float(piece) if index % 2 else piece for index, piece in enumerate(pieces)]
