"""From the place of a use among the token ids back to the text as it was written."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from gramfold._compare.blocks import Block
from gramfold._compare.targets import Run
from gramfold._engine.stage import Draft
from gramfold._engine.workspace import run_blocks
from gramfold._tokens.interning import intern, split_block
from gramfold._tokens.marks import LINE_END
from gramfold._tokens.rules import READY_MADE, TextRules
from gramfold._types import Array

_SIDE = 90  # characters before and after the word
_RUN = re.compile(rb"\S*")
_IS_SPACE = np.isin(np.arange(256), list(b" \t\n\v\f\r"))


class Request(NamedTuple):
    block: int
    place: int
    spellings: dict[Run, tuple[str, ...]]  # the tokens of each word or phrase that may stand there


def find_passages(draft: Draft, blocks: Sequence[Block], requests: Sequence[Request]) -> list[Any]:
    """For each request, the cells of the table of passages from "before" on."""
    by_block: dict[int, list[Request]] = {}
    for request in requests:
        by_block.setdefault(request.block, []).append(request)
    work = [(blocks[at], wanted) for at, wanted in by_block.items()]
    found = dict(zip(by_block, map(iter, run_blocks(draft, "cite", _passages, work)), strict=True))
    return [next(found[request.block]) for request in requests]


def _passages(block: Block, requests: list[Request]) -> list[Any]:
    tokens, letters = block.tokens(), block.part.read("text")
    text = letters.tobytes()
    line_starts = np.r_[0, np.flatnonzero(letters == ord("\n")) + 1].tolist()
    run_starts, first_places = _runs(letters, block.rules)
    words = [_tokens_at(tokens.ids, request) for request in requests]
    places = np.array([request.place for request in requests])
    records = np.searchsorted(tokens.ends, places)
    firsts = np.searchsorted(first_places, places + 1) - 1
    lasts = np.searchsorted(first_places, places + list(map(len, words))) - 1
    spans = np.c_[records, run_starts[firsts], run_starts[lasts], places - first_places[firsts]]
    reach, found = 4 * _SIDE + 4, []  # bytes that hold more than _SIDE characters of any script
    for word, span, cited in zip(
        words, spans.tolist(), block.citations(tokens, records), strict=True
    ):
        record, start, last_run, skipped = span
        stop = next(_RUN.finditer(text, last_run)).end()
        before, runs, after = (
            each.decode(errors="ignore").replace(READY_MADE, "")
            for each in (
                text[max(line_starts[record], start - reach) : start],
                text[start:stop],
                text[stop : min(line_starts[record + 1], stop + reach)],
            )
        )
        head, use, tail = _split_at(runs, word, skipped, block.rules)
        passage = _clipped((before + head)[::-1])[::-1], _clipped(use), _clipped(tail + after)
        origin = cited.file, cited.line, cited.source, cited.label.unit, cited.row_label or None
        found.append((*passage, *origin, cited.numbering))
    return found


def _tokens_at(ids: Array, request: Request) -> tuple[str, ...]:
    """Those of the longest word or phrase that starts there."""
    following = tuple(ids[request.place :][: max(map(len, request.spellings))].tolist())
    while following not in request.spellings:
        following = following[:-1]
    return request.spellings[following]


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
    if len(tokens) == 1 and runs.lower() == tokens[0]:  # as most are, and this is far quicker
        return "", runs, ""
    earlier = " ".join(rules.tokenize(runs)[:skipped]).count(tokens[0]) if skipped else 0
    firsts = [found.start() for found in re.finditer(re.escape(tokens[0]), runs, re.I)]
    pattern = re.compile(r"\s*".join(map(re.escape, tokens)), re.I)
    if earlier < len(firsts) and (found := pattern.search(runs, firsts[earlier])):
        return runs[: found.start()], found[0], runs[found.end() :]
    return "", runs, ""


def _clipped(text: str) -> str:
    """The start of a text, on one line, cut at a space if there is one nearby."""
    spaced = (" " * text[:1].isspace() + " ".join(text[: 8 * _SIDE].split())).rstrip()
    if len(spaced) <= _SIDE:
        return spaced
    space = spaced.rfind(" ", _SIDE // 2, _SIDE + 1)
    return spaced[: space if space > 0 else _SIDE] + " …"
