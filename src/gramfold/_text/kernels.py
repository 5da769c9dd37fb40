"""Compiled work on text, without a Python object for each token.

In order: splitting UTF-8 into ids, cutting ids into pages, adding up lists of words, looking words
up in a vocabulary, and seeded choices that depend on content alone, never on chunking.

A list of words travels as one bytes object, each word followed by LF.
"""

import itertools
import string
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from gramfold._base.types import Array
from gramfold._linalg.jit import bare
from gramfold._linalg.kernels import gather
from gramfold._linalg.lanes import prefetch
from gramfold._text.tokenizers import (
    INNER_BREAK,
    LINE_END,
    READY_MADE,
    UNKNOWN,
    WITH_DICTIONARIES,
    TextRules,
)

_SLICE_BYTES = 2**18
_STRETCH = 2**13  # bytes whose keys stay in the first-level cache
_CLAUSE_ENDS = [mark.encode() for mark in "，。、；：“”"]
# The kinds of bytes, by the work that the text rules have with a run that holds one.
_PLAIN, _SIGN, _BEYOND_ASCII = range(3)
_MARKS = b'.,;:!?()"'  # each is a token by itself, except in a URL or a number
_ALPHANUMERIC = (string.ascii_letters + string.digits).encode()
_SHAPE_OF_BYTE = bytes.maketrans(_ALPHANUMERIC + b",;:!?", b"a" * len(_ALPHANUMERIC) + b".....")
_KIND_OF_SHAPE = bytes(
    _BEYOND_ASCII if shape > 127 else _PLAIN if shape in b"a\n" + _MARKS else _SIGN
    for shape in range(256)
)
_MIXER = np.uint64(0x9E3779B97F4A7C15)
_MIXER_INVERSE = np.uint64(pow(int(_MIXER), -1, 2**64))

BUCKETS = 2**16

_AHEAD = 4  # words; enough to hide a fetch from memory
_SLOTS_PER_WORD = 4  # so that a word that is absent mostly meets an empty slot at once

HASH_RANGE = 2**64
_UNIT_STEP = 2.0**-53  # turns the top 53 bits of a hash into a share of 1


def take_words(words: bytes, chosen: Array) -> bytes:
    letters = np.frombuffer(words, np.uint8)
    return gather(letters, np.r_[0, np.flatnonzero(letters == 10) + 1], chosen).tobytes()


@bare
def _intern(
    text: Array,
    bits: int,
    table: Array,
    keys: Array,
    ends: Array,
    ids: Array,
    words: Array,
    hashes: Array,
) -> tuple[Any, Any, Any]:
    """Fill the last three arrays, and return how much of each is used, or −1 if `hashes` is full.

    `text` ends in white space. `table` has 2**bits empty slots, each for a key and for the word's
    id and place in `words`. `keys` and `ends` are room for the words of a stretch of text.
    """
    # Unsigned indices skip a check for negatives.
    zero, one, half = np.uint64(0), np.uint64(1), np.uint64(32)
    last_slot, shift = np.uint64(len(table) - 1), np.uint64(64 - bits)
    start = key = tokens = distinct = letters = zero
    for stretch in range(0, len(text), _STRETCH):
        # First the keys, without a branch on a word's end, which could not be predicted. A key is
        # the word as a number in base 257. Up to seven bytes, that is the word itself.
        found = zero
        for place in range(np.uint64(stretch), np.uint64(min(stretch + _STRETCH, len(text)))):
            is_space = (text[place] == 32) | (np.uint8(text[place] - 9) < 5)
            keys[found], ends[found] = key, place
            found += np.uint64(is_space)
            key = (key * np.uint64(257) + np.uint64(text[place]) + one) & (
                np.uint64(is_space) - one
            )
        for at in range(found):
            ahead = keys[at + np.uint64(4 * _AHEAD)] * _MIXER
            prefetch(table, np.int64(ahead >> shift) * 2)
            length, slot = ends[at] - start, (keys[at] * _MIXER) >> shift
            whole_key = keys[at] | np.uint64(length > 7) << np.uint64(63)
            while length and table[slot, 0]:
                if table[slot, 0] == whole_key:
                    if length <= 7:
                        break
                    first, same = table[slot, 1] >> half, zero
                    while same < length and words[first + same] == text[start + same]:
                        same += one
                    if same == length and words[first + same] == 10:
                        break
                slot = (slot + one) & last_slot
            if length and not table[slot, 0]:
                if distinct == len(hashes):
                    return -1, -1, -1
                table[slot, 0], table[slot, 1] = whole_key, letters << half | distinct
                hashes[distinct] = whole_key * _MIXER
                for step in range(length):
                    words[letters + step] = text[start + step]
                words[letters + length] = 10
                letters += length + one
                distinct += one
            ids[tokens] = np.int32(table[slot, 1])
            tokens += np.uint64(length > 0)
            space = text[ends[at]]
            ids[tokens] = LINE_END if space == 10 else INNER_BREAK
            tokens += np.uint64((space == 10) | (space == 13))
            start = ends[at] + one
    return np.int64(tokens), np.int64(letters), np.int64(distinct)


