"""The uses of a word in a store's text, and where each came from.

A question reads stretches of the text in a fixed random order, until it has enough uses. It skips
a stretch whose pages do not list the word. Queries come through here, so it imports no numba.
"""

import functools
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from gramfold._base.errors import UsageError
from gramfold._base.table import Table, display_width, format_cell, quoted
from gramfold._base.types import Array
from gramfold._engine.arrays import StoredArray
from gramfold._engine.stage import Stage
from gramfold._model.contents import Contents
from gramfold._model.keys import Vocabulary
from gramfold._model.migrate import segment_arrays, segment_names
from gramfold._model.store import Store, file_names
from gramfold._model.uses import LONGEST_TERM
from gramfold._text.tokenizers import INNER_BREAK, LINE_END, UNKNOWN

REACH = 20  # tokens on each side of a use
_STRETCH = 2**21  # places; unlike pages, stretches do not depend on the blocks of the build
_LEAST_STRETCHES = 8  # so that no one part of the corpus speaks for all of it
_HELD_CHUNKS = 64  # of 4 MiB or less
_LOST_WORD = "[…]"  # one that the store's format did not keep
_PRINTED_CHARACTERS = 44  # on each side


@dataclass(frozen=True)
class Passages:
    """Some uses of one word or term."""

    tokens: Sequence[str]
    places: Array  # of each use's first token, counted through all segments
    around: Array  # n × 2·REACH strings in the text's order, and None beyond the use's line

    @property
    def key(self) -> str:
        return " ".join(self.tokens)

    def __len__(self) -> int:
        return len(self.places)

    def take(self, rows: Array | slice) -> "Passages":
        return Passages(self.tokens, self.places[rows], self.around[rows])

    def sample(self, most: int) -> "Passages":
        return self.take(_sample(np.arange(len(self)), most))

    def parts(self, row: int, reach: int = REACH) -> tuple[str, str, str]:
        """What stands to the left, the word, and what stands to the right."""
        left, right = np.split(self.around[row, REACH - reach : REACH + reach], 2)
        return " ".join(filter(None, left)), self.key, " ".join(filter(None, right))


def _sample(numbers: Array, most: int) -> Array:
    return np.sort(np.random.default_rng(0).permutation(numbers)[:most])


def _cut_at_line_ends(around: Array) -> Array:
    """Blank all that lies beyond a None, seen from the middle."""
    is_beyond = np.equal(around, np.array(None))
    for side in (is_beyond[:, REACH:], is_beyond[:, REACH - 1 :: -1]):
        np.logical_or.accumulate(side, axis=1, out=side)
    return np.where(is_beyond, np.array(None), around)


class Concordance(Table):
    """Rows of (left, word, right, source). In a terminal, the word stands in one column."""

    def __str__(self) -> str:
        lefts = [format_cell(row[0][-_PRINTED_CHARACTERS:]) for row in self]
        widest = max(map(display_width, lefts), default=0)
        rows = [
            (" " * (widest - display_width(left)) + left, word, right[:_PRINTED_CHARACTERS], source)
            for left, (_, word, right, source) in zip(lefts, self, strict=True)
        ]
        shown = 4 if any(row[3] for row in self) else 3
        return str(Table(self.columns[:shown], (row[:shown] for row in rows)))


class _Chunks:
    """Holds the chunks that were read last, for the next question."""

    def __init__(self) -> None:
        self.read = functools.lru_cache(_HELD_CHUNKS)(StoredArray.read_chunk)

    def __reduce__(self) -> tuple[type["_Chunks"], tuple[()]]:
        return _Chunks, ()  # a copy of the model starts without them


