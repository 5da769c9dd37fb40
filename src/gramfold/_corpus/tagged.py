"""Two-column files: a token and its label on each line, and a blank line after each sentence."""

import csv
import itertools
import re
from collections import Counter
from collections.abc import Iterator

from gramfold._errors import UsageError, warn

Row = tuple[int, list[str]]  # a line's number and its cells

_TOKEN_NAMES = {"token", "word", "form"}
_LABEL_NAMES = {"label", "tag", "pos", "upos"}
_QUOTED = re.compile(r'"(?:[^"]|"")*"')
_MANY_ROWS = 100  # enough to tell labels, which recur, from words and headings


def two_columns(lines: list[str]) -> list[Row] | None:
    """The lines as cells, if nearly all of them hold one token and one label."""
    if any(sorted(re.findall(r"\w+", line.lower())) == ["label", "text"] for line in lines[:5]):
        return None  # a table of sentences, however short
    for delimiter in (None, ",", ";"):
        cells = _split(lines, delimiter)
        filled = [row for row in cells if row]
        if filled and sum(map(_is_pair, filled)) >= 0.9 * len(filled):
            return list(enumerate(cells, 1))
    return None


def _is_pair(cells: list[str]) -> bool:
    return len(cells) == 2 and all(len(cell.split()) == 1 for cell in cells)


def _split(lines: list[str], delimiter: str | None) -> list[list[str]]:
    if delimiter:
        # Cutting a line short is safe: one that long is no pair either way.
        rows = [next(csv.reader([line[:10_000]], delimiter=delimiter)) for line in lines]
        rows = [[cell.strip() for cell in row] for row in rows]
    else:
        rows = [line.split() for line in lines]
        # One bare quotation mark shows that the file quotes nothing.
        if all(_QUOTED.fullmatch(cell) for row in rows for cell in row if '"' in cell):
            rows = [[_unquoted(cell) for cell in row] for row in rows]
    return [row if any(row) else [] for row in rows]


def _unquoted(cell: str) -> str:
    return cell[1:-1].replace('""', '"') if cell.startswith('"') else cell


def _body(rows: list[Row], name: str) -> list[Row]:
    """The rows below the title and header, with the token first."""
    for at, (_, cells) in enumerate(rows[:5]):
        names = [cell.lower() for cell in cells]
        for step in (1, -1) if len(names) == 2 else ():
            token, label = names[::step]
            # Further down, "word POS" could be a row of data, and then its label recurs.
            is_data = any(other[-1:] == cells[-1:] for _, other in rows[at + 1 :]) and at
            if token in _TOKEN_NAMES and label in _LABEL_NAMES and not is_data:
                return [(n, row[::step] if len(row) == 2 else row) for n, row in rows[at + 1 :]]
    pairs = [cells for _, cells in rows if _is_pair(cells)]
    if len(pairs) < _MANY_ROWS:
        return rows
    labels = Counter(label for _, label in pairs)
    if len(labels) > 2 * len({token for token, _ in pairs}):
        raise UsageError(
            f"{name}: the second column has far more distinct values than the first; put the "
            "token first and its label second, or add a header such as 'label token'"
        )
    if rows[0][1] == pairs[0] and labels[pairs[0][1]] == 1:
        warn(f"{name}, line 1: skipped as a heading, since no other row is {pairs[0][1]!r}")
        return rows[1:]
    return rows


def tagged_sentences(rows: list[Row], name: str) -> Iterator[tuple[list[str], list[str]]]:
    """Each sentence's tokens and their labels."""
    for is_filled, group in itertools.groupby(_body(rows, name), key=lambda row: bool(row[1])):
        pairs = []
        for number, cells in group if is_filled else ():
            if _is_pair(cells):
                pairs.append(cells)
            elif not cells[0].startswith("#"):
                raise UsageError(
                    f"{name}, line {number}: expected a token and its label, but found "
                    f"{' '.join(cells)!r:.60}; correct the line"
                )
        if pairs:
            yield [token for token, _ in pairs], [label for _, label in pairs]
