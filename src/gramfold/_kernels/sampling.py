"""Seeded choices that depend on content alone, never on chunking: n-grams and subsampling."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from gramfold._kernels.jit import compiled
from gramfold._kernels.types import LINE_END, Array

HASH_RANGE = 2**64
SKETCH_SIZE = 4096


@compiled
def _absorb(state: Any, value: Any) -> Any:
    """One step of SplitMix64 on state XOR value."""
    state = (np.uint64(state) ^ np.uint64(value)) + np.uint64(0x9E3779B97F4A7C15)
    state = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    state = (state ^ (state >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return state ^ (state >> np.uint64(31))


@compiled
def hash_ngrams(ngrams: Array, seed: int) -> Array:
    hashes = np.empty(len(ngrams), np.uint64)
    for row in range(len(ngrams)):
        state = _absorb(0, seed)
        for slot in range(ngrams.shape[1]):
            state = _absorb(state, ngrams[row, slot])
        hashes[row] = state
    return hashes


@compiled
def ngrams_up_to(ids: Array, span: int, seed: int, largest: np.uint64) -> Array:
    """Every n-gram of known words within a line whose hash is at most `largest`."""
    ngrams = np.empty((len(ids), span), np.int32)
    found = known = 0
    for place in range(len(ids)):
        known = known + 1 if ids[place] >= 0 else 0
        if known >= span:
            state = _absorb(0, seed)
            for slot in range(span):
                ngrams[found, slot] = ids[place - span + 1 + slot]
                state = _absorb(state, ngrams[found, slot])
            found += state <= largest
    return ngrams[:found]


class Ngrams(NamedTuple):
    """N-grams on their way through the shuffle, in order of hash with ties by ids."""

    ids: Array  # n × span
    counts: Array  # n, or empty where nobody needs them


def no_ngrams(span: int) -> Ngrams:
    return Ngrams(np.empty((0, span), np.int32), np.empty(0, np.int64))


def add_ngrams(parts: Sequence[Ngrams], seed: int) -> Ngrams:
    """The distinct n-grams of parts in any order, with their counts added."""
    ids, counts = (np.concatenate(each) for each in zip(*parts, strict=True))
    hashes = hash_ngrams(ids, seed)
    order = np.argsort(hashes)
    hashes, ordered = hashes[order], ids.take(order, axis=0)
    first = _starts_of_runs(ordered)
    if (first[1:] & (hashes[1:] == hashes[:-1])).any():  # two n-grams share a hash
        order = order[np.lexsort((*ordered.T[::-1], hashes))]
        ordered = ids.take(order, axis=0)
        first = _starts_of_runs(ordered)
    if len(counts):
        counts = np.add.reduceat(counts[order], np.flatnonzero(first))
    return Ngrams(ordered.compress(first, axis=0), counts)


def split_ngrams(ngrams: Ngrams, cuts: Sequence[int], seed: int) -> Iterator[Ngrams]:
    """The n-grams, cut just before each of these hashes."""
    places = np.searchsorted(hash_ngrams(ngrams.ids, seed), np.array(cuts, np.uint64))
    for first, last in itertools.pairwise([0, *places.tolist(), len(ngrams.ids)]):
        yield Ngrams(ngrams.ids[first:last], ngrams.counts[first:last])


def _starts_of_runs(rows: Array) -> Array:
    first: Array = np.arange(len(rows)) == 0
    for column in rows.T:
        first[1:] |= column[1:] != column[:-1]
    return first


def smallest_hashes(hashes: Array) -> Array:
    """A sketch: the smallest distinct hashes. The sketch of joined sketches is the whole's."""
    hashes = np.sort(hashes)
    return hashes[_starts_of_runs(hashes[:, None])][:SKETCH_SIZE]


def sketch_ngrams(ids: Array, span: int, seed: int) -> Array:
    for largest in (HASH_RANGE >> 6, HASH_RANGE - 1):  # the first try spares sorting them all
        ngrams = ngrams_up_to(ids, span, seed, np.uint64(largest))
        sketch = smallest_hashes(hash_ngrams(ngrams, seed))
        if len(sketch) == SKETCH_SIZE:
            break
    return sketch


def estimate_distinct(sketch: Array) -> int:
    """Exact below the sketch's size; above it the standard error is 1.6%."""
    if len(sketch) < SKETCH_SIZE:
        return len(sketch)
    return (SKETCH_SIZE - 1) * HASH_RANGE // int(sketch[-1])


_ROLLING_BASE = np.uint64(0x9E3779B97F4A7C15)


@compiled
def sampled_passages(ids: Array, length: int, largest: np.uint64) -> Array:
    """The hashes, up to `largest`, of all runs of `length` places. Line ends count as words."""
    hashes, found = np.empty(len(ids), np.uint64), 0
    rolling, leaving = np.uint64(0), np.uint64(1)  # a polynomial, and its highest power
    for place in range(len(ids)):
        rolling = rolling * _ROLLING_BASE + np.uint64(ids[place])
        if place < length:
            leaving *= _ROLLING_BASE
        else:
            rolling -= leaving * np.uint64(ids[place - length])
        hashes[found] = _absorb(0, rolling)
        found += place >= length - 1 and hashes[found] <= largest
    return hashes[:found]


def keep_chances(counts: Array, tokens: int, threshold: float) -> Array:
    if not threshold:
        return np.ones(len(counts))
    chances: Array = np.minimum(1.0, np.sqrt(threshold * tokens / counts))
    return chances


@compiled
def subsample(ids: Array, first_index: int, chances: Array, seed: int) -> Array:
    """Drop occurrences by a hash of their index among all the corpus's tokens."""
    kept = np.empty(len(ids), np.int32)
    start = _absorb(0, seed)
    size, index = 0, first_index
    for word in ids:
        kept[size] = word
        draw = (_absorb(start, index) >> np.uint64(11)) * 2.0**-53
        size += word < 0 or draw < chances[word]
        index += word != LINE_END
    return kept[:size]
