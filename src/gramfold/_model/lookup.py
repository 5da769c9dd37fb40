"""The one look-up from strings to word vectors."""

import enum
import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from gramfold._engine.stage import Stage
from gramfold._model.features import FeatureSpeller, has_features
from gramfold._model.keys import Vocabulary
from gramfold._model.rows import Rows
from gramfold._model.search import row_blocks
from gramfold._pretrained.stored import Speller, StartSpeller, all_rows
from gramfold._spelling.stored import spelling_of
from gramfold._stack.stack import Stack
from gramfold._tokens.marks import UNKNOWN
from gramfold._types import Array
from gramfold._uses.kernels import DOCUMENT_SCALE


class VectorOrigin(enum.IntEnum):
    """Where a key's vector came from."""

    MISSING = 0  # nowhere: its row is zeros
    TABLE = 1  # a word of the vocabulary
    TERM = 2
    SPELLING = 3


class Found(NamedTuple):
    vectors: Array  # n × k, float32
    origins: Array  # n values of VectorOrigin


class WordLookup:
    """The vectors of one word layer, or of the word table, for any string.

    A key is a token as the model's text rules give it, or a term's tokens joined by one space.
    `key_of` makes one from what a user typed.
    """

    def __init__(self, stack: Stack, vocabulary: Vocabulary, terms: Stage | None) -> None:
        self.vocabulary = vocabulary
        self.dim = stack.width
        self.table = Rows(all_rows(stack))
        has_spelling = any("spelling" in stored.stages for stored in stack.layers)
        self.can_spell = has_spelling or has_features(stack)
        self._stack = stack
        self._term_stage = terms if terms and terms.summary["terms"] else None
        self._term_rows = Rows(self._term_stage.matrix()) if self._term_stage else None

    @functools.cached_property
    def _term_keys(self) -> list[str]:
        return list(self._term_stage.array("keys")[:]) if self._term_stage else []

    @functools.cached_property
    def terms(self) -> dict[str, int]:
        """Each term's number."""
        return dict(zip(self._term_keys, itertools.count()))

    @functools.cached_property
    def _speller(self) -> Speller | None:
        if not self.can_spell:
            return None
        if not self._stack.ends_in_start:
            return _own_speller(self._stack, self.table)
        own = self._stack.without_start()
        return StartSpeller(_own_speller(own, None), self._stack.output)

    def __contains__(self, key: str) -> bool:
        return key in self.vocabulary.ranks or key in self.terms

    def key_of(self, text: str | Sequence[str]) -> str:
        return " ".join(self.vocabulary.tokens(text))

    def keys(self) -> list[str]:
        """The words, most frequent first, and then the terms."""
        return [*self.vocabulary.words.tolist(), *self.terms]

    def blocks(self) -> Iterator[Array]:
        """The vectors of `keys`, streamed in dense blocks."""
        for rows in filter(None, (self.table, self._term_rows)):
            yield from (block for _, block in row_blocks(rows.stored))

    def ranks_of(self, keys: Sequence[str]) -> Array:
        """Each key's rank, or UNKNOWN if it is no word of the vocabulary."""
        ranks = map(self.vocabulary.ranks.get, keys, itertools.repeat(UNKNOWN))
        return np.fromiter(ranks, np.int32, len(keys))

    def look_up(self, keys: Sequence[str]) -> Found:
        ranks = self.ranks_of(keys)
        is_word = ranks >= 0
        vectors = np.zeros((len(keys), self.dim), np.float32)
        vectors[is_word] = self.table.take(ranks[is_word])
        origins = np.where(is_word, VectorOrigin.TABLE, VectorOrigin.MISSING).astype(np.uint8)
        others = np.flatnonzero(~is_word).tolist()
        if self._term_rows and (terms := [place for place in others if keys[place] in self.terms]):
            vectors[terms] = self._term_rows.take(np.array([self.terms[keys[at]] for at in terms]))
            origins[terms] = VectorOrigin.TERM
        new = [place for place in others if keys[place] and " " not in keys[place]]
        if new and self._speller:
            vectors[new], is_spelled = self._speller([keys[place] for place in new])
            origins[new] = np.where(is_spelled, VectorOrigin.SPELLING, VectorOrigin.MISSING)
        return Found(vectors, origins)

    @functools.cached_property
    def document_weighting(self) -> tuple[Array, Array]:
        """Each word's weight in a text, and the weighted mean of the whole corpus's vectors."""
        weights = self.vocabulary.weights(DOCUMENT_SCALE) * self.table.has_vector()
        shares = weights * self.vocabulary.counts
        return weights, (shares / shares.sum()).astype(np.float32) @ self.table.hold()

    def nearest(
        self, direction: Array, count: int, is_rare: Array | None = None
    ) -> list[tuple[str, float]]:
        """The (key, cosine) pairs of the words and terms nearest to a unit vector.

        The words that are marked in `is_rare` are left out, and so are the terms that hold one.
        """
        words, found = self.vocabulary.words, self.table.nearest(direction, count, is_rare)
        pairs = [(words[row], cosine) for row, cosine in found]
        if self._term_rows is None:
            return pairs
        if is_rare is not None:
            terms = (self.vocabulary.ids(key.split(" ")) for key in self._term_keys)
            is_rare = np.array([is_rare[ranks].any() for ranks in terms])
        found = self._term_rows.nearest(direction, count, is_rare)
        pairs += [(self._term_keys[row], cosine) for row, cosine in found]
        return sorted(pairs, key=lambda pair: -pair[1])[:count]

    def hold(self) -> "WordLookup":
        """Read everything into memory, so that the look-up outlives its store."""
        for rows in filter(None, (self.table, self._term_rows)):
            rows.hold()
        _cached = self.vocabulary.ranks, self.vocabulary.counts, self.terms, self._speller
        return self


def _own_speller(stack: Stack, table: Rows | None) -> Speller:
    """`table` has the stack's rows, if they are at hand already."""
    if spelling := spelling_of(stack):
        return spelling.in_memory()
    if table is None:
        table = Rows(stack.output.matrix())
        table.hold()  # a speller may outlive its store
    return FeatureSpeller(stack, stack.vocabulary.array("words")[:], table)
