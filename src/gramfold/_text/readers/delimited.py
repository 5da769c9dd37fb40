"""Delimited text as spreadsheets and scripts write it, and files with a tagged token on each line.

The csv module parses. This one finds the dialect, and mends the lines that no dialect describes.
"""

import contextlib
import csv
import itertools
import re
import statistics
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from gramfold._base.errors import UsageError, warn
from gramfold._text.readers import options
from gramfold._text.readers.headers import Header, Row, filled_cells, find_header
from gramfold._text.readers.options import AS_PLAIN_TEXT, MAX_RECORD_CHARACTERS, Origin

_DELIMITERS = "\t|;,"
_QUOTED_MISSING_WORD = re.compile('(?<!")"(' + "|".join(options.MISSING_WORDS) + ')"(?!")')
_HEADINGS = ("token", "word", "form"), ("label", "tag", "upos", "pos")  # in order of preference
_MANY_ROWS = 100  # enough to tell labels, which recur, from words and headings


@dataclass(frozen=True)
class Layout:
    delimiter: str
    is_quoted: bool
    header: Header
    is_double_spaced: bool  # as Python's csv module writes on Windows, unless it is told not to


def _outside_quotes(text: str, delimiters: str) -> str:
    """The text with an x for each quoted cell. Any quotation mark that is left is a stray one."""
    return re.sub(rf'(?<![^\n{delimiters}])"(?:[^"]|"")*+"(?![^\n{delimiters}])', "x", text)


def _is_quoted(text: str, delimiter: str) -> bool:
    """Many files with tabs quote nothing; there a quotation mark is only part of the text."""
    return delimiter in ",;" or '"' not in _outside_quotes(text, delimiter)


def _common_delimiter(lines: list[str], columns: int) -> str | None:
    """The first that gives most lines so many columns."""
    lines = _outside_quotes("\n".join(filter(None, lines)), _DELIMITERS).split("\n")
    for delimiter in _DELIMITERS:
        if 2 * sum(line.count(delimiter) >= columns - 1 for line in lines) > len(lines):
            return delimiter
    return None


def without_backslashes(head: list[str], lines: Iterator[str]) -> Iterator[str]:
    """If quotation marks are escaped as Spark and R do it, they are doubled instead."""

    def doubled(text: str) -> str:
        return re.sub(r"\\.", lambda escape: escape[0].replace('\\"', '""'), text)

    def strays(text: str) -> int:
        return _outside_quotes(text, _DELIMITERS).count('"')

    text = "\n".join(head)
    is_escaped = '\\"' in text and strays(doubled(text)) <= 1 < strays(text)
    return map(doubled, lines) if is_escaped else lines


def _stands_alone(line: str, following: str, delimiter: str, width: int) -> bool:
    """In TSV, two full lines are two rows, even if a stray quotation mark seems to join them."""
    if width < 2 or _is_quoted(line, delimiter):
        return False
    are_full = all(each.count(delimiter) + 1 == width for each in (line, following or line))
    is_wrapped = following.startswith(delimiter) and bool(following.strip())
    doubles_quotes = '""' in line + following
    return are_full and not is_wrapped and not doubles_quotes


def _split_rows(
    lines: Iterable[str], delimiter: str, is_quoted: bool, width: int, origin: Origin
) -> Iterator[Row]:
    """An empty line gives a row without cells."""
    start, size = 1, 0  # of the row that is being read
    lines, ahead = itertools.tee(lines)
    following = itertools.islice(filter(None, ahead), 1, None)

    def mended() -> Iterator[str]:
        nonlocal size
        for line in lines:
            after = next(following, "") if line else ""
            if is_quoted and '"' in line:
                if not size and _stands_alone(line, after, delimiter, width):
                    cells = line.replace('"', '""').split(delimiter)
                    line = delimiter.join(f'"{cell}"' for cell in cells)
                # csv does not tell which cells had quotes; the space marks these as text.
                line = _QUOTED_MISSING_WORD.sub(r'"\1 "', line)
            if (size := size + len(line) + 1) > MAX_RECORD_CHARACTERS:
                raise csv.Error("it is too long")
            yield line + "\n"

    csv.field_size_limit(max(csv.field_size_limit(), MAX_RECORD_CHARACTERS))
    reader = csv.reader(
        mended(),
        delimiter=delimiter,
        quoting=csv.QUOTE_MINIMAL if is_quoted else csv.QUOTE_NONE,
        skipinitialspace=delimiter != "\t",
        strict=True,
    )
    try:
        for cells in reader:
            yield start, list(map(options.unquoted, cells))
            start, size = reader.line_num + 1, 0
    except csv.Error as error:
        remedy = f"close its quotes, and keep it under {MAX_RECORD_CHARACTERS:,} characters"
        raise origin.fault(start, f"not a well-formed row ({error}); {remedy}") from None


