"""`by` and `within`: from the values of a column to groups, and the order of those groups.

A date must have one of the forms that are listed here. What can be read in two ways is not guessed.
"""

import bisect
import datetime
import functools
import itertools
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

from gramfold._base.errors import UsageError
from gramfold._base.table import quoted

DAY_FIRST, MONTH_FIRST = "dmy", "mdy"
_MONTHS = (
    *("january", "february", "march", "april", "may", "june", "july", "august"),
    *("september", "october", "november", "december"),
)
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? )?"
_TIME = r"\d\d?:\d\d(?::\d\d(?:[.,]\d+)?)?(?: ?[ap]\.?m\.?)?(?: ?[a-z]{1,5})?(?: ?[+-][\d:]{2,5})?"
_YEAR, _MONTH, _NAME = r"(?P<year>\d{4})", r"(?P<month>\d\d?)", r"(?P<month>[a-z]{3,9})\.?"
_DAY = r"(?P<day>\d\d?)(?:st|nd|rd|th|\.)?"
_DAYS = r"\d\d? ?[-–] ?\d\d?"  # a span of days gives only the month
_SWAPPABLE = r"(?P<day>\d\d?)(?P<sign>[-/.]) ?(?P<month>\d\d?)(?P=sign) ?(?P<year>\d{4})"
_DATES = [
    re.compile(rf"{_WEEKDAY}{form}(?:(?:t|,? (?:at )?){_TIME})?")
    for form in (
        _SWAPPABLE,  # 14/03/1990, 3/14/1990, 14.03.1990
        rf"{_YEAR} ?[-/.年] ?{_MONTH}(?: ?[-/.月] ?{_DAY})?[月日]?",  # 1990-03-14, 1990/3
        r"(?P<year>[12]\d{3})(?P<month>\d\d)(?P<day>\d\d)",  # 19900314
        rf"{_MONTH}[-/]{_YEAR}",  # 3/1990
        rf"(?:(?:{_DAY}|{_DAYS})(?: of)?[ /-])?{_NAME},?[ /-]{_YEAR}",  # 14 March 1990, Mar-1990
        rf"{_NAME} (?:{_DAY}|{_DAYS})(?: {_TIME})?,? {_YEAR}",  # Mar 14, 1990; Mar 14 09:05 1990
        rf"{_YEAR},?[ /-]{_NAME}(?:[ /-]{_DAY})?",  # 1990 March 14
    )
]
# Excel's numbers for the days from 1954 to 2064, and Unix times in seconds or milliseconds.
_CODED_DATE = re.compile(r"(?:([2-5]\d{4})|(\d{9,10})(?:\d{3})?)(?:\.\d+)?")
_PLAIN_YEAR = re.compile(r"-?\d{1,4}(?:\.\d+)?")
_TELLING_VALUES = 10_000  # of a column: they say whether it holds dates

_NUMBER = r"-?\d+(?:\.\d+)?"
_CUT = rf"\d{{4}}-\d\d?(?:-\d\d?)?|{_NUMBER}"
_CUTS = re.compile(rf"(.+):\s*((?:{_CUT})(?:\s*,\s*(?:{_CUT}))*)")
_MISSPELT_CUT = re.compile(r".+:\s*\d+[-/.]\d+[-/.]\d+.*")
_WIDTH = re.compile(r"(?i)(.+)/\s*(\d+|year|month)")
_ORDER = re.compile(rf"(?i)(.+)@({DAY_FIRST}|{MONTH_FIRST})")
_YEAR_AND_MORE = re.compile(r"(\d{4})[-/]\d\d?(?:[-/]\d\d?(?:[T ].*)?)?")  # also 1990/91
_YEAR_CUTS = re.compile(r"[12]\d{3}(\s*,\s*[12]\d{3})*")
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
    text = " ".join(_without_float_zero(text).lower().split())
    if coded := _CODED_DATE.fullmatch(text):
        days = int(coded[1] or 0) or int(coded[2]) // 86400 + 25569  # 1970 began on Excel's 25569th
        day = datetime.date(1899, 12, 30) + datetime.timedelta(days)
        return dict.fromkeys((DAY_FIRST, MONTH_FIRST), Date(day.year, day.month, day.day))
    if not (found := next(filter(None, (form.fullmatch(text) for form in _DATES)), None)):
        return {}
    parts = found.groupdict()
    date = Date(int(parts["year"]), _month(parts["month"]), int(parts.get("day") or 0))
    dates = dict.fromkeys((DAY_FIRST, MONTH_FIRST), date)
    if "sign" in parts:
        dates[MONTH_FIRST] = Date(date.year, date.day, date.month)
        if parts["sign"] == "." and _exists(date):  # as everywhere that dots are usual
            del dates[MONTH_FIRST]
    return {order: each for order, each in dates.items() if _exists(each)}


