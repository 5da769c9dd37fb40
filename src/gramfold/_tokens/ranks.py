"""Look lists of words up in a vocabulary. Both are bytes, with LF after each word."""

import numpy as np

from gramfold._kernels.jit import bare
from gramfold._kernels.lanes import prefetch
from gramfold._tokens.marks import LINE_END, UNKNOWN
from gramfold._types import Array

_MIXER = np.uint64(0x9E3779B97F4A7C15)
_AHEAD = 4  # words; enough to hide a fetch from memory
_SLOTS_PER_WORD = 4  # so that a word that is absent mostly meets an empty slot at once


class RankTable:
    """A hash table of a vocabulary. It does not grow with the words that are looked up."""

    def __init__(self, vocabulary: bytes) -> None:
        self.words = vocabulary
        self._starts = np.r_[0, np.flatnonzero(np.frombuffer(vocabulary, np.uint8) == 10) + 1]
        self._bits = (_SLOTS_PER_WORD * len(self._starts)).bit_length()
        self._slots = np.full(1 << self._bits, UNKNOWN, np.int32)
        self._visit(vocabulary, insert=True)

    def ranks(self, words: bytes) -> Array:
        """Each word's rank in the vocabulary, or UNKNOWN."""
        return self._visit(words, insert=False)

    def _visit(self, words: bytes, insert: bool) -> Array:
        letters = np.frombuffer(self.words, np.uint8)
        listed = np.frombuffer(words, np.uint8, words.rfind(b"\n") + 1)
        ranks = np.empty(words.count(b"\n"), np.int32)
        _probe(self._slots, self._bits, letters, self._starts, listed, insert, ranks)
        return ranks


@bare
def _probe(
    slots: Array, bits: int, letters: Array, starts: Array, words: Array, insert: bool, ranks: Array
) -> None:
    """Fill `ranks` with the content of each word's slot, or with `insert` put its number there.

    `slots` has 2**bits ranks. The word of rank r is `letters[starts[r] : starts[r + 1]]`, with LF.
    """
    # First each word's home slot, without a branch on its length, which could not be predicted.
    number, key = np.uint64(0), np.uint64(0)
    for letter in words:
        ranks[number] = (key * _MIXER) >> np.uint64(64 - bits)
        key = (key * np.uint64(257) + np.uint64(letter)) * np.uint64(letter != 10)
        number += np.uint64(letter == 10)
    start = np.uint64(0)
    for at in range(len(ranks)):
        if at + 3 * _AHEAD < len(ranks):  # each of these three fetches needs the one before
            prefetch(slots, ranks[at + 3 * _AHEAD])
            prefetch(starts, slots[ranks[at + 2 * _AHEAD]])
            rank = slots[ranks[at + _AHEAD]]
            prefetch(letters, starts[0 if rank == UNKNOWN else rank])
        slot, same = np.int64(ranks[at]), np.uint64(0)
        while slots[slot] != UNKNOWN:
            first, same = np.uint64(starts[slots[slot]]), np.uint64(0)
            while letters[first + same] == words[start + same] != 10:
                same += np.uint64(1)
            if letters[first + same] == words[start + same]:
                break
            slot = (slot + 1) & (len(slots) - 1)
        if insert:
            slots[slot] = at
        ranks[at] = slots[slot]
        start += same
        while words[start] != 10:
            start += np.uint64(1)
        start += np.uint64(1)


def ranks_in(vocabulary: bytes, words: bytes) -> Array:
    return RankTable(vocabulary).ranks(words)


def to_ranks(ids: Array, words: bytes, vocabulary: bytes) -> Array:
    """Turn ids into `words` into ranks in the vocabulary, with every break a LINE_END."""
    marks = [LINE_END, UNKNOWN, LINE_END]  # reached by the negative ids
    return np.asarray(np.r_[ranks_in(vocabulary, words), marks].astype(np.int32)[ids])
