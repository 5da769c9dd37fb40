"""Slide a model's window over a stream of text, and pool the vectors by line."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from gramfold._kernels.text import TextRules
from gramfold._kernels.tokens import tokenize_block
from gramfold._kernels.types import INNER_BREAK, LINE_END, UNKNOWN, Array

POOLS = ("none", "max", "mean")
_BLOCK_VALUES = 2**21


@dataclass(frozen=True)
class TokenRows:
    vectors: Array
    tokens: Array
    lines: Array
    unknown: Array
    lines_ended: int  # by the end of this block


@dataclass(frozen=True)
class Embedder:
    """Everything needed to embed text, in memory: it outlives its store, and can be pickled."""

    rules: TextRules
    ranks: dict[str, int]
    encoder: Callable[[Array], Array]
    span: int
    dim: int

    def _ranked(self, text: bytes, rules: TextRules) -> tuple[Array, Array]:
        ids, found, _ = tokenize_block(text, rules)
        words = found.words.decode().split("\n")[:-1]
        marks = [INNER_BREAK, UNKNOWN, LINE_END]  # the negative ids map to themselves
        ranks = np.array([*(self.ranks.get(word, UNKNOWN) for word in words), *marks], np.int32)
        return ranks[ids], np.array([*words, "", "", ""], object)[ids]

    def token_rows(self, pieces: Iterable[bytes], token_lists: bool) -> Iterator[TokenRows]:
        """One row for each token, from the window centred on it."""
        rules = self.rules.for_token_lists() if token_lists else self.rules
        left, right = (self.span - 1) // 2, self.span // 2
        ids, tokens = np.full(left, INNER_BREAK, np.int32), np.full(left, "", object)
        padding = np.full(right, INNER_BREAK, np.int32), np.full(right, "", object)
        line, step = 0, max(1, _BLOCK_VALUES // (self.dim * self.span))
        for more in itertools.chain((self._ranked(text, rules) for text in pieces), [padding]):
            ids, tokens = np.r_[ids, more[0]], np.r_[tokens, more[1]]
            ready = max(len(ids) - left - right, 0)  # places whose whole window has arrived
            for start in range(0, ready, step):
                stop = min(start + step, ready)
                windows = np.lib.stride_tricks.sliding_window_view(ids, self.span)[start:stop]
                centres = windows[:, left]
                is_token = (centres >= 0) | (centres == UNKNOWN)
                lines = line + np.cumsum(centres == LINE_END)
                line = int(lines[-1])
                yield TokenRows(
                    self.encoder(_within_line(windows[is_token], left)),
                    tokens[left + start : left + stop][is_token],
                    lines[is_token],
                    centres[is_token] == UNKNOWN,
                    line,
                )
            ids, tokens = ids[ready:], tokens[ready:]


def _within_line(windows: Array, centre: int) -> Array:
    """Blank the places that lie beyond a line end, seen from the centre."""
    beyond = (windows == LINE_END) | (windows == INNER_BREAK)
    for side in (beyond[:, centre:], beyond[:, centre::-1]):
        np.logical_or.accumulate(side, axis=1, out=side)
    return np.where(beyond, LINE_END, windows)


class Pooler:
    """Turns blocks of token rows into one row for each line; a line may span many blocks."""

    def __init__(self, pool: str, dim: int) -> None:
        self._is_max = pool == "max"
        self._line = 0
        self._open, self._open_count = np.zeros(dim), 0

    def add(self, block: TokenRows) -> Array:
        """The rows of the lines that this block ends."""
        combine = np.maximum if self._is_max else np.add
        lines = block.lines - self._line
        pooled = np.zeros((block.lines_ended - self._line + 1, len(self._open)))
        counts = np.bincount(lines, minlength=len(pooled))
        if len(lines):
            starts = np.flatnonzero(np.diff(lines, prepend=-1))
            pooled[lines[starts]] = combine.reduceat(block.vectors, starts, axis=0)
        if self._open_count:
            pooled[0] = combine(pooled[0], self._open) if counts[0] else self._open
            counts[0] += self._open_count
        self._line, self._open, self._open_count = block.lines_ended, pooled[-1], counts[-1]
        scale = 1 if self._is_max else np.maximum(counts[:-1, None], 1)
        return (pooled[:-1] / scale).astype(np.float32)
