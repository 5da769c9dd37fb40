"""Lists of words with their counts: adding, ranking, and dealing them out by hash."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gramfold._tokens.interning import intern, split_block, take_words
from gramfold._tokens.rules import TextRules
from gramfold._types import Array

BUCKETS = 2**16


@dataclass(frozen=True)
class WordCounts:
    words: bytes
    counts: Array

    def take(self, chosen: Array) -> "WordCounts":
        return WordCounts(take_words(self.words, chosen), self.counts[chosen])

    def ranked(self, limit: int | None) -> "WordCounts":
        """By count, descending, with ties by code point (which is UTF-8's byte order)."""
        candidates = self
        if limit is not None and limit < len(self.counts):
            least = np.partition(self.counts, -limit)[-limit]
            candidates = self.take(np.flatnonzero(self.counts >= least))
        words = candidates.words.split(b"\n")[:-1]
        order = np.array(sorted(range(len(words)), key=words.__getitem__), dtype=np.int64)
        order = order[np.argsort(-candidates.counts[order], kind="stable")]
        # Not `take`: this runs on the client, which would pay for numba's slow first call.
        ranked = b"".join(words[index] + b"\n" for index in order[:limit].tolist())
        return WordCounts(ranked, candidates.counts[order[:limit]])


def count_words(text: bytes, rules: TextRules) -> WordCounts:
    ids, words = split_block(text, rules)
    return WordCounts(words, np.bincount(ids[ids >= 0]))


def join_word_counts(parts: Sequence[WordCounts]) -> WordCounts:
    words = b"".join(part.words for part in parts)
    return WordCounts(words, np.concatenate([part.counts for part in parts], dtype=np.int64))


def add_word_counts(parts: Sequence[WordCounts]) -> WordCounts:
    return _sums_and_hashes(parts)[0]


def _sums_and_hashes(parts: Sequence[WordCounts]) -> tuple[WordCounts, Array]:
    joined = join_word_counts(parts)
    ids, words, hashes = intern(joined.words, len(joined.counts))
    counts = np.zeros(len(hashes), np.int64)
    np.add.at(counts, ids[::2], joined.counts)  # every other id marks the LF after a word
    return WordCounts(words, counts), hashes


class Bucketed(NamedTuple):
    """Distinct words in order of their hash buckets, as they travel through the shuffle."""

    buckets: Array
    counts: Array
    letters: Array

    def word_counts(self) -> WordCounts:
        return WordCounts(self.letters.tobytes(), self.counts)


NO_WORDS = Bucketed(np.empty(0, np.uint16), np.empty(0, np.uint8), np.empty(0, np.uint8))


def bucketed(parts: Sequence[WordCounts]) -> Bucketed:
    total, hashes = _sums_and_hashes(parts)
    # The hash's top bits place a word in `intern`'s table; one bucket must not crowd them.
    buckets = (hashes >> np.uint64(24)).astype(np.uint16)
    order = np.argsort(buckets, kind="stable")
    total = total.take(order)
    counts = total.counts.astype(np.min_scalar_type(total.counts.max(initial=0)))
    return Bucketed(buckets[order], counts, np.frombuffer(total.words, np.uint8))


def add_bucketed(parts: Sequence[Bucketed]) -> Bucketed:
    return bucketed([part.word_counts() for part in parts])


def split_bucketed(words: Bucketed, cuts: Sequence[int]) -> Iterator[Bucketed]:
    bounds = [0, *np.searchsorted(words.buckets, cuts).tolist(), len(words.buckets)]
    offsets = np.r_[0, np.flatnonzero(words.letters == 10) + 1]
    for first, last in itertools.pairwise(bounds):
        letters = words.letters[offsets[first] : offsets[last]]
        yield Bucketed(words.buckets[first:last], words.counts[first:last], letters)
