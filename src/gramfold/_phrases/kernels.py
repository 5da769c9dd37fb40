"""Hash, count and sketch n-grams, so that their sample never depends on the blocks."""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from gramfold._kernels.jit import bare
from gramfold._tokens.sampling import HASH_RANGE, absorb
from gramfold._types import Array

SKETCH_SIZE = 4096


def hash_ngrams(ngrams: Array, seed: int) -> Array:
    hashes = np.empty(len(ngrams), np.uint64)
    _fill_hashes(ngrams, np.uint64(seed % HASH_RANGE), hashes)
    return hashes


@bare
def _fill_hashes(ngrams: Array, seed: np.uint64, hashes: Array) -> None:
    for row in range(len(ngrams)):
        state = absorb(np.uint64(0), seed)
        for slot in range(ngrams.shape[1]):
            state = absorb(state, np.uint64(ngrams[row, slot]))
        hashes[row] = state


def ngrams_up_to(ids: Array, span: int, seed: int, largest: np.uint64) -> Array:
    """Every n-gram of known words within a line whose hash is at most `largest`."""
    ngrams = np.empty((len(ids), span), np.int32)
    return ngrams[: _fill_ngrams(ids, np.uint64(seed % HASH_RANGE), largest, ngrams)]


@bare
def _fill_ngrams(ids: Array, seed: np.uint64, largest: np.uint64, ngrams: Array) -> int:
    span = ngrams.shape[1]
    found = known = 0
    for place in range(len(ids)):
        known = known + 1 if ids[place] >= 0 else 0
        if known >= span:
            state = absorb(np.uint64(0), seed)
            for slot in range(span):
                ngrams[found, slot] = ids[place - span + 1 + slot]
                state = absorb(state, np.uint64(ngrams[found, slot]))
            found += state <= largest
    return found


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
