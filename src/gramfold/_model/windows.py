"""Slide a model's window over a stream of text."""

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from gramfold._model.lookup import WordLookup
from gramfold._stack.kernels.encoder import Encoder, PhraseMap
from gramfold._tokens.marks import INNER_BREAK, LINE_END
from gramfold._tokens.rules import TextRules
from gramfold._types import Array

_BLOCK_VALUES = 2**21


@dataclass(frozen=True)
class TokenRows:
    vectors: Array
    tokens: Array
    lines: Array
    origins: Array  # of each token's own word vector
    lines_ended: int  # by the end of this block


def split_piece(text: bytes, rules: TextRules) -> tuple[Array, list[str]]:
    """A piece of text as indices into its distinct words, with negative marks for line ends."""
    from gramfold._tokens.interning import split_block  # numba stays off the path of a query

    ids, words = split_block(text, rules)
    return ids, words.decode().split("\n")[:-1]


def stretches(
    pieces: Iterable[bytes], rules: TextRules, left: int, right: int, step: int
) -> Iterator[tuple[Array, Array]]:
    """The text in stretches of at most `step` places, as ids and the words that they index.

    Each stretch also has the `left` places before it and the `right` places after it.
    """
    ids, words = np.full(left, INNER_BREAK, np.int32), np.empty(0, object)
    split = (split_piece(text, rules) for text in pieces)
    padding: tuple[Array, list[str]] = np.full(right, INNER_BREAK, np.int32), []
    for more_ids, more_words in itertools.chain(split, [padding]):
        # The few places that are carried over take the new piece's numbers for their words.
        numbers = dict(zip(more_words, itertools.count()))
        carried = [numbers.setdefault(words[at], len(numbers)) if at >= 0 else at for at in ids]
        ids, words = np.r_[np.array(carried, np.int32), more_ids], np.array(list(numbers), object)
        ready = max(len(ids) - left - right, 0)  # places whose whole window has arrived
        for start in range(0, ready, step):
            yield _renumbered(ids[start : min(start + step, ready) + left + right], words)
        ids = ids[ready:]


@dataclass(frozen=True)
class TextModel:
    """A word look-up and the phrase layers above it: all that is needed to embed new text."""

    words: WordLookup
    steps: tuple[PhraseMap, ...]
    span: int
    dim: int
    turn: Array | None = None

    def turned(self, turn: Array) -> "TextModel":
        """The same model, with every vector multiplied by a k × k matrix before any pooling."""
        return replace(self, turn=turn)

    def rules(self, token_lists: bool) -> TextRules:
        rules = self.words.vocabulary.rules
        return rules.for_token_lists() if token_lists else rules

    def encode(self, word_vectors: Array, windows: Array) -> Array:
        """n × span indices into `word_vectors` to n × k rows. A negative index is a zero slot."""
        rows = Encoder(word_vectors, self.steps)(windows)
        return rows if self.turn is None else rows @ self.turn

    def token_rows(self, pieces: Iterable[bytes], token_lists: bool) -> Iterator[TokenRows]:
        """One row for each token, from the window centred on it."""
        left, right = (self.span - 1) // 2, self.span // 2
        line, step = 0, max(1, _BLOCK_VALUES // (max(self.dim, self.words.dim) * self.span))
        for ids, words in stretches(pieces, self.rules(token_lists), left, right, step):
            block = self._rows(ids, words, line)
            line = block.lines_ended
            yield block

    def _rows(self, ids: Array, words: Array, line: int) -> TokenRows:
        """The rows of the tokens whose whole window lies in `ids`, which starts in this line."""
        centre = (self.span - 1) // 2
        windows = np.lib.stride_tricks.sliding_window_view(ids, self.span)
        lines = line + np.cumsum(windows[:, centre] == LINE_END)
        is_token = windows[:, centre] >= 0
        windows = windows[is_token]
        vectors, origins = self.words.look_up(words.tolist())
        return TokenRows(
            self.encode(vectors, _within_line(windows, centre)),
            words[windows[:, centre]],
            lines[is_token],
            origins[windows[:, centre]],
            int(lines[-1]),
        )


def _renumbered(ids: Array, words: Array) -> tuple[Array, Array]:
    """The same tokens, as indices into only those words that occur."""
    used, places = np.unique(ids, return_inverse=True)
    marks = np.count_nonzero(used < 0)
    return np.where(ids < 0, ids, places - marks), words[used[marks:]]


def _within_line(windows: Array, centre: int) -> Array:
    """Blank the places that lie beyond a line end, seen from the centre."""
    beyond = windows < 0
    for side in (beyond[:, centre:], beyond[:, centre::-1]):
        np.logical_or.accumulate(side, axis=1, out=side)
    return np.where(beyond, LINE_END, windows)
