"""The uses of a word in a store's text, and where each came from.

A question reads stretches of the text in a fixed random order, until it has enough uses. It skips
a stretch whose pages do not list the word. Queries come through here, so it imports no numba.
"""

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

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
from gramfold._model.uses import LONGEST_TERM, beyond_line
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


def one_term(tokens: Sequence[str]) -> Sequence[str]:
    if not 1 <= len(tokens) <= LONGEST_TERM:
        name = quoted(" ".join(tokens))
        raise UsageError(f"expected one word or term, but {name} has {len(tokens):,} tokens")
    return tokens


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


@dataclass(frozen=True)
class _CachedArray(StoredArray):
    """The chunks that were read last are held for the next question."""

    cached: Callable[[StoredArray, int], Array] = field(kw_only=True)

    def read_chunk(self, chunk: int) -> Array:
        return self.cached(self, chunk)


class _Segment:
    """One batch of text (docs/formats.md)."""

    def __init__(
        self, stage: Stage, names: list[str] | None, cached: Callable[[StoredArray, int], Array]
    ) -> None:
        self._arrays = segment_arrays(stage)
        for name, array in self._arrays.items():
            if isinstance(array, StoredArray):
                self._arrays[name] = _CachedArray(**vars(array), cached=cached)
        self.ids, self._pages, self._names = self._arrays["ids"], self._arrays["pages"][:], names
        marks = np.array([LINE_END, INNER_BREAK, UNKNOWN]).astype(self.ids.dtype)
        self._line_end, self._inner_break, self._unknown = marks
        self._numbering = "record" if "other records" in stage.summary["notes"] else "line"

    def _page_of(self, places: Array | int) -> Array:
        return np.asarray(np.searchsorted(self._pages[:, 0], places, side="right") - 1)

    def _letters(self, page: int) -> bytes:
        """The page's words, each between two LFs."""
        return b"\n" + bytes(self._arrays["letters"][slice(*self._pages[page : page + 2, 2])])

    def find(self, token: str, start: int, stop: int) -> Iterator[Array]:
        """The places of a token within these bounds."""
        start, stop = max(start, 0), min(stop, len(self.ids))
        if start >= stop:
            return
        entry = f"\n{token}\n".encode(errors="replace")
        for page in range(self._page_of(start), self._page_of(stop - 1) + 1):
            letters = self._letters(page)
            if (found := letters.find(entry)) >= 0:
                low, high = np.clip(self._pages[page : page + 2, 0], start, stop)
                yield low + np.flatnonzero(self.ids[low:high] == letters.count(b"\n", 0, found))

    def words_at(self, places: Array) -> Array:
        """The token at each of these places, or None for a line end."""
        words, pages, ids = np.full(len(places), None), self._page_of(places), self.ids.take(places)
        for page in np.unique(pages).tolist():
            codes, which = np.unique(ids[pages == page], return_inverse=True)
            words[pages == page] = np.array(self._spelled(page, codes), object)[which]
        return words

    def _spelled(self, page: int, codes: Array) -> list[str | None]:
        letters = self._letters(page)
        bounds = np.flatnonzero(np.frombuffer(letters, np.uint8) == ord("\n"))
        marks = {self._line_end: None, self._inner_break: None, self._unknown: _LOST_WORD}
        return [
            marks[code] if code in marks else letters[bounds[code] + 1 : bounds[code + 1]].decode()
            for code in codes.tolist()
        ]

    def sources(self, places: Array) -> Array:
        if self._names is None or "page_records" not in self._arrays:
            return np.full(len(places), None)
        pages, before = self._page_of(places), np.cumsum([0, *self._arrays["page_records"][:]])
        records = before[pages]
        for page in np.unique(pages).tolist():
            own, first = pages == page, self._pages[page, 0]
            ends = np.flatnonzero(self.ids[first : places[own].max()] == self._line_end)
            records[own] += np.searchsorted(ends, places[own] - first)
        firsts = np.r_[0, np.cumsum(self._arrays["file_records"][:])]
        files = np.searchsorted(firsts, records, side="right") - 1
        cited = [
            f"{self._names[file]}, {self._numbering} {record - firsts[file] + 1}"
            for file, record in zip(files, records, strict=True)
        ]
        return np.array(cited, object)


class StoredText:
    """All the text of a model."""

    def __init__(self, contents: Contents, vocabulary: Vocabulary) -> None:
        self.vocabulary = vocabulary
        stage = contents.stages_for("text").vocabulary
        names = file_names(Store(contents.location), contents.name)
        cached = functools.lru_cache(_HELD_CHUNKS)(StoredArray.read_chunk)
        self._segments: dict[int, _Segment] = {}  # by the place at which each starts
        length = 0
        for name in segment_names(stage):
            self._segments[length] = _Segment(stage.sibling(name), names.get(name), cached)
            length += len(self._segments[length].ids)
        self._stretches = np.random.default_rng(0).permutation(np.arange(0, length, _STRETCH))

    def uses(self, word: str | Sequence[str], most: int) -> Passages:
        """All uses of a word or of any run of tokens, or else `most` at random. In text order."""
        tokens = one_term(self.vocabulary.tokens(word))
        found: list[Array] = []
        for start in self._stretches.tolist():
            if len(places := self._starts_of(tokens, start, start + _STRETCH)):
                found.append(places)
            if len(found) >= _LEAST_STRETCHES and sum(map(len, found)) >= most:
                break
        if not found:
            raise UsageError(self._absence(tokens))
        places = _sample(np.concatenate(found), most)
        beside = places[:, None] + np.r_[-REACH:0, len(tokens) : len(tokens) + REACH]
        around = self._at(beside.ravel(), _Segment.words_at).reshape(beside.shape)
        around[beyond_line(np.equal(around, np.array(None)), REACH)] = None
        return Passages(tokens, places, around)

    def _absence(self, tokens: Sequence[str]) -> str:
        problem = f"{quoted(' '.join(tokens))} does not occur in the model's text"
        unknown = [token for token in tokens if token not in self.vocabulary.ranks]
        return f"{problem}, and {self.vocabulary.unknown(unknown[0])}" if unknown else problem

    def _starts_of(self, tokens: Sequence[str], start: int, stop: int) -> Array:
        ranks = [self.vocabulary.ranks.get(token, len(self.vocabulary)) for token in tokens]
        rarest = int(np.argmax(ranks))
        found = [np.empty(0, int)]
        for first, segment in self._segments.items():
            pages = segment.find(tokens[rarest], start - first, stop - first)
            found += [first + places for places in pages]
        starts: Array = np.concatenate(found) - rarest
        for step, token in enumerate(tokens):
            if step != rarest:
                starts = starts[self._at(starts + step, _Segment.words_at) == token]
        return starts

    def _at(self, places: Array, ask: Callable[[_Segment, Array], Array]) -> Array:
        """What each place's segment says of it, or None beyond the text."""
        answers = np.full(len(places), None)
        for first, segment in self._segments.items():
            if (is_own := (places >= first) & (places < first + len(segment.ids))).any():
                answers[is_own] = ask(segment, places[is_own] - first)
        return answers

    def concordance(self, passages: Passages) -> Concordance:
        sources = self._at(passages.places, _Segment.sources)
        rows = ((*passages.parts(row), source) for row, source in enumerate(sources))
        return Concordance(("left", "word", "right", "source"), rows)