def _month(text: str) -> int:
    """From a number, or an English name or its start. It is 0 for any other word."""
    named = (number for number, name in enumerate(_MONTHS, 1) if name.startswith(text))
    return int(text) if text.isdigit() else next(named, 0)


def _could_be_swapped(text: str) -> bool:
    return bool(_DATES[0].fullmatch(" ".join(text.lower().split())))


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
    option: str  # for messages
    cuts: tuple[float, ...] = ()  # year:1900,1950 or date:2020-03-11
    width: int = 0  # year/10
    by_month: bool = False  # date/month
    expected: tuple[str, ...] = ()  # the groups of the cuts, or those of party=Whig,Democratic
    needs_months: bool = False
    day_order: str = ""  # of dates such as 03/04/2020, once it is known
    holds_dates: bool = False  # so that 43535 is a day, and not a number
    may_want_years: bool = False  # by the look of its cuts or its width

    @classmethod
    def parse(cls, text: str, option: str) -> "Division":
        given = f"`{option}` {quoted(text := text.strip())}"
        if found := _ORDER.fullmatch(text):
            division = cls.parse(found[1], option)
            if not division.is_scaled:
                raise UsageError(f"{given}: @{found[2]} needs a cut or a width, as in date/month")
            return replace(division, day_order=found[2].lower(), holds_dates=True)
        if found := _CUTS.fullmatch(text):
            cuts = dict(sorted(_cut(each.strip(), given) for each in found[2].split(",")))
            names, has_dates = [*cuts.values()], any("-" in name[1:] for name in cuts.values())
            between = [f"{low} to before {high}" for low, high in itertools.pairwise(names)]
            return cls(
                found[1].strip(),
                option,
                cuts=tuple(cuts),
                expected=(f"before {names[0]}", *between, f"from {names[-1]}"),
                needs_months=has_dates,
                holds_dates=has_dates,
                may_want_years=bool(_YEAR_CUTS.fullmatch(found[2])),
            )
        if "=" not in text and _MISSPELT_CUT.fullmatch(text):
            raise UsageError(f"{given}: write a cut with the year first, as in date:2020-03-11")
        if found := _WIDTH.fullmatch(text):
            column, unit = found[1].strip(), found[2].lower()
            if unit == "year":
                return cls(column, option, width=1, holds_dates=True)
            if unit == "month":
                return cls(column, option, by_month=True, needs_months=True, holds_dates=True)
            if not int(unit):
                raise UsageError(f"{given} makes groups of no width; for decades, write year/10")
            return cls(column, option, width=int(unit), may_want_years=int(unit) <= 100)
        column, sign, values = text.partition("=")
        chosen = {label_key(value): value.strip() for value in values.split(",") if value.strip()}
        if sign and len(chosen) < 2:
            raise UsageError(f"{given} needs two values or more, as in party=Whig,Democratic")
        return cls(column.strip(), option, expected=tuple(chosen.values()))

    def settled(self, values: Iterator[str]) -> "Division":
        """Learn from the column as a whole what one value may not tell: how it writes dates."""
        if not self.is_scaled:
            return self
        first = list(itertools.islice(values, _TELLING_VALUES))
        order = self.day_order
        if self.needs_months and not order and any(map(_could_be_swapped, first)):
            orders = (list(readings(value)) for value in itertools.chain(first, values))
            order = next((possible[0] for possible in orders if len(possible) == 1), "")
        return replace(self, day_order=order, holds_dates=self._are_dates(first))

    def _are_dates(self, values: list[str]) -> bool:
        if self.holds_dates or not all(re.fullmatch(_NUMBER, value) for value in values):
            return self.holds_dates or any(
                readings(value) for value in values if not re.fullmatch(_NUMBER, value)
            )
        coded = [value for value in values if not _PLAIN_YEAR.fullmatch(value)]
        if not (self.may_want_years and coded and all(map(readings, coded))):
            return False
        # Read as numbers, they would all lie beyond the cuts; and 19900314 is no count.
        if len(coded) == len(values) and (self.cuts or not any(map(_CODED_DATE.fullmatch, coded))):
            return True
        if not all(1000 <= float(value) < 3000 for value in {*values} - {*coded}):
            return False
        raise UsageError(
            f"{self.column} has values such as {quoted(coded[0])}, which may be numbers, or dates "
            f"as Excel or Unix counts them. For dates, give `{self.option}` a form such as "
            "date/year or date:2000-01-01; for numbers, cuts such as price:2000.0"
        )

    @property
    def is_scaled(self) -> bool:
        """Whether the values are read as numbers or dates."""
        return bool(self.cuts or self.width or self.by_month)

    def group_of(self, value: str, place: str) -> str | None:
        """The name of a value's group, or None if the value is not among the chosen ones."""
        if self.expected and not self.cuts:
            return next((x for x in self.expected if label_key(x) == label_key(value)), None)
        if not self.is_scaled:
            return value[:4] if re.fullmatch(r"\d{4}\.0", value) else value  # a year
        try:
            return self._period_of(value)
        except UsageError as error:
            raise UsageError(f"{place}: {self.column} is {quoted(value)}, {error}") from None

    def position(self, value: str) -> tuple[float, str]:
        """Of a scaled value: a number to sort by, and the value as it is written."""
        number = _on_scale(self._date(value)) if self.needs_months else self._number(value)
        return number, _without_float_zero(value)

    def _period_of(self, value: str) -> str:
        if self.by_month:
            if not (date := self._date(value)).month:
                raise UsageError("which names no month; give whole dates, or group by /year")
            return str(date._replace(day=0))
        if self.needs_months:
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
        if re.fullmatch(_PLAIN_YEAR if self.holds_dates else _NUMBER, value):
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
                f"@{DAY_FIRST} to `{self.option}` if the day comes first, or @{MONTH_FIRST} if the "
                f"month does, as in date/month@{DAY_FIRST}"
            )
        return date

    def _dates(self, value: str) -> list[Date]:
        """The one or two dates that a value may be."""
        if not (dates := readings(value)):
            wanted = "no date" if self.holds_dates else "no number and no date"
            raise UsageError(
                f"which is {wanted} such as 1900-12-31; correct it, or give `{self.option}` the "
                "column's name alone"
            )
        if not (self.day_order and _could_be_swapped(value)):
            return list(dict.fromkeys(dates.values()))
        if self.day_order not in dates:
            first = "day" if self.day_order == DAY_FIRST else "month"
            raise UsageError(f"but the column's dates have the {first} first; write all alike")
        return [dates[self.day_order]]


