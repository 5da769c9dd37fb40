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
_FNV_START, _FNV_PRIME = np.uint64(0xCBF29CE484222325), np.uint64(0x100000001B3)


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
        return candidates.take(order[:limit])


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
def _intern(text: Array, slots: int) -> tuple[Array, Array, Array, bool]:
    table = np.full(slots, -1, np.int32)
    hashes = np.empty(slots // 2, np.uint64)
    offsets = np.zeros(slots // 2 + 1, np.int64)
    words = np.empty(len(text) + 1, np.uint8)
    ids = np.empty(len(text), np.int32)
    place = tokens = distinct = 0
    while place < len(text):
        start, state = place, _FNV_START
        while place < len(text):
            byte = text[place]
            if byte <= 32 and (byte == 32 or 9 <= byte <= 13):
                break
            state = (state ^ np.uint64(byte)) * _FNV_PRIME
            place += 1
        length = place - start
        if length:
            slot = np.int64(state ^ (state >> np.uint64(29))) & (slots - 1)
            while table[slot] >= 0:
                word = table[slot]
                if hashes[word] == state and offsets[word + 1] - offsets[word] == length + 1:
                    same = 0
                    while same < length and words[offsets[word] + same] == text[start + same]:
                        same += 1
                    if same == length:
                        break
                slot = (slot + 1) & (slots - 1)
            if table[slot] < 0:
                if distinct == len(hashes):
                    return ids, words, hashes, False
                table[slot], hashes[distinct] = distinct, state
                for step in range(length):
                    words[offsets[distinct] + step] = text[start + step]
                words[offsets[distinct] + length] = 10
                offsets[distinct + 1] = offsets[distinct] + length + 1
                distinct += 1
            ids[tokens] = table[slot]
            tokens += 1
        if place < len(text) and (text[place] == 10 or text[place] == 13):
            ids[tokens] = LINE_END if text[place] == 10 else INNER_BREAK
            tokens += 1
        place += 1
    return ids[:tokens], words[: offsets[distinct]], hashes[:distinct], True


def intern(text: bytes) -> tuple[Array, bytes, Array]:
    """Split on ASCII white space: ids by first appearance, the distinct words, their hashes."""
    slots = 1 << min(19, max(4, len(text).bit_length()))
    while True:
        ids, words, hashes, fits = _intern(np.frombuffer(text, np.uint8), slots)
        if fits:
            return ids, words.tobytes(), hashes
        slots *= 4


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


def add_word_counts(parts: Sequence[WordCounts]) -> WordCounts:
    ids, words, hashes = intern(b"".join(part.words for part in parts))
    counts = np.zeros(len(hashes), np.int64)
    np.add.at(counts, ids[::2], np.concatenate([part.counts for part in parts]))
    return WordCounts(words, counts)


def to_ranks(ids: Array, words: bytes, vocabulary: bytes) -> Array:
    """Turn ids into `words` into ranks in the vocabulary, with every break a LINE_END."""
    size = vocabulary.count(b"\n")
    ranks = intern(vocabulary + words)[0][2 * size :: 2]
    marks = [LINE_END, UNKNOWN, LINE_END]  # reached by the negative ids
    lookup = np.r_[np.where(ranks < size, ranks, UNKNOWN), marks].astype(np.int32)
    return np.asarray(lookup[ids])
