"""The one reader of delimited text, as spreadsheets and scripts write it."""

import contextlib
import csv
import itertools
import re
import statistics
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from gramfold._corpus.columns import find_column, is_prose
from gramfold._corpus.reading import MAX_RECORD_CHARACTERS, Origin
from gramfold._errors import UsageError

Row = tuple[int, list[str]]  # the line that a row starts on, and its cells
_NUMBER = re.compile(r"\s*[-+−]?[\d.,]*\d\.?([eE][-+]?\d+)?\s*")
_DELIMITERS = "\t|;,"
_TITLE_ROWS = 20


class BareNA(str):
    """NA without quotes, which is how R writes a missing value."""


class Layout(NamedTuple):
    delimiter: str
    quoted: bool
    first_line: int  # of the data
    names: list[str]  # "1", "2" and so on without a header
    is_named: bool  # the header has the column that is sought
    is_even: bool  # there are rows, and nearly all are as wide as the header


def _sniff(head: list[str], usual: str, columns: int = 2) -> str:
    """The delimiter that gives that many columns. The sniffer sees no text to be misled by."""
    edge = f"[^\n{_DELIMITERS}]"
    text = re.sub(f'(?<!{edge}) *"(?:[^"]|"")*+"(?!{edge})', "x", "\n".join(head))
    lines = [re.sub(f"[^{_DELIMITERS}]", "", line)[:999] + "x" for line in text.split("\n") if line]
    sniffer = csv.Sniffer()
    sniffer.preferred = list(_DELIMITERS)
    for part in (lines, lines[len(lines) // 2 :]):  # the second leaves out any title
        enough = [
            d for d in _DELIMITERS if 2 * sum(x.count(d) >= columns - 1 for x in part) > len(part)
        ]
        with contextlib.suppress(csv.Error):
            return sniffer.sniff("\n".join(part), "".join(enough)).delimiter
    return usual


def _is_quoted(text: str, delimiter: str) -> bool:
    """Many files with tabs quote nothing; there a quotation mark is only part of the text."""
    cell = rf'(?<![^\n{delimiter}])"(?:[^"]|"")*+"(?![^\n{delimiter}])'
    return delimiter in ",;" or '"' not in re.sub(cell, "", text)


def _parse(lines: Iterable[str], delimiter: str) -> list[str]:
    """The first row, which goes on over further lines while a quotation is open."""

    def bounded(room: int = MAX_RECORD_CHARACTERS) -> Iterator[str]:
        for line in lines:
            if (room := room - len(line) - 1) < -1:
                return
            yield line + "\n"

    csv.field_size_limit(max(csv.field_size_limit(), MAX_RECORD_CHARACTERS))
    dialect: Any = {"delimiter": delimiter, "skipinitialspace": delimiter != "\t"}
    return next(csv.reader(bounded(), strict=True, **dialect), [])


def split_rows(lines: Iterable[str], layout: Layout, origin: Origin) -> Iterator[Row]:
    delimiter, width = layout.delimiter, len(layout.names)
    numbered = enumerate(itertools.pairwise(itertools.chain(lines, [""])), 1)
    for number, (line, following) in numbered:
        cells = line.split(delimiter)
        if layout.quoted and '"' in line:
            # Two full lines are two rows, even if a stray quotation mark seems to join them.
            is_full = len(cells) == width == following.count(delimiter) + 1 > 1
            is_wrapped = following.startswith(delimiter) or '""' in line + following
            stands_alone = is_full and delimiter not in ",;" and not is_wrapped
            further = () if stands_alone else (more for _, (more, _) in numbered)
            try:
                cells = _parse(itertools.chain([line], further), delimiter)
            except csv.Error as error:
                if not stands_alone:
                    remedy = f"close its quotes, and keep it under {MAX_RECORD_CHARACTERS:,}"
                    problem = f"not a well-formed row ({error}); {remedy} characters"
                    raise origin.fault(number, problem) from None
                origin.note("stray quote")
        if "NA" in cells and '"NA"' not in line:
            cells = [BareNA(cell) if cell == "NA" else cell for cell in cells]
        if line:
            yield number, cells


def _layout(head: list[str], delimiter: str, wanted: str) -> Layout:
    text = "\n".join(head)
    quoted = _is_quoted(text + '"' * (text.count('"') % 2), delimiter)  # it may end inside a cell
    usual = statistics.mode(line.count(delimiter) + 1 for line in head or [""])
    rows: list[Row] = []
    with contextlib.suppress(UsageError):  # reported when the rows are read
        trial = Layout(delimiter, quoted, 1, [""] * usual, False, False)
        rows.extend(row for row in split_rows(head, trial, Origin("")) if _filled(row[1]))
    rows = rows or [(1, [""])]
    width = max(statistics.multimode(len(cells) for _, cells in rows[len(rows) // 2 :]))
    top = [cells for _, cells in rows[:_TITLE_ROWS]]
    # A title is one cell, at times padded with empty ones.
    full = [at for at, row in enumerate(top) if len(row) >= width and _filled(row) >= min(width, 2)]
    named = [at for at, row in enumerate(top) if find_column(wanted, row) is not None]
    named = [at for at in named if len(top[at]) > 1 or not full or at <= full[0] or width == 1]
    if wanted.isdigit():  # a column's number, which a row of data may hold as well
        named = [at for at in named if at in full[:1] and not any(is_prose([c]) for c in top[at])]
    at = (named or full or [0])[0]
    (line, header), body = rows[at], [cells for _, cells in rows[at + 1 :]]
    is_even = sum(len(cells) == len(header) for cells in body) > 0.9 * len(body)
    has_header = bool(named) or not _is_data(header, body)
    names = [(has_header and cell.strip()) or str(place) for place, cell in enumerate(header, 1)]
    return Layout(delimiter, quoted, line + has_header, names, bool(named), is_even)


def _filled(cells: list[str]) -> int:
    return sum(bool(cell.strip()) for cell in cells)


def _is_data(first: list[str], rest: list[list[str]]) -> bool:
    """Whether the first row is no header: it holds prose, a number, or a value that recurs."""
    return any(
        is_prose([cell])
        or _NUMBER.fullmatch(cell)
        or (cell.strip() and any(row[place : place + 1] == [cell] for row in rest))
        for place, cell in enumerate(first)
    )


def find_layout(head: list[str], wanted: str, usual: str) -> Layout:
    """The delimiter and header that explain the first lines best."""
    # With tabs, a single column may hold commas and semicolons without quotes.
    candidates = dict.fromkeys([_sniff(head, usual), usual, "\t"])
    return max(
        (_layout(head, delimiter, wanted) for delimiter in candidates),
        key=lambda each: (each.is_named, each.is_even and (len(each.names) > 1 or each.is_named)),
    )


def read_rows(lines: Iterable[str], layout: Layout, origin: Origin) -> Iterator[Row]:
    """The rows of data, each as wide as the header."""
    width = len(layout.names)
    for line, cells in split_rows(lines, layout, origin):
        if line < layout.first_line:
            continue
        if len(cells) != width and _filled(cells[width:] or cells):
            remedy = f"put quotes around text that holds {layout.delimiter!r} or a line end"
            problem = f"{len(cells)} cells where the table has {width} columns"
            raise origin.fault(line, f"{problem}; {remedy}")
        yield line, (cells + [""] * width)[:width]


def split_lines(lines: list[str], columns: int) -> list[Row]:
    """The cells of a file that has one row on each line, and may separate them by spaces."""
    filled = [line for line in lines if line.strip() and not line.startswith("#")]
    usual = (
        "\t" if 2 * sum(line.count("\t") >= columns - 1 for line in filled) > len(filled) else " "
    )
    delimiter, rows = _sniff(filled[:500], usual, columns), []
    quoted = all(_is_quoted(line, delimiter) for line in filled if '"' in line)
    for number, line in enumerate(lines, 1):
        between = delimiter if delimiter in line else " "
        line = " ".join(line.split()) if between == " " else line
        cells = line.split(between)
        with contextlib.suppress(csv.Error):
            cells = _parse([line], between) if quoted and '"' in line else cells
        while cells and not cells[-1].strip():
            cells.pop()
        rows.append((number, [cell.strip() for cell in cells]))
    return rows
