"""The one look-up from strings to word vectors.

Vectors for unknown words from the context groups that read a word's string.

Stored vectors, held in memory where they fit and streamed where they do not.

Stream over stored vectors, which may be larger than memory.
"""

import enum
import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from gramfold._base.types import Array, Block, Sparse, dense
from gramfold._engine.arrays import StoredArray, StoredSparse
from gramfold._engine.stage import Stage
from gramfold._model.contexts import StringGroup, weigh
from gramfold._model.keys import Vocabulary
from gramfold._model.spelling import spelling_of
from gramfold._model.stack import Stack
from gramfold._model.start import Speller, StartSpeller, all_rows
from gramfold._model.uses import DOCUMENT_SCALE, TextWeighting
from gramfold._text.tokenizers import UNKNOWN, CaseVariants

_BLOCK_VALUES = 2**20

# A matrix up to this size is held from its first use. A larger one is held only from its second,
# so that a command that asks one question streams it.
_SMALL_BYTES = 2**28
_MEMORY_SHARE = 0.25  # of the memory that is free; the rest is the user's
_GROUPS = 512  # of scores, whose maxima bound the best scores from below


def row_blocks(
    matrix: StoredArray | StoredSparse, most: int | None = None
) -> Iterator[tuple[int, Array]]:
    """Dense blocks of the first `most` rows, or of all, each with the number of its first row."""
    rows = min(len(matrix), most or len(matrix))
    step = 1 << max(1, _BLOCK_VALUES // matrix.shape[1]).bit_length() - 1
    for start, stop in itertools.pairwise([*range(0, rows, step), rows]):
        yield start, dense(matrix[start:stop])


def best_rows(
    matrix: StoredArray | StoredSparse,
    score: Callable[[Array], Array],
    count: int,
    most: int | None = None,
    excluded: Array | None = None,
) -> tuple[Array, Array]:
    """For each column of `score(block)`, the rows that score highest, and their scores.

    The rows that are marked in `excluded` score −∞.
    """
    rows: list[Array] = []
    scores: list[Array] = []
    for start, block in row_blocks(matrix, most):
        found = score(block)
        if excluded is not None:
            found[excluded[start : start + len(block)]] = -np.inf
        kept = min(count, len(found))
        top = np.sort(np.argpartition(-found, kept - 1, axis=0)[:kept], axis=0)
        all_rows = np.vstack([*rows, top + start])
        all_scores = np.vstack([*scores, np.take_along_axis(found, top, axis=0)])
        order = np.argsort(-all_scores, axis=0, kind="stable")[:count]
        rows, scores = ([np.take_along_axis(each, order, 0)] for each in (all_rows, all_scores))
    return rows[0], scores[0]


class Rows:
    """The rows of one stored matrix, by number or by cosine."""

    def __init__(self, stored: StoredArray | StoredSparse) -> None:
        self.stored = stored
        self._held: Block | None = None
        self._was_used = False

    def hold(self) -> Block:
        """The whole matrix in memory, whatever its size. It is read once."""
        if self._held is None:
            self._held = self.stored[:]
        return self._held

    def take(self, rows: Array) -> Array:
        """A dense copy of the given rows."""
        return dense(self.hold()[rows] if self._is_worth_holding() else self.stored.take(rows))

    def row(self, row: int) -> Array:
        """One row, which the caller must not change."""
        if isinstance(self._held, np.ndarray):
            return self._held[row]  # type: ignore[no-any-return]
        return self.take(np.array([row]))[0]  # type: ignore[no-any-return]

    def nearest(
        self, direction: Array, count: int, excluded: Array | None = None
    ) -> list[tuple[int, float]]:
        """The (row, cosine) pairs nearest to a unit vector, without zero or `excluded` rows."""
        direction = direction.astype(np.float32)
        if self._is_worth_holding():
            cosines = self.hold() @ direction
            cosines *= self._inverse_lengths
            if excluded is not None:
                cosines[excluded] = np.nan
            rows = _highest(cosines, count)
            cosines = cosines[rows]
        else:
            score = functools.partial(_cosines, direction=direction)
            found = best_rows(self.stored, score, count, excluded=excluded)
            rows, cosines = (column[:, 0] for column in found)
        pairs = zip(rows.tolist(), cosines.tolist(), strict=True)
        return [(row, min(cosine, 1.0)) for row, cosine in pairs if cosine > -np.inf]

    def has_vector(self) -> Array:
        """Whether each row is other than zero."""
        return np.isfinite(self._inverse_lengths)

    @functools.cached_property
    def _inverse_lengths(self) -> Array:
        return _inverse_lengths(self.hold())

    def _is_worth_holding(self) -> bool:
        if self._held is not None:
            return True
        is_repeated, self._was_used = self._was_used, True
        if isinstance(self.stored, StoredSparse):
            size = 8 * len(self.stored.data)  # a value and its column
        else:
            size = 4 * self.stored.shape[0] * self.stored.shape[1]
        return size <= _SMALL_BYTES or (is_repeated and size <= _MEMORY_SHARE * _free_memory())


def _free_memory() -> int:
    import psutil

    return int(psutil.virtual_memory().available)


def _inverse_lengths(block: Block) -> Array:
    """One over each row's length, and NaN for a zero row, which has no cosine."""
    if isinstance(block, np.ndarray):
        lengths = np.sqrt(np.einsum("ij,ij->i", block, block))
    else:
        lengths = np.sqrt(np.asarray(block.multiply(block).sum(axis=1)).ravel())
    inverses: Array = np.divide(1, lengths, out=np.full_like(lengths, np.nan), where=lengths > 0)
    return inverses


def _cosines(block: Array, direction: Array) -> Array:
    """One column of cosines, with −∞ for a zero row."""
    # Between reads, a BLAS call would wake threads that cost more than this product does.
    cosines = np.einsum("ij,j->i", block, direction) * _inverse_lengths(block)
    return np.where(np.isnan(cosines), -np.inf, cosines)[:, None]


def _highest(scores: Array, count: int) -> Array:
    """The places of the highest scores, best first, with ties in order and NaN left out."""
    least = -np.inf
    if count < _GROUPS <= len(scores):
        # At least `count` scores reach the count-th highest of the groups' maxima, and few more
        # do. This takes a tenth of the time of partitioning all the scores.
        groups = scores[: len(scores) // _GROUPS * _GROUPS].reshape(-1, _GROUPS)
        least = np.partition(np.fmax.reduce(groups, initial=-np.inf), -count)[-count]
    places = np.flatnonzero(scores >= least)
    return places[np.argsort(-scores[places], kind="stable")[:count]]


def has_features(stack: Stack) -> bool:
    """A refined layer is no function of the table's rows, so it cannot use a new row."""
    is_refined = any(stored.settings.sweeps for stored in stack.layers)
    return not is_refined and any(isinstance(each.group, StringGroup) for each in stack.groups)


class FeatureSpeller:
    """Gives an unknown word a row of the table, and sends it through the word layers.

    The row has the word's own suffixes and shape. Where case is pooled and a variant of the word
    is known, it also has that variant's counted contexts; otherwise it has none.
    """

    def __init__(self, stack: Stack, words: Array, vectors: Rows) -> None:
        """`stack` has only word layers and `has_features`; `vectors` are those of its `words`."""
        self._words, self._vectors = words, vectors
        self._groups = stack.groups
        self._features: list[list[str]] = [
            each.counts.array("features")[:].tolist() if isinstance(each.group, StringGroup) else []
            for each in stack.groups
        ]
        projections = (stored.projection() for stored in stack.layers)
        self._layers = [
            (each.matrix(np.float32), each.without_components()) for each in projections
        ]
        self._is_linear = not any(stored.settings.normalize for stored in stack.layers)
        self._variants = CaseVariants(words.tolist()) if stack.window.pools_case else None

    def __call__(self, words: Sequence[str]) -> tuple[Array, Array]:
        """n × k vectors, and which words have one. A word of which nothing is known gets zeros."""
        vectors = self._from_strings(words)
        heads = self._variants.heads_of(words) if self._variants else np.full(len(words), UNKNOWN)
        if len(varied := np.flatnonzero(heads >= 0)):
            # The table need not be at hand: a linear layer lets us exchange the string's part of
            # the head's vector. After normalising, that part's size is lost, and the head's stays.
            known = self._vectors.take(heads[varied])
            change = vectors[varied] - self._from_strings(self._words[heads[varied]].tolist())
            vectors[varied] = known + change if self._is_linear else known
        return vectors, np.asarray(vectors.any(axis=1))

    def _from_strings(self, words: Sequence[str]) -> Array:
        rows = self._table_rows(words)
        for matrix, projection in self._layers:
            rows = projection.rotate(projection.renormalize(rows @ matrix))
        return dense(rows)

    def _table_rows(self, words: Sequence[str]) -> Sparse:
        import scipy.sparse  # slow to import, and most queries never come here

        blocks = []
        for each, features in zip(self._groups, self._features, strict=True):
            if isinstance(each.group, StringGroup):
                unused_totals = np.ones(len(features))  # a string group weighs each row by itself
                rows = each.group.rows(words, features)
                blocks.append(weigh(rows, unused_totals, len(words), each.group.weighting))
            else:
                blocks.append(scipy.sparse.csr_matrix((len(words), each.columns), dtype=np.float32))
        return scipy.sparse.hstack(blocks, format="csr")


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

    def __init__(
        self, stack: Stack, vocabulary: Vocabulary, terms: Stage | None, whiten: bool
    ) -> None:
        self.vocabulary = vocabulary
        self.whiten = whiten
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
    def document_weighting(self) -> TextWeighting:
        words, counts = self.vocabulary.words, self.vocabulary.counts
        weights = self.vocabulary.weights(DOCUMENT_SCALE) * self.table.has_vector()
        return TextWeighting.of(self.table.hold(), words, counts, weights, self.whiten)

    def text_rows(self, keys: Sequence[str]) -> Found:
        """What each of these tokens adds to a text's weighted vector."""
        weighting, ranks, found = self.document_weighting, self.ranks_of(keys), self.look_up(keys)
        spelled = weighting.of_unknown(keys) * (found.origins == VectorOrigin.SPELLING)
        weights = np.where(ranks >= 0, weighting.weights[ranks], spelled)
        return Found(weighting.rows(found.vectors, weights), found.origins)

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
