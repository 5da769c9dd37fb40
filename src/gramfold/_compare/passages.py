"""From the place of a use among the token ids back to the text as it was written."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gramfold._compare.census import Block
from gramfold._compare.differences import Spot
from gramfold._compare.scratch import unpacked
from gramfold._engine.blocks import task
from gramfold._engine.execute import compute
from gramfold._tokens.interning import intern, split_block
from gramfold._tokens.marks import LINE_END
from gramfold._tokens.rules import READY_MADE, TextRules
from gramfold._types import Array

_SIDE = 90  # characters before and after the word
_RUN = re.compile(rb"\S*")
_IS_SPACE = np.isin(np.arange(256), list(b" \t\n\v\f\r"))

Request = tuple[Spot, tuple[str, ...]]  # a use, and the tokens of its word or phrase


class Passage(NamedTuple):
    before: str
    word: str
    after: str
    file: str
    line: int


def find_passages(blocks: Sequence[Block], requests: Sequence[Request]) -> dict[Request, Passage]:
    by_block: dict[int, list[Request]] = {}
    for request in requests:
        by_block.setdefault(request[0].block, []).append(request)
    found = compute([task(_passages, blocks[at], wanted) for at, wanted in by_block.items()])
    return {request: passage for each in found for request, passage in each.items()}


def _passages(block: Block, requests: list[Request]) -> dict[Request, Passage]:
    with block.part.reading() as read:
        letters, ends, files, lines = map(read, ("text", "ends", "files", "lines"))
        file_names = unpacked(read("file_names"))
    text = letters.tobytes()
    line_starts = np.r_[0, np.flatnonzero(letters == ord("\n")) + 1]
    run_starts, first_places = _runs(letters, block.rules)
    found = {}
    for spot, tokens in requests:
        record = np.searchsorted(ends, spot.place)
        first, last = np.searchsorted(first_places, [spot.place + 1, spot.place + len(tokens)]) - 1
        start, stop = run_starts[first], run_starts[last]
        stop = next(_RUN.finditer(text, stop)).end()
        reach = 4 * _SIDE + 4  # bytes that hold more than _SIDE characters of any script
        before, runs, after = (
            each.decode(errors="ignore").replace(READY_MADE, "")
            for each in (
                text[max(line_starts[record], start - reach) : start],
                text[start:stop],
                text[stop : min(line_starts[record + 1], stop + reach)],
            )
        )
        head, word, tail = _split_at(runs, tokens, spot.place - first_places[first], block.rules)
        found[spot, tokens] = Passage(
            _clipped((before + head)[::-1])[::-1],
            _clipped(word),
            _clipped(tail + after),
            file_names[files[record]],
            int(lines[record]),
        )
    return found


def _runs(letters: Array, rules: TextRules) -> tuple[Array, Array]:
    """For each run of text between spaces, its first byte and the place of its first token id."""
    is_space = _IS_SPACE[letters]
    starts = np.flatnonzero(~is_space & np.r_[True, is_space[:-1]])
    run_ids, distinct_runs, _ = intern(letters.tobytes())
    run_ends = np.flatnonzero(split_block(distinct_runs, rules)[0] == LINE_END)
    tokens_in_run = np.diff(run_ends, prepend=-1) - 1
    widths = np.ones(len(run_ids), np.int64)  # a line end takes one place
    widths[run_ids >= 0] = tokens_in_run[run_ids[run_ids >= 0]]
    return starts, (np.cumsum(widths) - widths)[run_ids >= 0]


def _split_at(
    runs: str, tokens: Sequence[str], skipped: int, rules: TextRules
) -> tuple[str, str, str]:
    """Cut the tokens out of the runs that hold them, in which `skipped` other tokens come first.

    Where the text rules have changed their spelling, the runs stand for them as a whole.
    """
    earlier = " ".join(rules.tokenize(runs)[:skipped]).count(tokens[0]) if skipped else 0
    firsts = [found.start() for found in re.finditer(re.escape(tokens[0]), runs, re.I)]
    pattern = re.compile(r"\s*".join(map(re.escape, tokens)), re.I)
    if earlier < len(firsts) and (found := pattern.search(runs, firsts[earlier])):
        return runs[: found.start()], found[0], runs[found.end() :]
    return "", runs, ""


def _clipped(text: str) -> str:
    """The start of a text, on one line, cut at a space if there is one nearby."""
    spaced = re.sub(r"\s+", " ", text[: 8 * _SIDE].rstrip())
    if len(spaced) <= _SIDE:
        return spaced
    space = spaced.rfind(" ", _SIDE // 2, _SIDE + 1)
    return spaced[: space if space > 0 else _SIDE] + " …"
