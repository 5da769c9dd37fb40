"""Files with a token and its labels on each line, and a blank line after each sentence.

The one reader of delimited text, as spreadsheets and scripts write it.
"""

import contextlib
import csv
import itertools
import re
import statistics
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from gramfold._base.errors import UsageError, warn
from gramfold._text.readers.headers import Header, Row, filled_cells, find_header
from gramfold._text.readers.options import (
    AS_PLAIN_TEXT,
    MAX_RECORD_CHARACTERS,
    MISSING_WORDS,
    Origin,
    Unquoted,
)

_DELIMITERS = "\t|;,"
_QUOTED_MISSING_WORD = re.compile('"(' + "|".join(MISSING_WORDS) + ')"')

_TOKEN_NAMES = {"token", "word", "form"}
_LABEL_NAMES = ("label", "tag", "upos", "pos")  # in the order of preference
_MANY_ROWS = 100  # enough to tell labels, which recur, from words and headings


class Layout(NamedTuple):
    delimiter: str
    quoted: bool
    header: Header
    is_double_spaced: bool  # as Python's csv module writes on Windows, unless it is told not to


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


def _within_limit(lines: Iterable[str], taken: list[str]) -> Iterator[str]:
    """The lines that fit into one record. Each is added to `taken`."""
    room = MAX_RECORD_CHARACTERS + 1
    for line in lines:
        if (room := room - len(line)) < 0:
            return
        taken.append(line)
        yield line


def _stands_alone(line: str, following: str, delimiter: str, width: int) -> bool:
    """In TSV, two full lines are two rows, even if a stray quotation mark seems to join them."""
    if delimiter in ",;" or width < 2:
        return False
    are_full = all(each.count(delimiter) + 1 == width for each in (line, following or line))
    is_wrapped = following.startswith(delimiter) and bool(following.strip())
    doubles_quotes = '""' in line + following
    return are_full and not is_wrapped and not doubles_quotes


def _marking_missing(cells: list[str], parsed_lines: list[str], delimiter: str) -> list[str]:
    """The cells, with those marked that say "missing" and had no quotes."""
    bare = cells
    if any(map(_QUOTED_MISSING_WORD.search, parsed_lines)):
        bare = _parse((_QUOTED_MISSING_WORD.sub('"-"', each) for each in parsed_lines), delimiter)
    pairs = zip(cells, bare, strict=True)
    return [Unquoted(cell) if word in MISSING_WORDS else cell for cell, word in pairs]


def _split_rows(
    lines: Iterable[str], delimiter: str, quoted: bool, width: int, origin: Origin
) -> Iterator[Row]:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_RECORD_CHARACTERS))
    numbered = ((number, line) for number, line in enumerate(lines, 1) if line)
    pairs = itertools.pairwise(itertools.chain(numbered, [(0, "")]))
    for pair in pairs:
        (number, line), (_, following) = pair
        cells, parsed_lines = line.split(delimiter), list[str]()
        if quoted and '"' in line:
            stands_alone = _stands_alone(line, following, delimiter, width)
            ahead = [pair] if stands_alone else itertools.chain([pair], pairs)
            ended = (text + "\n" * (after - at) for (at, text), (after, _) in ahead)
            try:
                cells = _parse(_within_limit(ended, parsed_lines), delimiter)
            except csv.Error as error:
                if not stands_alone:
                    remedy = f"close its quotes, and keep it under {MAX_RECORD_CHARACTERS:,}"
                    problem = f"not a well-formed row ({error}); {remedy} characters"
                    raise origin.fault(number, problem) from None
                origin.note("stray quote")
                parsed_lines.clear()
        if not MISSING_WORDS.isdisjoint(cells):
            cells = _marking_missing(cells, parsed_lines, delimiter)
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
    header = find_header(rows or [(1, [""])], wanted, delimiter)
    return Layout(delimiter, quoted, header, len(head) > 3 and not any(head[1::2]))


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


def _with_empty_cells(lines: Iterable[str], quoted: bool) -> Iterator[str]:
    """In a table of one column, an empty line is a row. A space keeps it from being passed over."""
    is_in_quotes = False
    for line in lines:
        yield line if line or is_in_quotes else " "
        is_in_quotes ^= quoted and line.count('"') % 2 == 1


def read_rows(lines: Iterable[str], layout: Layout, origin: Origin) -> Iterator[Row]:
    """The rows of data, each as wide as the header."""
    delimiter, quoted, header, _ = layout
    width = len(header.names)
    has_headings = width > 1 and not all(map(str.isdigit, header.names))
    if width == 1 and not layout.is_double_spaced:
        lines = _with_empty_cells(lines, quoted)
    for line, cells in _split_rows(lines, delimiter, quoted, width, origin):
        is_header_again = has_headings and cells == header.names  # in files joined by cat
        is_only_spaces = width > 1 and len(cells) == 1 and not cells[0].strip()
        if line < header.first_line or is_header_again or is_only_spaces:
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
    for at, (_, cells) in enumerate(rows[:5]):
        names = [cell.lower() for cell in cells]
        tokens = [place for place, each in enumerate(names) if each in _TOKEN_NAMES]
        labels = [names.index(each) for each in _LABEL_NAMES if each in names]
        # Further down, "word POS" could be a row of data, and then its label recurs.
        if tokens and labels and not (at and any(r[1:2] == cells[1:2] for _, r in rows[at + 1 :])):
            return at + 1, tokens[0], labels[0]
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
