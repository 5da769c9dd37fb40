"""From a stream of text to a vector for each token's window, and to one for each line."""

import functools
import itertools
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gramfold._base.batching import joined_bytes
from gramfold._base.types import Array, dense
from gramfold._engine.memory import return_freed_memory
from gramfold._linalg.projection import Projection, normalize_rows
from gramfold._model.lookup import VectorOrigin, WordLookup
from gramfold._model.stack import Encoder
from gramfold._model.uses import beyond_line
from gramfold._text.tokenizers import INNER_BREAK, LINE_END, TextRules

POOLS = ("none", "max", "mean", "weighted")
_BLOCK_VALUES = 2**21  # of the windows that are encoded at once
# The distinct words of a batch are split, looked up and spelled once, so large batches are quicker.
_BATCH_BYTES = 2**23
_POOLED_VALUES = 2**23  # of pooled rows at once: a batch may hold millions of empty lines
_SPELLED_AT_ONCE = 2**13


def _split_piece(text: bytes, rules: TextRules) -> tuple[Array, list[str]]:
    """A piece of text as indices into its distinct words, with negative marks for line ends."""
    from gramfold._text.kernels import split_block  # numba stays off the path of a query

    ids, words = split_block(text, rules)
    return ids, words.decode().split("\n")[:-1]


def stretches(
    pieces: Iterable[bytes], rules: TextRules, left: int, right: int, step: int
) -> Iterator[tuple[Array, Array]]:
    """The text in stretches of at most `step` places, as ids and the words that they index.

    Each stretch also has the `left` places before it and the `right` places after it.
    """
    ids, words = np.full(left, INNER_BREAK, np.int32), np.empty(0, object)
    split = (_split_piece(text, rules) for text in pieces)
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


def _renumbered(ids: Array, words: Array) -> tuple[Array, Array]:
    """The same tokens, as indices into only those words that occur."""
    used, places = np.unique(ids, return_inverse=True)
    marks = np.count_nonzero(used < 0)
    return np.where(ids < 0, ids, places - marks), words[used[marks:]]


class _TokenRows(NamedTuple):
    vectors: Array
    tokens: Array
    lines: Array
    unknown: Array  # whether each token is outside the vocabulary
    spelled: Array  # and whether it has a vector all the same
    lines_ended: int  # by the end of this block


@dataclass
class Tally:
    """What was met while a text was embedded."""

    tokens: int = 0
    unknown: int = 0  # tokens outside the vocabulary
    spelled: int = 0  # those of them that got a vector from their spelling
    empty: int = 0  # pooled rows of zeros


