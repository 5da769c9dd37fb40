"""Turn a block of UTF-8 into token ids, without a Python object for each token.

A list of words travels as one bytes object, each word followed by LF.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from gramfold._kernels.jit import compiled
from gramfold._kernels.text import TextRules
from gramfold._kernels.types import INNER_BREAK, LINE_END, UNKNOWN, Array

BUCKETS = 256
_SLICE_BYTES = 2**18
_MIXER = np.uint64(0x9E3779B97F4A7C15)


@dataclass(frozen=True)
class WordCounts:
    words: bytes
    counts: Array

    def take(self, chosen: Array) -> "WordCounts":
        letters = np.frombuffer(self.words, np.uint8)
        offsets = np.r_[0, np.flatnonzero(letters == 10) + 1]
        return WordCounts(_gather(letters, offsets, chosen).tobytes(), self.counts[chosen])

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


@compiled
def _gather(values: Array, offsets: Array, chosen: Array) -> Array:
    """Concatenate the chosen slices of `values`; a negative choice stands for itself."""
    size = 0
    for choice in chosen:
        size += 1 if choice < 0 else offsets[choice + 1] - offsets[choice]
    out = np.empty(size, values.dtype)
    size = 0
    for choice in chosen:
        if choice < 0:
            out[size] = choice
            size += 1
            continue
        for place in range(offsets[choice], offsets[choice + 1]):
            out[size] = values[place]
            size += 1
    return out


@compiled
def _intern(text: Array, bits: int) -> tuple[Array, Array, Array, bool]:
    # A key is the word as a number in base 257. Up to seven bytes that is the word itself, so
    # most look-ups touch one slot and nothing else. Unsigned indices skip a check for negatives.
    table = np.zeros((1 << bits, 2), np.uint64)  # key, id
    hashes = np.empty(len(table) // 2, np.uint64)
    offsets = np.zeros(len(hashes) + 1, np.uint64)
    words, ids = np.empty(len(text) + 1, np.uint8), np.empty(len(text), np.int32)
    one, size, last_slot = np.uint64(1), np.uint64(len(text)), np.uint64(len(table) - 1)
    place = tokens = distinct = np.uint64(0)
    while place < size:
        start, key, byte = place, np.uint64(0), np.uint8(0)
        while place < size:
            byte = text[place]
            if byte <= 32 and (byte == 32 or 9 <= byte <= 13):
                break
            key = key * np.uint64(257) + np.uint64(byte) + one
            place += one
        length = place - start
        if length > 0:
            key |= np.uint64(length > 7) << np.uint64(63)
            slot = (key * _MIXER) >> np.uint64(64 - bits)
            while table[slot, 0]:
                if table[slot, 0] == key:
                    if length <= 7:
                        break
                    first, same = offsets[table[slot, 1]], np.uint64(0)
                    while same < length and words[first + same] == text[start + same]:
                        same += one
                    if same == length and words[first + same] == 10:
                        break
                slot = (slot + one) & last_slot
            if not table[slot, 0]:
                if distinct == len(hashes):
                    return ids, words, hashes, False
                table[slot, 0], table[slot, 1], hashes[distinct] = key, distinct, key * _MIXER
                for step in range(length):
                    words[offsets[distinct] + step] = text[start + step]
                words[offsets[distinct] + length] = 10
                offsets[distinct + one] = offsets[distinct] + length + one
                distinct += one
            ids[tokens] = table[slot, 1]
            tokens += one
        if byte == 10 or byte == 13:
            ids[tokens] = LINE_END if byte == 10 else INNER_BREAK
            tokens += one
        place += one
    return ids[:tokens], words[: offsets[distinct]], hashes[:distinct], True


def intern(text: bytes, expected: int = 0) -> tuple[Array, bytes, Array]:
    """Split on ASCII white space: ids by first appearance, the distinct words, their hashes."""
    bits = max(4, min(18, len(text).bit_length()), (2 * expected).bit_length())
    while True:
        ids, words, hashes, fits = _intern(np.frombuffer(text, np.uint8), bits)
        if fits:
            return ids, words.tobytes(), hashes
        bits += 1 + (bits < 22)


def _slices(words: bytes) -> Iterator[str]:
    start = 0
    while start < len(words):
        stop = words.find(b"\n", start + _SLICE_BYTES) + 1 or len(words)
        yield words[start:stop].decode()
        start = stop


def tokenize_block(text: bytes, rules: TextRules) -> tuple[Array, WordCounts, Array]:
    """The block's ids, the words they index, and the offsets of those words' hash buckets.

    No text rule looks across white space, so each distinct run between spaces goes through
    the rules once, however often it occurs.
    """
    run_ids, runs, _ = intern(text)
    token_ids, words, hashes = intern(b"".join(rules.spaced(s).encode() for s in _slices(runs)))
    ends = np.flatnonzero(token_ids == LINE_END)
    run_offsets = np.r_[0, ends - np.arange(len(ends))]
    buckets = ((hashes >> np.uint64(24)) % np.uint64(BUCKETS)).astype(np.uint8)
    order = np.argsort(buckets, kind="stable")
    renumbered = np.empty(len(order), np.int32)
    renumbered[order] = np.arange(len(order))
    ids = _gather(renumbered[token_ids[token_ids >= 0]], run_offsets, run_ids)
    counts = np.bincount(ids[ids >= 0], minlength=len(order))
    words_by_bucket = WordCounts(words, order).take(order).words
    bucket_offsets = np.r_[0, np.cumsum(np.bincount(buckets, minlength=BUCKETS))]
    return ids, WordCounts(words_by_bucket, counts), bucket_offsets


def join_word_counts(parts: Sequence[WordCounts]) -> WordCounts:
    words = b"".join(part.words for part in parts)
    return WordCounts(words, np.concatenate([part.counts for part in parts]))


def add_word_counts(parts: Sequence[WordCounts]) -> WordCounts:
    joined = join_word_counts(parts)
    ids, words, hashes = intern(joined.words, len(joined.counts) // 2)
    counts = np.zeros(len(hashes), np.int64)
    np.add.at(counts, ids[::2], joined.counts)
    return WordCounts(words, counts)


def to_ranks(ids: Array, words: bytes, vocabulary: bytes) -> Array:
    """Turn ids into `words` into ranks in the vocabulary, with every break a LINE_END."""
    size = vocabulary.count(b"\n")
    ranks = intern(vocabulary + words, size + size // 4)[0][2 * size :: 2]
    marks = [LINE_END, UNKNOWN, LINE_END]  # reached by the negative ids
    lookup = np.r_[np.where(ranks < size, ranks, UNKNOWN), marks].astype(np.int32)
    return np.asarray(lookup[ids])
