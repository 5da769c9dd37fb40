"""CSV and TSV as spreadsheets and scripts write them."""

import csv
import itertools
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from gramfold._corpus.columns import find_column, is_prose
from gramfold._corpus.reading import MAX_RECORD_CHARACTERS
from gramfold._errors import UsageError

DELIMITERS = (",", ";", "\t", "|")
_TITLE_ROWS = 20
_NUMBER = re.compile(r"\s*[-+]?[\d.,]*\d\s*")


@dataclass(frozen=True)
class Layout:
    delimiter: str
    quoted: bool
    header_lines: int  # lines before the first row of data
    names: list[str]
    sample: list[list[str]]
    is_named: bool  # the header has the column that is sought
    consistency: float  # the share of sample rows that are as wide as the header


def _rows(lines: Iterable[str], delimiter: str, quoted: bool) -> "Iterator[tuple[int, list[str]]]":
    """Each row with the number of its last line."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_RECORD_CHARACTERS))
    reader = csv.reader(
        (line + "\n" for line in lines),
        delimiter=delimiter,
        quoting=csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE,
        skipinitialspace=delimiter != "\t",
        strict=True,
    )
    return ((reader.line_num, row) for row in reader)


def _is_blank(row: list[str]) -> bool:
    return not any(cell.strip() for cell in row)


def _uses_quotes(head: list[str], delimiter: str) -> bool:
    """Many TSV files quote nothing; there a quotation mark is only part of the text."""
    if delimiter not in "\t|":
        return True
    cell = rf'(?:"(?:[^"]|"")*+"|[^"\n{delimiter}]*+)'
    row = rf"{cell}(?:[{delimiter}]{cell})*+\n"
    rest = re.sub(rf"\A(?:{row})*+", "", "\n".join(head) + "\n")
    # The head may stop inside a quoted cell, but that does not swallow many rows.
    is_cut = re.fullmatch(rf'(?:{cell}[{delimiter}])*+"(?:[^"{delimiter}]|"")*+', rest)
    return not rest or (is_cut is not None and rest.count("\n") > 1)


def _layout(head: list[str], delimiter: str, field: str | None) -> Layout | None:
    quoted, rows = _uses_quotes(head, delimiter), []
    try:
        for row in _rows(head, delimiter, quoted):
            if not _is_blank(row[1]):
                rows.append(row)
    except csv.Error:
        pass  # reported with its line when the rows are read
    if not rows:
        return None
    wanted = field or "text"
    widths = Counter(len(row) for _, row in rows[len(rows) // 2 :])
    width = max(widths, key=lambda each: (widths[each], each))
    top = [row for _, row in rows[:_TITLE_ROWS]]
    # A title is one cell, at times padded with empty ones.
    full = [
        index
        for index, row in enumerate(top)
        if len(row) >= width and (sum(bool(cell.strip()) for cell in row) > 1 or width == 1)
    ]
    named = [index for index, row in enumerate(top) if find_column(wanted, row) is not None]
    named = [i for i in named if len(top[i]) > 1 or not full or i <= full[0] or width == 1]
    at = (named or full or [0])[0]
    line, header = rows[at]
    sample = [row for _, row in rows[at + 1 :]]
    names = [cell.strip() or f"{place + 1}" for place, cell in enumerate(header)]
    if not named and _is_data(header, sample):
        line, sample = rows[at - 1][0] if at else 0, [header, *sample]
        names = [str(place + 1) for place in range(len(header))]
    consistency = sum(len(row) == len(header) for row in sample) / len(sample) if sample else 1
    return Layout(delimiter, quoted, line, names, sample, bool(named), consistency)


def _is_data(first: list[str], rest: list[list[str]]) -> bool:
    """Whether the first row is no header: it holds prose, a number, or a value that recurs."""
    return any(
        is_prose([cell])
        or _NUMBER.fullmatch(cell)
        or (cell.strip() and any(row[place : place + 1] == [cell] for row in rest))
        for place, cell in enumerate(first)
    )


def find_layout(head: list[str], field: str | None, usual: str) -> Layout | None:
    """The delimiter and header that explain the first lines best."""
    candidates = [_layout(head, each, field) for each in dict.fromkeys((usual, *DELIMITERS))]
    return max(
        (layout for layout in candidates if layout),
        key=lambda each: (each.is_named, len(each.names) > 1 and each.consistency > 0.9),
        default=None,
    )


def read_rows(lines: Iterator[str], layout: Layout, name: str) -> Iterator[tuple[int, list[str]]]:
    """The rows of data, each as wide as the header, with the line that each starts on."""
    width, first = len(layout.names), layout.header_lines + 1
    body = itertools.islice(lines, layout.header_lines, None)
    try:
        for last, row in _rows(body, layout.delimiter, layout.quoted):
            if len(row) != width and not _is_blank(row[width:] if len(row) > width else row):
                raise UsageError(
                    f"{name}, line {first}: {len(row)} cells where the table has {width} columns; "
                    f"put quotes around text that holds {layout.delimiter!r} or a line end"
                )
            if row:
                yield first, (row + [""] * width)[:width]
            first = layout.header_lines + last + 1
    except csv.Error as error:
        raise UsageError(
            f"{name}, line {first}: not a well-formed row ({error}); close its quotes, "
            f"and keep each cell under {MAX_RECORD_CHARACTERS:,} characters"
        ) from None
