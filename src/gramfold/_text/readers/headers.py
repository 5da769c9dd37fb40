"""Which row of a table is its header, and which column holds the text."""

import re
import statistics
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from gramfold._base.errors import UsageError, suggestion
from gramfold._text.readers.options import AS_PLAIN_TEXT, NotTextError, Reading
from gramfold._text.tokenizers import unspaced_characters

Row = tuple[int, list[str]]  # the line that a row starts on, and its cells
Grid = list[list[str]]
TITLE_ROWS = 20
_UNIT = re.compile(r"[(\[]\D+[)\]]|[-%#$€£°]\D{0,3}|[a-zµ/]{1,3}")
_DIGITS = re.compile(r"\d+")
_NUMBER = re.compile(r"\s*[-+−]?[\d.,]*\d\.?([eE][-+]?\d+)?\s*")
_NUMBER_OR_DATE = re.compile(r"[-+−]?\.?\d[\d.,:/-]*([T ]|e[-+]?\d+$|$)")
_WORD = re.compile(r"(?i)(?!(n/?a|nan|null|none)$)[^\W\d]")  # but not one for a missing value


def is_prose(cells: Sequence[Any]) -> bool:
    """Whether cells hold running text: more than three words each, on average."""
    texts = [" ".join(map(str, cell)) if isinstance(cell, list) else cell for cell in cells]
    texts = [text[:1000] for text in texts if isinstance(text, str) and text.strip()]
    words = sum(
        sum(bool(re.search(r"[^\W\d_]", word)) for word in text.split())
        + unspaced_characters(text) / 2
        for text in texts
    )
    return words > 3 * len(texts)


def find_column(wanted: str, names: Sequence[str]) -> str | None:
    if wanted in names:
        return wanted
    alike = [name for name in names if name.strip().lower() == wanted.strip().lower()]
    return alike[0] if len(alike) == 1 else None


def label_column(names: Sequence[str]) -> str | None:
    """The column by which people would know a row."""
    found = (find_column(each, names) for each in ("id", "doc_id", "title", "name"))
    return next(filter(None, found), None)


def named_column(wanted: str, names: Sequence[str], name: str) -> str:
    if (found := find_column(wanted, names)) is None:
        close, listed = suggestion(wanted, names), ", ".join(repr(each[:40]) for each in names)
        raise UsageError(f"{name} has no column {wanted!r}{close}; its columns are {listed}")
    return found


def text_columns(samples: Mapping[str, Sequence[Any]], reading: Reading, name: str) -> list[str]:
    """The columns that were asked for, or the evident one."""
    names, wanted = list(samples), reading.text_columns
    if "text_field" in reading.inherited:
        wanted = [each for each in wanted if find_column(each, names)]
    if wanted or find_column("text", names):
        return [named_column(each, names, name) for each in wanted or ["text"]]
    prose = [each for each in samples if is_prose(samples[each])]
    if len(prose) != 1:
        raise (UsageError if prose else NotTextError)(
            f"{name}: it is not evident which column holds the text; leave the file out with "
            f"`exclude` if it is no part of the corpus, or else choose one of "
            f"{', '.join(repr(each[:40]) for each in samples)} with `text_field` "
            f"(if it is no table, {AS_PLAIN_TEXT})"
        )
    return prose


class Header(NamedTuple):
    names: list[str]  # "1", "2" and so on for a table without a header
    first_line: int  # of the data
    is_named: bool  # it has the column that is sought
    is_table: bool  # it has several columns or a named one, and nearly all rows have them
    doubt: str  # the kind of note that it calls for, if any


class _Signs(NamedTuple):
    """How a row compares with the rows below it."""

    recurs: bool  # one of its cells comes again in its column, perhaps with other digits
    names_numbers: bool  # it has a word above a column of numbers or dates
    differs: bool  # it has a new value above a column of few values, or none above numbers


def filled_cells(cells: list[str]) -> int:
    return sum(bool(cell.strip()) for cell in cells)


