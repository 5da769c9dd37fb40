"""Dates as people write them. What could be read in two ways is never guessed."""

import contextlib
import datetime
import functools
import re
from typing import NamedTuple

from dateutil import parser

DAY_FIRST, MONTH_FIRST = "dmy", "mdy"
_YEAR = re.compile(r"(?<![\d:.+])\d{4}(?![\d:])|(?<=\d\.)\d{4}(?![\d:])")
_YEAR_FIRST = re.compile(r"(\d{4})\s*[-/.年]\s*(\d\d?)(?:\s*[-/.月]\s*(\d\d?))?[月日]?(?:[T ,].*)?")
_YEAR_LAST = re.compile(r"(\d\d?)([-/.]) ?(\d\d?)\2 ?(\d{4})(?:[T ,].*)?")
_MONTH_AND_YEAR = re.compile(r"(\d\d?)[-/](\d{4})")
_COMPACT = re.compile(r"([12]\d{3})(\d\d)(\d\d)")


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
