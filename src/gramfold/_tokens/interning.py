"""Turn a block of UTF-8 into token ids, without a Python object for each token.

A list of words travels as one bytes object, each word followed by LF.
"""

from collections.abc import Iterator

import numpy as np

from gramfold._kernels.jit import compiled
from gramfold._tokens.marks import INNER_BREAK, LINE_END
from gramfold._tokens.rules import TextRules
from gramfold._types import Array

_SLICE_BYTES = 2**18
_MIXER = np.uint64(0x9E3779B97F4A7C15)


def take_words(words: bytes, chosen: Array) -> bytes:
    letters = np.frombuffer(words, np.uint8)
    return _gather(letters, np.r_[0, np.flatnonzero(letters == 10) + 1], chosen).tobytes()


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
    """`intern` over uint8 text, in a table of 2**bits slots; the flag says if it sufficed."""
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


def split_block(text: bytes, rules: TextRules) -> tuple[Array, bytes]:
    """The block's ids, and the words that they index.

    No text rule looks across white space, so each distinct run between spaces goes through
    the rules once, however often it occurs.
    """
    run_ids, runs, _ = intern(text)
    token_ids, words, _ = intern(b"".join(rules.spaced(s).encode() for s in _slices(runs)))
    ends = np.flatnonzero(token_ids == LINE_END)
    run_offsets = np.r_[0, ends - np.arange(len(ends))]
    return _gather(token_ids[token_ids >= 0], run_offsets, run_ids), words


@compiled
def paginate(ids: Array, distinct: int, most: int) -> tuple[Array, Array, Array, Array]:
    """Cut ids below `distinct` into pages of at most `most` words, and renumber each page.

    Returns the new ids, as uint16 with the negative marks wrapped around; the old id and the count
    of each page's words, page after page; and for each page, where its ids and its words end.
    """
    new_ids = np.empty(len(ids), np.uint16)
    old_ids, counts = np.empty(len(ids), np.int32), np.empty(len(ids), np.int32)
    entries = np.full(distinct, -1, np.int32)  # where each word was last listed
    ends = np.empty((len(ids) // most + 1, 2), np.int64)
    pages = page_start = size = 0
    for place, word in enumerate(ids):
        if word < 0:
            new_ids[place] = word
            continue
        if entries[word] < page_start:
            if size - page_start == most:
                ends[pages] = place, size
                pages, page_start = pages + 1, size
            entries[word], old_ids[size], counts[size] = size, word, 0
            size += 1
        counts[entries[word]] += 1
        new_ids[place] = entries[word] - page_start
    ends[pages] = len(ids), size
    return new_ids, old_ids[:size], counts[:size], ends[: pages + 1]
