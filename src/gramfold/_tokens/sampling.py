"""Seeded choices that depend on content alone, never on chunking: passages and subsampling."""

from typing import Any

import numpy as np

from gramfold._kernels.jit import bare
from gramfold._tokens.marks import LINE_END
from gramfold._types import Array

HASH_RANGE = 2**64
_UNIT_STEP = 2.0**-53  # turns the top 53 bits of a hash into a share of 1


@bare
def absorb(state: Any, value: Any) -> Any:
    """One step of SplitMix64 on state XOR value."""
    state = (np.uint64(state) ^ np.uint64(value)) + np.uint64(0x9E3779B97F4A7C15)
    state = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    state = (state ^ (state >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return state ^ (state >> np.uint64(31))


_ROLLING_BASE = np.uint64(0x9E3779B97F4A7C15)


def sampled_passages(ids: Array, length: int, largest: np.uint64) -> Array:
    """The hashes, up to `largest`, of all runs of `length` places. Line ends count as words."""
    hashes = np.empty(len(ids), np.uint64)
    return hashes[: _fill_passages(ids, length, largest, hashes)]


@bare
def _fill_passages(ids: Array, length: int, largest: np.uint64, hashes: Array) -> int:
    found = 0
    rolling, leaving = np.uint64(0), np.uint64(1)  # a polynomial, and its highest power
    for place in range(len(ids)):
        rolling = rolling * _ROLLING_BASE + np.uint64(ids[place])
        if place < length:
            leaving *= _ROLLING_BASE
        else:
            rolling -= leaving * np.uint64(ids[place - length])
        hashes[found] = absorb(np.uint64(0), rolling)
        found += place >= length - 1 and hashes[found] <= largest
    return found


def keep_chances(counts: Array, tokens: int, threshold: float) -> Array:
    if not threshold:
        return np.ones(len(counts))
    chances: Array = np.minimum(1.0, np.sqrt(threshold * tokens / counts))
    return chances


def subsample(ids: Array, first_index: int, chances: Array, seed: int) -> Array:
    """Drop occurrences by a hash of their index among all the corpus's tokens."""
    kept = np.empty(len(ids), np.int32)
    return kept[: _fill_kept(ids, first_index, chances, np.uint64(seed % HASH_RANGE), kept)]


@bare
def _fill_kept(ids: Array, first_index: int, chances: Array, seed: np.uint64, kept: Array) -> int:
    start = absorb(np.uint64(0), seed)
    size, index = 0, first_index
    for word in ids:
        kept[size] = word
        draw = (absorb(start, np.uint64(index)) >> np.uint64(11)) * _UNIT_STEP
        size += word < 0 or draw < chances[word]
        index += word != LINE_END
    return size