def intern(text: bytes, expected: int = 0) -> tuple[Array, bytes, Array]:
    """Split on ASCII white space: ids by first appearance, the distinct words, their hashes."""
    bits = max(4, min(19, len(text).bit_length() - 2), (2 * expected).bit_length())
    letters = np.frombuffer(text + b" ", np.uint8)
    ids, words = np.empty(len(letters) + 1, np.int32), np.empty(len(letters), np.uint8)
    keys, ends = np.zeros((2, _STRETCH + 4 * _AHEAD), np.uint64)
    while True:
        table, hashes = np.zeros((1 << bits, 2), np.uint64), np.empty(1 << bits - 1, np.uint64)
        tokens, size, distinct = _intern(letters, bits, table, keys, ends, ids, words, hashes)
        if tokens >= 0:
            return ids[:tokens], words[:size].tobytes(), hashes[:distinct]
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
    if rules.splitter in WITH_DICTIONARIES:
        text = _with_clauses_apart(text)
    run_ids, runs, _ = intern(text)
    has_plain_runs = rules.splitter not in ("chars", "whitespace")
    kinds = _kinds_of(runs).clip(min=_PLAIN if has_plain_runs else _SIGN)
    order = np.argsort(kinds, kind="stable")
    by_kind = np.split(order, np.searchsorted(kinds[order], [_SIGN, _BEYOND_ASCII]))
    plain, *others = (take_words(runs, each) for each in by_kind)
    plain = _set_apart(plain, map(int.to_bytes, _MARKS))
    tokens = [rules.normalize(piece).encode() for piece in _slices(plain)]
    tokens += [rules.spaced(piece).encode() for each in others for piece in _slices(each)]
    token_ids, words, _ = intern(b"".join(tokens))
    ends = np.flatnonzero(token_ids == LINE_END)
    offsets, places = np.r_[0, ends - np.arange(len(ends))], np.argsort(order, kind="stable")
    run_tokens = gather(token_ids[token_ids >= 0], offsets, places)
    return gather(run_tokens, np.r_[0, np.cumsum(np.diff(offsets)[places])], run_ids), words


def _with_clauses_apart(text: bytes) -> bytes:
    """The same tokens. Between spaces, a Chinese clause that recurs is split only once."""
    # The first byte of the first mark is rare in other scripts, and one byte is found at once.
    if _CLAUSE_ENDS[0][:1] in text and READY_MADE.encode() not in text:
        return _set_apart(text, _CLAUSE_ENDS)
    return text


def _set_apart(text: bytes, marks: Iterable[bytes]) -> bytes:
    for mark in marks:
        text = text.replace(mark, b" " + mark + b" ")
    return text


def _kinds_of(runs: bytes) -> Array:
    """Each run's hardest byte. Most runs are plain: words as they stand, with marks around them."""
    shapes = runs.translate(_SHAPE_OF_BYTE).replace(b"a-a", b"aaa")
    shapes = shapes.replace(b".a", b"#a").replace(b".(", b"#(")  # as in 3.5 or www.(a)
    ends = np.flatnonzero(np.frombuffer(runs, np.uint8) == 10)
    starts = np.r_[0, ends + 1][:-1]
    return np.maximum.reduceat(np.frombuffer(shapes.translate(_KIND_OF_SHAPE), np.uint8), starts)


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
        ranked = b"\n".join([*map(words.__getitem__, order[:limit].tolist()), b""])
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


@bare
def absorb(state: Any, value: Any) -> Any:
    """One step of SplitMix64 on state XOR value."""
    state = (np.uint64(state) ^ np.uint64(value)) + np.uint64(0x9E3779B97F4A7C15)
    state = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    state = (state ^ (state >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return state ^ (state >> np.uint64(31))


def sampled_passages(ids: Array, word_bits: Array, least_bits: int, largest: np.uint64) -> Array:
    """A row of hash, tokens and bits for each passage whose hash is at most `largest`.

    A passage is a shortest run within a line whose words have `least_bits` in all, or a whole line
    that has fewer. Its tokens are those that no earlier passage of the line has.
    """
    found = np.empty((len(ids), 3), np.uint64)
    return found[: _fill_passages(ids, word_bits, least_bits, largest, found)]


@bare
def _fill_passages(
    ids: Array, word_bits: Array, least_bits: int, largest: np.uint64, found: Array
) -> int:
    size = first = covered = bits = 0  # the run starts at `first`; passages end before `covered`
    rolling, power = np.uint64(0), np.uint64(1)  # a polynomial, and the base to the run's length
    for place, word in enumerate(ids):
        if word != LINE_END:
            rolling, power = rolling * _MIXER + np.uint64(word + 3), power * _MIXER
            bits += word_bits[word]
            while bits - word_bits[ids[first]] >= least_bits:
                power *= _MIXER_INVERSE
                rolling -= power * np.uint64(ids[first] + 3)
                bits -= word_bits[ids[first]]
                first += 1
        if (0 < bits < least_bits) if word == LINE_END else bits >= least_bits:
            stop, hashed = place + (word != LINE_END), absorb(np.uint64(0), rolling)
            found[size, 0], found[size, 1], found[size, 2] = hashed, stop - covered, bits
            size += hashed <= largest
            covered = stop
        if word == LINE_END:
            first = covered = place + 1
            rolling, power, bits = np.uint64(0), np.uint64(1), 0
    return size


def subsample(ids: Array, first_index: int, chances: Array, seed: int) -> Array:
    """Drop occurrences by a hash of their index among all the corpus's tokens."""
    kept = np.empty(len(ids), np.int32)
    size = _fill_kept(ids, first_index, chances, np.uint64(seed % HASH_RANGE), kept)
    kept.resize(size, refcheck=False)  # which frees the rest
    return kept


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