@dataclass(frozen=True)
class TextModel:
    """A word look-up and the phrase layers above it: all that is needed to embed new text."""

    words: WordLookup
    steps: tuple[Projection, ...]
    span: int
    dim: int
    turn: Array | None = None  # k × k: it multiplies every window's vector

    def rules(self, token_lists: bool) -> TextRules:
        rules = self.words.vocabulary.rules
        return rules.for_token_lists() if token_lists else rules

    def encode(self, word_vectors: Array, windows: Array) -> Array:
        """n × span indices into `word_vectors` to n × k rows. A negative index is a zero slot."""
        rows = Encoder.of(word_vectors, self.steps)(windows)
        return rows if self.turn is None else rows @ self.turn

    def token_rows(
        self, pieces: Iterable[bytes], rules: TextRules, tally: Tally
    ) -> Iterator[_TokenRows]:
        """One row for each token, from the window centred on it."""
        left, right = (self.span - 1) // 2, self.span // 2
        line, step = 0, max(1, _BLOCK_VALUES // (max(self.dim, self.words.dim) * self.span))
        for ids, words in stretches(pieces, rules, left, right, step):
            windows = np.lib.stride_tricks.sliding_window_view(ids, self.span)
            lines = line + np.cumsum(windows[:, left] == LINE_END)
            line, is_token = int(lines[-1]), windows[:, left] >= 0
            windows = windows[is_token]
            vectors, origins = self.words.look_up(words.tolist())
            rows = self.encode(vectors, np.where(beyond_line(windows < 0, left), LINE_END, windows))
            centres = windows[:, left]
            unknown = origins[centres] != VectorOrigin.TABLE
            spelled = origins[centres] == VectorOrigin.SPELLING
            tally.tokens += len(rows)
            tally.unknown += int(unknown.sum())
            tally.spelled += int(spelled.sum())
            yield _TokenRows(rows, words[centres], lines[is_token], unknown, spelled, line)


def pooled_rows(
    model: TextModel, pieces: Iterable[bytes], token_lists: bool, pool: str, tally: Tally
) -> Iterator[Array]:
    """Blocks of float32 rows, one row for each line. A line without a usable word gives zeros."""
    if pool == "weighted":
        blocks = _weighted_rows(model.words, pieces, model.rules(token_lists), tally)
    else:
        blocks = _window_rows(model.token_rows(pieces, model.rules(token_lists), tally), pool)
    for block in blocks:
        tally.empty += len(block) - int(np.count_nonzero(block.any(axis=1)))
        yield block


def _window_rows(blocks: Iterable[_TokenRows], pool: str) -> Iterator[Array]:
    """Each line's maximum or mean over its tokens' rows. A line may span many blocks."""
    combine = np.maximum if pool == "max" else np.add
    first_line, open_row, open_count = 0, np.empty(0), 0
    for block in blocks:
        lines = block.lines - first_line
        pooled = np.zeros((block.lines_ended - first_line + 1, block.vectors.shape[1]))
        counts = np.bincount(lines, minlength=len(pooled))
        if len(lines):
            starts = np.flatnonzero(np.diff(lines, prepend=-1))
            pooled[lines[starts]] = combine.reduceat(block.vectors, starts, axis=0)
        if open_count:
            pooled[0] = combine(pooled[0], open_row) if counts[0] else open_row
            counts[0] += open_count
        first_line, open_row, open_count = block.lines_ended, pooled[-1], counts[-1]
        scale = 1 if pool == "max" else np.maximum(counts[:-1, None], 1)
        yield (pooled[:-1] / scale).astype(np.float32)


def _weighted_rows(
    words: WordLookup, pieces: Iterable[bytes], rules: TextRules, tally: Tally
) -> Iterator[Array]:
    """Each line's weighted sum of word vectors, at unit length; see `TextWeighting`."""
    open_sum, step = np.zeros(words.dim), max(1, _POOLED_VALUES // words.dim)
    for ids, distinct in _split_ahead(merged(pieces), rules):
        sums_of = functools.partial(
            _weighted_sums, words, distinct, words.ranks_of(distinct), tally
        )
        tokens, marks = ids[ids >= 0], np.flatnonzero(ids < 0)
        ends = np.flatnonzero(ids[marks] == LINE_END)
        bounds = np.r_[0, marks[ends] - ends]  # of the lines, among the tokens
        for start in range(0, len(ends), step):
            sums = sums_of(tokens, bounds[start : start + step + 1])
            sums[0] += open_sum
            open_sum[:] = 0
            yield normalize_rows(words.document_weighting.whitened(sums))
        open_sum += sums_of(tokens, np.array([bounds[-1], len(tokens)]))[0]


def _weighted_sums(
    lookup: WordLookup, words: list[str], ranks: Array, tally: Tally, tokens: Array, bounds: Array
) -> Array:
    """Σ weight · (vector − centre) for each stretch of `tokens` between two bounds.

    `tokens` index `words`, which have these `ranks` in the vocabulary.
    """
    import scipy.sparse

    weighting, table = lookup.document_weighting, lookup.table.hold()
    tokens, bounds = tokens[bounds[0] : bounds[-1]], bounds - bounds[0]
    ranks = ranks[tokens]
    unknown = np.flatnonzero(ranks < 0)
    ranks[unknown] = 0
    factors = weighting.weights[ranks]
    factors[unknown] = 0
    known = scipy.sparse.csr_matrix((factors, ranks, bounds), (len(bounds) - 1, table.shape[0]))
    sums = dense(known @ table)
    sums -= np.outer(known.sum(axis=1), weighting.centre)
    tally.tokens += len(tokens)
    tally.unknown += len(unknown)
    if not lookup.can_spell:
        return sums
    new, columns = np.unique(tokens[unknown], return_inverse=True)
    entries = np.ones(len(unknown), np.float32), columns, np.searchsorted(unknown, bounds)
    uses = scipy.sparse.csr_matrix(entries, (len(sums), len(new))).tocsc()
    for start in range(0, len(new), _SPELLED_AT_ONCE):
        batch = slice(start, start + _SPELLED_AT_ONCE)
        vectors, origins = lookup.weighted_rows([words[at] for at in new[batch]])
        sums += uses[:, batch] @ vectors
        is_spelled = origins == VectorOrigin.SPELLING
        tally.spelled += int(uses[:, batch][:, is_spelled].sum(dtype=np.int64))
    return sums


def merged(pieces: Iterable[bytes]) -> Iterator[bytes]:
    for batch in joined_bytes(pieces, _BATCH_BYTES):
        yield batch
        return_freed_memory()  # or the gaps that each batch leaves would add up


def _split_ahead(batches: Iterable[bytes], rules: TextRules) -> Iterator[tuple[Array, list[str]]]:
    """Each batch's ids and words. A thread splits the next batch while the caller sums this one."""
    with ThreadPoolExecutor(1) as thread:
        current = None
        for batch in batches:
            previous, current = current, thread.submit(_split_piece, batch, rules)
            if previous:
                yield previous.result()
        if current:
            yield current.result()