class _Segment:
    """One batch of text (docs/formats.md). Its places start at `start`."""

    def __init__(self, stage: Stage, start: int, names: list[str] | None, chunks: _Chunks) -> None:
        self._arrays, self._names, self._chunks = segment_arrays(stage), names, chunks
        self._ids, self._pages = self._arrays["ids"], self._arrays["pages"][:]
        self.start, self.stop = start, start + len(self._ids)
        marks = np.array([LINE_END, INNER_BREAK, UNKNOWN]).astype(self._ids.dtype)
        self._line_end, self._inner_break, self._unknown = marks
        self._numbering = "record" if "other records" in stage.summary["notes"] else "line"

    def _read(self, name: str, start: int, stop: int) -> Array:
        array = self._arrays[name]
        if isinstance(array, np.ndarray) or start == stop:
            return np.asarray(array[start:stop])
        rows = array.chunk_rows
        chunks = range(start // rows, (stop - 1) // rows + 1)
        parts = [
            self._chunks.read(array, at)[max(start - at * rows, 0) : stop - at * rows]
            for at in chunks
        ]
        return np.concatenate(parts)

    def _page_of(self, places: Array | int) -> Array:
        return np.asarray(np.searchsorted(self._pages[:, 0], places, side="right") - 1)

    def _letters(self, page: int) -> bytes:
        """The page's words, each between two LFs."""
        return b"\n" + self._read("letters", *self._pages[page : page + 2, 2]).tobytes()

    def find(self, token: str, start: int, stop: int) -> Iterator[Array]:
        """The places of a token within these bounds."""
        start, stop = max(start, self.start) - self.start, min(stop, self.stop) - self.start
        entry = f"\n{token}\n".encode(errors="replace")
        for page in (
            range(self._page_of(start), self._page_of(stop - 1) + 1) if start < stop else ()
        ):
            letters = self._letters(page)
            if (found := letters.find(entry)) >= 0:
                low, high = np.clip(self._pages[page : page + 2, 0], start, stop)
                is_use = self._read("ids", low, high) == letters.count(b"\n", 0, found)
                yield self.start + low + np.flatnonzero(is_use)

    def words_at(self, places: Array) -> Array:
        """The token at each of these places, or None for a line end."""
        places = places - self.start
        words, pages = np.full(len(places), None), self._page_of(places)
        for page in np.unique(pages).tolist():
            own = np.flatnonzero(pages == page)
            codes, which = np.unique(self._codes_at(places[own]), return_inverse=True)
            words[own] = np.array(self._spelled(page, codes), object)[which]
        return words

    def _codes_at(self, places: Array) -> Array:
        chunks, rows = np.divmod(places, self._ids.chunk_rows)
        codes = np.empty(len(places), self._ids.dtype)
        for chunk in np.unique(chunks).tolist():
            codes[chunks == chunk] = self._chunks.read(self._ids, chunk)[rows[chunks == chunk]]
        return codes

    def _spelled(self, page: int, codes: Array) -> list[str | None]:
        letters = self._letters(page)
        bounds = np.flatnonzero(np.frombuffer(letters, np.uint8) == ord("\n"))
        marks = {self._line_end: None, self._inner_break: None, self._unknown: _LOST_WORD}
        return [
            marks[code] if code in marks else letters[bounds[code] + 1 : bounds[code + 1]].decode()
            for code in codes.tolist()
        ]

    def sources(self, places: Array) -> list[str | None]:
        if self._names is None or "page_records" not in self._arrays:
            return [None] * len(places)
        places = places - self.start
        pages, before = self._page_of(places), np.cumsum([0, *self._arrays["page_records"][:]])
        records = before[pages]
        for page in np.unique(pages).tolist():
            own, first = pages == page, self._pages[page, 0]
            ends = np.flatnonzero(self._read("ids", first, places[own].max()) == self._line_end)
            records[own] += np.searchsorted(ends, places[own] - first)
        firsts = np.r_[0, np.cumsum(self._arrays["file_records"][:])]
        files = np.searchsorted(firsts, records, side="right") - 1
        return [
            f"{self._names[file]}, {self._numbering} {record - firsts[file] + 1}"
            for file, record in zip(files, records, strict=True)
        ]


class StoredText:
    """All the text of a model."""

    def __init__(self, contents: Contents, vocabulary: Vocabulary) -> None:
        stage = contents.stages_for("text").vocabulary
        names = file_names(Store(contents.location), contents.name)
        self.vocabulary, self.tokens, self.length = vocabulary, contents.words.tokens, 0
        self._segments: list[_Segment] = []
        chunks = _Chunks()
        for name in segment_names(stage):
            segment = _Segment(stage.sibling(name), self.length, names.get(name), chunks)
            self._segments.append(segment)
            self.length = segment.stop
        starts = np.random.default_rng(0).permutation(np.arange(0, self.length, _STRETCH))
        self._stretches = [(at, min(at + _STRETCH, self.length)) for at in starts.tolist()]

    def uses(self, word: str | Sequence[str], most: int) -> Passages:
        """All uses of a word or of any run of tokens, or else `most` at random. In text order."""
        tokens = self.vocabulary.tokens(word)
        if not 1 <= len(tokens) <= LONGEST_TERM:
            name = quoted(" ".join(tokens))
            raise UsageError(f"expected one word or term, but {name} has {len(tokens):,} tokens")
        found: list[Array] = []
        for stretch in self._stretches:
            if len(places := self._starts_of(tokens, *stretch)):
                found.append(places)
            if len(found) >= _LEAST_STRETCHES and sum(map(len, found)) >= most:
                break
        if not found:
            raise UsageError(self._absence(tokens))
        places = _sample(np.concatenate(found), most)
        steps = np.r_[-REACH:0, len(tokens) : len(tokens) + REACH]
        around = self._words_at((places[:, None] + steps).ravel()).reshape(len(places), -1)
        return Passages(tokens, places, _cut_at_line_ends(around))

    def _absence(self, tokens: Sequence[str]) -> str:
        problem = f"{quoted(' '.join(tokens))} does not occur in the model's text"
        unknown = [token for token in tokens if token not in self.vocabulary.ranks]
        return f"{problem}, and {self.vocabulary.unknown(unknown[0])}" if unknown else problem

    def _starts_of(self, tokens: Sequence[str], start: int, stop: int) -> Array:
        ranks = [self.vocabulary.ranks.get(token, len(self.vocabulary)) for token in tokens]
        rarest = int(np.argmax(ranks))
        found = (segment.find(tokens[rarest], start, stop) for segment in self._segments)
        starts: Array = np.concatenate([np.empty(0, int), *itertools.chain(*found)]) - rarest
        for step, token in enumerate(tokens):
            if step != rarest:
                starts = starts[self._words_at(starts + step) == token]
        return starts

    def _by_segment(self, places: Array) -> Iterator[tuple[_Segment, Array]]:
        for segment in self._segments:
            if len(own := np.flatnonzero((places >= segment.start) & (places < segment.stop))):
                yield segment, own

    def _words_at(self, places: Array) -> Array:
        words = np.full(len(places), None)
        for segment, own in self._by_segment(places):
            words[own] = segment.words_at(places[own])
        return words

    def concordance(self, passages: Passages) -> Concordance:
        sources = np.full(len(passages), None)
        for segment, own in self._by_segment(passages.places):
            sources[own] = segment.sources(passages.places[own])
        rows = ((*passages.parts(row), source) for row, source in enumerate(sources))
        return Concordance(("left", "word", "right", "source"), rows)