def find_header(rows: list[Row], wanted: str, delimiter: str) -> Header:
    """`rows` are the first that are not empty, and `wanted` is the column that is sought."""
    width = max(statistics.multimode(len(cells) for _, cells in rows[len(rows) // 2 :]))
    table = [cells if filled_cells(cells[width:]) else cells[:width] for _, cells in rows]
    full = [
        at
        for at, row in enumerate(table[:TITLE_ROWS])
        if len(row) == width and filled_cells(row) >= min(width, 2)  # a title has one filled cell
    ]
    named = _naming_row(table, wanted, full[0] if full else TITLE_ROWS)
    at, has_header, is_sure = _guess(table, full or [0]) if named is None else (named, True, True)
    header, body = table[at], table[at + 1 :]
    if wanted.isdigit() and not is_sure:  # only a column without a name has a number
        place = int(wanted) - 1
        has_header = has_header and place in range(len(header)) and not header[place]
        is_sure = True
    if delimiter == "\t" and len(header) == width - 1 and all(row[0].isdigit() for row in body):
        header = ["", *header]  # R writes no heading above its row numbers
    names = [(has_header and cell.strip()) or str(place) for place, cell in enumerate(header, 1)]
    if len(body) > 1 and all(cell.startswith('{"ImportId"') for cell in body[1]):
        at, body, is_sure = at + 2, body[2:], True  # Qualtrics' questions, and their ids
    is_sure_header = is_sure and has_header
    ragged = sum(len(row) != len(names) for row in body)
    is_even = ragged < 0.1 * len(body) if len(names) > 1 else named is not None and not ragged
    is_table = bool(body) and is_even and (is_sure_header or _is_title(table[:at], body, width))
    doubt = "" if is_sure or (has_header and width > 1 and not body) else "header"
    doubt = "second header" if is_sure_header and body and _is_second_header(body) else doubt
    return Header(names, rows[at][0] + has_header, named is not None, is_table, doubt)


def _is_second_header(body: Grid) -> bool:
    """Whether the first row holds Qualtrics' questions, or units such as (kg) or [%]."""
    filled = [cell.strip() for cell in body[0] if cell.strip()]
    has_only_units = len(body[0]) > 1 and bool(filled) and all(map(_UNIT.fullmatch, filled))
    signs = _compare(body[0], body[1:])
    return has_only_units or (signs.names_numbers and not signs.recurs)


def _is_title(above: Grid, body: Grid, width: int) -> bool:
    """Whether rows can be a title, rather than prose whose later lines are even by chance."""
    title = [row for row in above if not row[0].startswith("#")]
    return len(title) <= len(body) and all(len(row) <= width for row in title)


def _naming_row(table: Grid, wanted: str, first_full: int) -> int | None:
    """The first row that has `wanted` as a heading, rather than as a value."""
    for at, row in enumerate(table[:TITLE_ROWS]):
        if (heading := find_column(wanted, row)) is None:
            continue
        place, rest = row.index(heading), table[at + 1 :] + table[:at]
        if wanted.isdigit():
            is_value = at != first_full or all(map(_NUMBER.fullmatch, _column(rest[:2], place)))
        elif len(row) == 1:
            is_value = at > first_full and len(table[first_full]) > 1
        else:  # such as the type of a message, beside the message itself
            has_prose = [is_prose(_column(rest[:20], each)) for each in range(len(row))]
            others = ["" if each == place else cell for each, cell in enumerate(row)]
            is_value = any(has_prose) and not has_prose[place] and _compare(others, rest).recurs
        if not is_value:
            return at
    return None


def _guess(table: Grid, full: list[int]) -> tuple[int, bool, bool]:
    """The first row below any title, whether it is a header, and whether that is sure."""
    above_data: dict[int, _Signs] = {}
    for at in full:
        if (signs := _compare(table[at], table[at + 1 :])).recurs:
            break
        above_data[at] = signs
    if not above_data:
        skips_prose = any(is_prose([cell]) for row in table[:at] for cell in row)
        return at, False, not (skips_prose or signs.names_numbers)
    headings = [at for at, signs in above_data.items() if signs.names_numbers]
    words = {at: sum(bool(_WORD.match(cell.strip())) for cell in table[at]) for at in headings}
    at = max(words, key=words.__getitem__, default=full[0])
    looks_like_data = any(is_prose([cell]) or _NUMBER.fullmatch(cell) for cell in table[at])
    is_sure = any(above_data[at]) and at == max(above_data) and not looks_like_data
    return at, bool(headings) or not looks_like_data, is_sure


def _compare(row: list[str], below: Grid) -> _Signs:
    recurs = names_numbers = differs = False
    for place, cell in enumerate(map(str.strip, row)):
        column = _column(below, place)
        is_numeric = sum(map(bool, map(_NUMBER_OR_DATE.match, column))) > max(1, len(column) / 2)
        recurs |= cell in column or _recurs_with_other_digits(cell, column[:20])
        names_numbers |= is_numeric and bool(_WORD.match(cell)) and not is_prose(column[:20])
        has_few_values = 0 < 3 * len(set(column)) <= len(column)
        differs |= (has_few_values and cell not in column) if cell else is_numeric
    return _Signs(recurs, names_numbers, differs)


def _column(table: Grid, place: int) -> list[str]:
    return [cell for row in table if place < len(row) and (cell := row[place].strip())]


def _recurs_with_other_digits(cell: str, column: list[str]) -> bool:
    shape, numbers = _DIGITS.subn("0", cell)
    return bool(numbers) and any(_DIGITS.sub("0", other) == shape for other in column)