@dataclass(frozen=True)
class By:
    """One column or several. A group has one value of each, as in "Whig, 1850–1899"."""

    divisions: tuple[Division, ...]
    texts: list[str]

    @classmethod
    def parse(cls, texts: list[str], option: str) -> "By | None":
        by = cls(tuple(Division.parse(text, option) for text in texts), texts)
        if len(set(map(label_key, by.columns))) < len(texts):
            raise UsageError(f"`{option}` needs one column or several different ones, not {texts}")
        return by if texts else None

    def settled(self, values_of: Callable[[str], Iterator[str]]) -> "By":
        divisions = (each.settled(values_of(each.column)) for each in self.divisions)
        return By(tuple(divisions), self.texts)

    @property
    def columns(self) -> list[str]:
        return [division.column for division in self.divisions]

    @property
    def expected(self) -> list[str]:
        """The groups that the user asked for, in order; none if the values decide."""
        crossed = itertools.product(*(division.expected for division in self.divisions))
        return [", ".join(names) for names in crossed]

    def group_of(self, row: Mapping[str, str], place: str) -> str | None:
        """The name of a record's group, or None if a value is not among the chosen ones."""
        names = [division.group_of(row[division.column], place) for division in self.divisions]
        return None if None in names else ", ".join(filter(None, names))

    def position(self, values: Mapping[str, str]) -> tuple[float, str] | None:
        """That of the first scaled column."""
        scaled = (each.position(values[each.column]) for each in self.divisions if each.is_scaled)
        return next(scaled, None)


def is_series(by: By | None, names: Iterable[str]) -> bool:
    """Whether the groups follow each other, as periods do: their names hold numbers."""
    return (by is None or len(by.divisions) == 1) and all(re.search(r"\d", name) for name in names)


def _cut(text: str, given: str) -> tuple[float, str]:
    """A cut's place on the scale, and its name."""
    if re.fullmatch(_NUMBER, text):
        return float(text), f"{float(text):.15g}"
    if not (date := readings(text).get(DAY_FIRST)):
        raise UsageError(f"{given}: there is no date {text}; write a cut as in date:2020-03-11")
    return _on_scale(date), str(date)


def natural_order(name: str) -> list[float | str]:
    """A sort key by which 9 comes before 10. Only a name's first number may be negative."""
    pieces = re.split(rf"(^{_NUMBER}|\d+)", label_key(name))
    return [float(piece) if index % 2 else piece for index, piece in enumerate(pieces)]