def _layout(head: list[str], delimiter: str, wanted: str) -> Layout:
    text = "\n".join(head)
    ends_in_cell = text.count('"') % 2 and delimiter not in text.rpartition('"')[2]
    is_quoted = _is_quoted(text + '"' * ends_in_cell, delimiter)
    widths = [line.count(delimiter) + 1 for line in head if delimiter in line and '"' not in line]
    split = _split_rows(head, delimiter, is_quoted, statistics.mode(widths or [0]), Origin(""))
    rows: list[Row] = []
    with contextlib.suppress(UsageError):  # reported when the rows are read
        rows.extend(row for row in split if filled_cells(row[1]))
    header = find_header(rows or [(1, [""])], wanted, delimiter)
    return Layout(delimiter, is_quoted, header, len(head) > 3 and not any(head[1::2]))


def find_layout(head: list[str], wanted: str, usual: str) -> Layout:
    """The delimiter and header that explain the first lines best."""
    text, common = "\n".join(head), _common_delimiter(head[len(head) // 2 :], 2) or usual
    # Commas before spaces are punctuation, unless they make even columns. Tabs give one column.
    is_punctuation = 2 * text.count(f"{common} ") > text.count(common)
    candidates = dict.fromkeys(["\t" if is_punctuation else common, common, usual, *_DELIMITERS])

    def merit(layout: Layout) -> tuple[bool, ...]:
        header = layout.header
        return header.is_named, header.is_table, header.is_table and not header.doubt

    may_be_named, layouts = wanted.lower() in text.lower(), []
    for delimiter in (each for each in candidates if each in text or each == "\t"):
        layouts.append(_layout(head, delimiter, wanted))
        if merit(layouts[-1]) == (may_be_named, True, True):  # no other can do better
            break
    return max(layouts, key=merit)


def has_columns(lines: list[str]) -> bool:
    """Whether lines have even columns, with a delimiter that is more than punctuation."""
    for delimiter in _DELIMITERS:
        holding = [line.rstrip() for line in lines if delimiter in line]
        unspaced = sum(delimiter in line.replace(f"{delimiter} ", "") for line in holding)
        is_common = unspaced > max(1, 0.3 * len(lines))
        if is_common and _layout(lines, delimiter, "text").header.is_table:
            return True
    return False


def read_rows(lines: Iterable[str], layout: Layout, origin: Origin) -> Iterator[Row]:
    """The rows of data, each as wide as the header."""
    delimiter, header, width = layout.delimiter, layout.header, len(layout.header.names)
    has_headings = width > 1 and not all(map(str.isdigit, header.names))
    has_empty_rows = width == 1 and not layout.is_double_spaced
    for line, cells in _split_rows(lines, delimiter, layout.is_quoted, width, origin):
        is_header_again = has_headings and cells == header.names  # in files joined by cat
        is_blank = not cells or (width > 1 and len(cells) == 1 and not cells[0].strip())
        if line < header.first_line or is_header_again or (is_blank and not has_empty_rows):
            continue
        if len(cells) != width and filled_cells(cells[width:] or cells):
            remedy = f"put quotes around text that holds {delimiter!r} or a line end"
            problem = f"{len(cells)} cells where the table has {width} columns"
            raise origin.fault(line, f"{problem}; {remedy} (if it is no table, {AS_PLAIN_TEXT})")
        yield line, (cells + [""] * width)[:width]


def split_lines(lines: list[str], columns: int) -> list[Row]:
    """The cells of a file that has one row on each line, and may separate them by spaces."""
    filled = [line for line in lines if line.strip() and not line.startswith("#")]
    delimiter, rows = _common_delimiter(filled[:500], columns) or " ", []
    is_quoted = all(_is_quoted(line, delimiter) for line in filled if '"' in line)
    for number, line in enumerate(lines, 1):
        between = delimiter if delimiter in line else " "
        line = " ".join(line.split()) if between == " " else line
        cells = line.split(between)
        if is_quoted and '"' in line:
            with contextlib.suppress(csv.Error):
                [cells] = csv.reader([line], delimiter=between, skipinitialspace=True, strict=True)
        while cells and not cells[-1].strip():
            cells.pop()
        rows.append((number, [cell.strip() for cell in cells]))
    return rows


def token_rows(lines: list[str]) -> list[Row] | None:
    """The lines as cells, if nearly all of them hold equally many single words."""
    if any({"label", "text"} <= set(re.findall(r"\w+", line.lower())) for line in lines[:5]):
        return None  # a table of sentences, however short
    rows = split_lines(lines, 2)
    widths = [_width(cells) for _, cells in rows if cells and cells[0][:2] not in ("#", "# ")]
    usual = statistics.mode(widths or [0])
    has_sentences = usual == 2 or (usual > 2 and not all(cells for _, cells in rows))
    return rows if has_sentences and widths.count(usual) >= 0.9 * len(widths) else None


def _width(cells: list[str]) -> int:
    return len(cells) if all(len(cell.split()) == 1 for cell in cells) else 0


def _columns(rows: list[Row], width: int, name: str) -> tuple[int, int, int]:
    """The number of rows above the data, the token's column and the label's."""
    for above, (_, cells) in enumerate(rows[:5], 1):
        names = [cell.lower() for cell in cells]
        tokens, labels = ([names.index(x) for x in each if x in names] for each in _HEADINGS)
        # Further down, "word POS" could be a row of data, and then its label recurs.
        if tokens and labels and (above == 1 or all(x[1:2] != cells[1:2] for _, x in rows[above:])):
            return above, tokens[0], labels[0]
    data = [cells for _, cells in rows if _width(cells) == width]
    token = int(width > 2 and all(cells[0].isdigit() for cells in data))  # after its number
    if width > token + 2:
        warn(f"{name}: column {token + 2} is the label; a header such as 'token x label' chooses")
    counts = Counter(cells[token + 1] for cells in data)
    if len(data) >= _MANY_ROWS and len(counts) > 2 * len({cells[token] for cells in data}):
        raise UsageError(
            f"{name}: the second column has far more distinct values than the first; put the "
            "token first and its label second, or add a header such as 'label token'"
        )
    if len(data) >= _MANY_ROWS and rows[0][1] == data[0] and counts[data[0][token + 1]] == 1:
        warn(f"{name}, line 1: skipped as a heading, since no other row has its label")
        return 1, token, token + 1
    return 0, token, token + 1


def tagged_sentences(rows: list[Row], name: str) -> Iterator[tuple[list[str], list[str]]]:
    """Each sentence's tokens and their labels."""
    rows = [row for row in rows if row[1][:1] != ["-DOCSTART-"]]
    width = statistics.mode(len(cells) for _, cells in rows if cells)
    above, token, label = _columns(rows, width, name)
    for is_filled, group in itertools.groupby(rows[above:], key=lambda row: bool(row[1])):
        words = []
        for number, cells in group if is_filled else ():
            if _width(cells) == width:
                words.append(cells)
            elif not cells[0].startswith("#"):
                raise UsageError(
                    f"{name}, line {number}: expected a token and its label, in {width} columns, "
                    f"but found {' '.join(cells)!r:.60}; correct the line"
                )
        if words:
            yield [cells[token] for cells in words], [cells[label] for cells in words]
