"""Files with a token and its labels on each line, and a blank line after each sentence."""

import itertools
import re
import statistics
from collections import Counter
from collections.abc import Iterator

from gramfold._corpus.delimited import split_lines
from gramfold._corpus.headers import Row
from gramfold._errors import UsageError, warn

_TOKEN_NAMES = {"token", "word", "form"}
_LABEL_NAMES = ("label", "tag", "upos", "pos")  # in the order of preference
_MANY_ROWS = 100  # enough to tell labels, which recur, from words and headings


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
