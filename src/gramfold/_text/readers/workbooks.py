"""The sheets of an Excel workbook, as rows of text."""

import datetime
import warnings
from collections.abc import Iterator
from typing import IO, Any

from gramfold._text.readers.headers import Row
from gramfold._text.readers.options import (
    MISSING_WORDS,
    NotTextError,
    Unquoted,
    cell_text,
)

# openpyxl names no faults of its own: damage shows as whatever its parsers then raise.
_DAMAGE = (LookupError, SyntaxError, TypeError, ValueError, AttributeError, OSError)
_LAST_ROW = 2**20


def open_sheets(stream: IO[bytes], name: str) -> dict[str, Iterator[Row]]:
    """The rows that are not empty, of each visible sheet that has some."""
    import openpyxl

    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="openpyxl")  # of styles that it leaves out
            book = openpyxl.load_workbook(stream, read_only=True, data_only=True, keep_links=False)
    except _DAMAGE as error:
        raise _damaged(name, error) from None
    visible = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
    return {sheet.title: _rows(sheet, name) for sheet in visible if any(_rows(sheet, name))}


def _damaged(name: str, error: Exception) -> NotTextError:
    return NotTextError(f"{name} is a damaged workbook ({error}); save it again in Excel")


def _rows(sheet: Any, name: str) -> Iterator[Row]:
    sheet.reset_dimensions()  # some programs state too small a size
    try:
        for number, values in enumerate(sheet.iter_rows(values_only=True), 1):
            if number > _LAST_ROW:
                raise ValueError("it has more rows than Excel allows")
            cells = list(map(_as_text, values))
            while cells and not cells[-1].strip():
                cells.pop()
            if cells:
                yield number, cells
    except _DAMAGE as error:
        raise _damaged(name, error) from None


def _as_text(value: Any) -> str:
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        value = value.date()  # Excel has no type for a day
    if not isinstance(value, str):
        return cell_text(value)
    return Unquoted(value) if value in MISSING_WORDS else value.replace("_x000D_", "\r")
