"""The one reader of delimited text, as spreadsheets and scripts write it."""

import contextlib
import csv
import itertools
import re
import statistics
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from gramfold._corpus.headers import Header, Row, filled_cells, find_header
from gramfold._corpus.reading import AS_PLAIN_TEXT, MAX_RECORD_CHARACTERS, Origin
from gramfold._errors import UsageError

_DELIMITERS = "\t|;,"


class BareNA(str):
    """NA without quotes, which is how R writes a missing value."""


class Layout(NamedTuple):
    delimiter: str
    quoted: bool
    header: Header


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


def _stray_quotes(text: str, delimiters: str) -> int:
    """How many quotation marks are no part of a quoted cell."""
    cell = rf'(?<![^\n{delimiters}])"(?:[^"]|"")*+"(?![^\n{delimiters}])'
    return re.sub(cell, "", text).count('"')


def _is_quoted(text: str, delimiter: str) -> bool:
    """Many files with tabs quote nothing; there a quotation mark is only part of the text."""
    return delimiter in ",;" or not _stray_quotes(text, delimiter)


def has_backslashed_quotes(head: list[str]) -> bool:
    """Whether a quotation mark in a cell has a backslash before it, as Spark and R write it."""
    if '\\"' not in (text := "\n".join(head)):
        return False
    return _stray_quotes(doubling_quotes(text), _DELIMITERS) <= 1 < _stray_quotes(text, _DELIMITERS)


def doubling_quotes(text: str) -> str:
    return re.sub(r"\\.", lambda escape: escape[0].replace('\\"', '""'), text)


def _parse(lines: Iterable[str], delimiter: str) -> list[str]:
    """The first row, which goes on over further lines while a quotation is open."""
    spaces = delimiter != "\t"
    return next(csv.reader(lines, delimiter=delimiter, skipinitialspace=spaces, strict=True), [])


def _within_limit(lines: Iterable[str], room: int = MAX_RECORD_CHARACTERS + 1) -> Iterator[str]:
    for line in lines:
        if (room := room - len(line)) < 0:
            return
        yield line


def _split_rows(
    lines: Iterable[str], delimiter: str, quoted: bool, width: int, origin: Origin
) -> Iterator[Row]:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_RECORD_CHARACTERS))
    numbered = ((number, line) for number, line in enumerate(lines, 1) if line)
    pairs = itertools.pairwise(itertools.chain(numbered, [(0, "")]))
    for pair in pairs:
        (number, line), (_, following) = pair
        cells = line.split(delimiter)
        if quoted and '"' in line:
            # Two full lines are two rows, even if a stray quotation mark seems to join them.
            is_full = len(cells) == width == (following or line).count(delimiter) + 1 > 1
            is_wrapped = following.startswith(delimiter) and following.strip()
            stands_alone = is_full and delimiter not in ",;" and not is_wrapped
            stands_alone = stands_alone and '""' not in line + following
            ahead = [pair] if stands_alone else itertools.chain([pair], pairs)
            ended = (text + "\n" * (after - at) for (at, text), (after, _) in ahead)
            try:
                cells = _parse(_within_limit(ended), delimiter)
            except csv.Error as error:
                if not stands_alone:
                    remedy = f"close its quotes, and keep it under {MAX_RECORD_CHARACTERS:,}"
                    problem = f"not a well-formed row ({error}); {remedy} characters"
                    raise origin.fault(number, problem) from None
                origin.note("stray quote")
        if "NA" in cells and '"NA"' not in line:
            cells = [BareNA(cell) if cell == "NA" else cell for cell in cells]
        yield number, cells


def _layout(head: list[str], delimiter: str, wanted: str) -> Layout:
    text = "\n".join(head)
    ends_in_cell = text.count('"') % 2 and delimiter not in text.rpartition('"')[2]
    quoted = _is_quoted(text + '"' * ends_in_cell, delimiter)
    widths = [line.count(delimiter) + 1 for line in head if delimiter in line and '"' not in line]
    split = _split_rows(head, delimiter, quoted, statistics.mode(widths or [0]), Origin(""))
    rows: list[Row] = []
    with contextlib.suppress(UsageError):  # reported when the rows are read
        rows.extend(row for row in split if filled_cells(row[1]))
    return Layout(delimiter, quoted, find_header(rows or [(1, [""])], wanted, delimiter))


def find_layout(head: list[str], wanted: str, usual: str) -> Layout:
    """The delimiter and header that explain the first lines best."""
    text, sniffed = "\n".join(head), _sniff(head, usual)
    # Commas before spaces are punctuation, unless they make even columns. Tabs give one column.
    is_punctuation = 2 * text.count(f"{sniffed} ") > text.count(sniffed)
    candidates = dict.fromkeys(["\t" if is_punctuation else sniffed, sniffed, usual, *_DELIMITERS])

    def merit(layout: Layout) -> tuple[bool, ...]:
        header = layout.header
        is_table = header.is_even and (len(header.names) > 1 or header.is_named)
        return header.is_named, is_table, is_table and not header.doubt

    may_be_named, layouts = wanted.lower() in text.lower(), []
    for delimiter in (each for each in candidates if each in text or each == "\t"):
        layouts.append(_layout(head, delimiter, wanted))
        if merit(layouts[-1]) == (may_be_named, True, True):  # no other can do better
            break
    return max(layouts, key=merit)


def has_columns(lines: list[str]) -> bool:
    """Whether lines have even columns, with a delimiter that is more than punctuation."""
    for delimiter in _DELIMITERS:
        unspaced = sum(delimiter in line.rstrip().replace(f"{delimiter} ", "") for line in lines)
        if unspaced > max(1, 0.3 * len(lines)):
            header = _layout(lines, delimiter, "text").header
            if header.is_even and len(header.names) > 1:
                return True
    return False


def read_rows(lines: Iterable[str], layout: Layout, origin: Origin) -> Iterator[Row]:
    """The rows of data, each as wide as the header."""
    delimiter, quoted, header = layout
    width = len(header.names)
    has_headings = width > 1 and not all(map(str.isdigit, header.names))
    for line, cells in _split_rows(lines, delimiter, quoted, width, origin):
        is_header_again = has_headings and cells == header.names  # in files joined by cat
        if line < header.first_line or is_header_again:
            continue
        if len(cells) != width and filled_cells(cells[width:] or cells):
            remedy = f"put quotes around text that holds {delimiter!r} or a line end"
            problem = f"{len(cells)} cells where the table has {width} columns"
            raise origin.fault(line, f"{problem}; {remedy} (if it is no table, {AS_PLAIN_TEXT})")
        yield line, (cells + [""] * width)[:width]


def split_lines(lines: list[str], columns: int) -> list[Row]:
    """The cells of a file that has one row on each line, and may separate them by spaces."""
    filled = [line for line in lines if line.strip() and not line.startswith("#")]
    has_tabs = 2 * sum(line.count("\t") >= columns - 1 for line in filled) > len(filled)
    delimiter, rows = _sniff(filled[:500], "\t" if has_tabs else " ", columns), []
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
