"""Turn a block of UTF-8 into token ids, without a Python object for each token.

A list of words travels as one bytes object, each word followed by LF.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from gramfold._kernels.jit import bare
from gramfold._kernels.slices import gather
from gramfold._tokens.icu import with_clauses_apart
from gramfold._tokens.marks import INNER_BREAK, LINE_END
from gramfold._tokens.rules import READY_MADE, TextRules
from gramfold._types import Array

_SLICE_BYTES = 2**18
_IS_NOT_PLAIN = bytes(not (bytes([byte]).isalnum() or byte == 10) for byte in range(256))
_MIXER = np.uint64(0x9E3779B97F4A7C15)


def take_words(words: bytes, chosen: Array) -> bytes:
    letters = np.frombuffer(words, np.uint8)
    return gather(letters, np.r_[0, np.flatnonzero(letters == 10) + 1], chosen).tobytes()


@bare
def _intern(
    text: Array, bits: int, table: Array, ids: Array, words: Array, offsets: Array, hashes: Array
) -> tuple[Any, Any]:
    """Fill the last four arrays, and return how many ids and words there are, or (−1, −1).

    `table` has 2**bits empty slots of a key and an id. It is full once `hashes` is.
    """
    # A key is the word as a number in base 257. Up to seven bytes that is the word itself, so
    # most look-ups touch one slot and nothing else. Unsigned indices skip a check for negatives.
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
                    return -1, -1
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
    return np.int64(tokens), np.int64(distinct)


def intern(text: bytes, expected: int = 0) -> tuple[Array, bytes, Array]:
    """Split on ASCII white space: ids by first appearance, the distinct words, their hashes."""
    bits = max(4, min(18, len(text).bit_length()), (2 * expected).bit_length())
    letters = np.frombuffer(text, np.uint8)
    ids, words = np.empty(len(text), np.int32), np.empty(len(text) + 1, np.uint8)
    while True:
        table, hashes = np.zeros((1 << bits, 2), np.uint64), np.empty(1 << bits - 1, np.uint64)
        offsets = np.zeros(len(hashes) + 1, np.uint64)
        tokens, distinct = _intern(letters, bits, table, ids, words, offsets, hashes)
        if tokens >= 0:
            return ids[:tokens], words[: offsets[distinct]].tobytes(), hashes[:distinct]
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
    if rules.tokenizer == "icu" and READY_MADE.encode() not in text:
        text = with_clauses_apart(text)
    run_ids, runs, _ = intern(text)
    is_plain = _are_plain(runs) & (rules.tokenizer != "chars")
    order = np.argsort(~is_plain, kind="stable")
    plain, others = (take_words(runs, each) for each in np.split(order, [is_plain.sum()]))
    spaced = [rules.spaced(text).encode() for text in _slices(others)]
    token_ids, words, _ = intern(b"".join([plain if rules.keep_case else plain.lower(), *spaced]))
    ends = np.flatnonzero(token_ids == LINE_END)
    offsets, places = np.r_[0, ends - np.arange(len(ends))], np.argsort(order, kind="stable")
    run_tokens = gather(token_ids[token_ids >= 0], offsets, places)
    return gather(run_tokens, np.r_[0, np.cumsum(np.diff(offsets)[places])], run_ids), words


def _are_plain(runs: bytes) -> Array:
    """Which runs are ASCII letters and digits alone. Most are, and each is a word as it stands."""
    ends = np.flatnonzero(np.frombuffer(runs, np.uint8) == 10)
    starts = np.r_[0, ends + 1][:-1]
    is_other = np.frombuffer(runs.translate(_IS_NOT_PLAIN), bool)
    return ~np.logical_or.reduceat(is_other, starts)


def paginate(ids: Array, distinct: int, most: int) -> tuple[Array, Array, Array, Array]:
    """Cut ids below `distinct` into pages of at most `most` words, and renumber each page.

    Returns the new ids, as uint16 with the negative marks wrapped around; the old id and the count
    of each page's words, page after page; and for each page, where its ids and its words end.
    """
    new_ids = np.empty(len(ids), np.uint16)
    old_ids, counts = np.empty(len(ids), np.int32), np.empty(len(ids), np.int32)
    entries = np.full(distinct, -1, np.int32)  # where each word was last listed
    ends = np.empty((len(ids) // most + 1, 2), np.int64)
    pages, size = _fill_pages(ids, most, entries, new_ids, old_ids, counts, ends)
    ends[pages] = len(ids), size
    return new_ids, old_ids[:size], counts[:size], ends[: pages + 1]


@bare
def _fill_pages(
    ids: Array,
    most: int,
    entries: Array,
    new_ids: Array,
    old_ids: Array,
    counts: Array,
    ends: Array,
) -> tuple[int, int]:
    """Return how many pages are full, and how many words all pages list."""
    pages = page_start = size = 0
    for place in range(len(ids)):
        word = ids[place]
        if word < 0:
            new_ids[place] = word
            continue
        if entries[word] < page_start:
            if size - page_start == most:
                ends[pages, 0], ends[pages, 1] = place, size
                pages, page_start = pages + 1, size
            entries[word], old_ids[size], counts[size] = size, word, 0
            size += 1
        counts[entries[word]] += 1
        new_ids[place] = entries[word] - page_start
    return pages, size
