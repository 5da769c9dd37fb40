"""A layer's rows by their numbers, and the one look-up from strings to word vectors."""

import enum
import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gramfold._base.errors import UsageError
from gramfold._base.recipe import whole_number
from gramfold._base.types import Array, Block, Sparse, dense
from gramfold._engine.arrays import StoredSparse
from gramfold._linalg.projection import normalize_rows
from gramfold._model.contents import Contents, LayerContents, Matrix
from gramfold._model.contexts import (
    ContextGroup,
    NeighbourGroup,
    StringGroup,
    context_groups,
    weigh,
)
from gramfold._model.keys import Vocabulary
from gramfold._model.spelling import spelling_of
from gramfold._model.start import into_start_space
from gramfold._model.uses import DOCUMENT_SCALE, TextWeighting
from gramfold._text.tokenizers import UNKNOWN, CaseVariants, TextRules

_BLOCK_VALUES = 2**20
# A matrix up to this size is held from its first use. A larger one is held only from its second,
# so that a command that asks one question streams it.
_SMALL_BYTES = 2**28
_MEMORY_SHARE = 0.25  # of the memory that is free; the rest is the user's
_GROUPS = 512  # of scores, whose maxima bound the best scores from below

# From n strings to n × k vectors, and which strings have one. The other rows are zeros.
Speller = Callable[[Sequence[str]], tuple[Array, Array]]


def row_blocks(matrix: Matrix) -> Iterator[Array]:
    """A matrix that may be larger than memory, in dense blocks."""
    step = 1 << max(1, _BLOCK_VALUES // matrix.shape[1]).bit_length() - 1
    for start in range(0, len(matrix), step):
        yield dense(matrix[start : start + step])


class Rows:
    """The rows of matrices that lie one below the other: held where they fit, or else streamed."""

    def __init__(self, *parts: Matrix) -> None:
        self.parts = parts
        self.shape = sum(map(len, parts)), parts[0].shape[1]
        self.is_sparse = isinstance(parts[0], StoredSparse)
        self._held: Block | None = parts[0] if isinstance(parts[0], np.ndarray) else None
        self._was_used = False

    def blocks(self) -> Iterator[Array]:
        """All rows, in dense float32 blocks, which the caller must not change."""
        for part in self.parts:
            yield from (block.astype(np.float32, copy=False) for block in row_blocks(part))

    def hold(self) -> Block:
        """The whole matrix in memory, whatever its size. It is read once."""
        if self._held is None:
            joined = self._sparse_copy if self.is_sparse else self.copy
            self._held = self.parts[0][:] if len(self.parts) == 1 else joined()
        return self._held

    def copy(self) -> Array:
        """All rows in a new dense array."""
        rows = itertools.chain.from_iterable(self.blocks())
        return np.fromiter(rows, (np.float32, self.shape[1:]), self.shape[0])

    def _sparse_copy(self) -> Sparse:
        import scipy.sparse

        return scipy.sparse.vstack([scipy.sparse.csr_matrix(part[:]) for part in self.parts], "csr")

    def take(self, rows: Array) -> Array:
        """A dense copy of the given rows."""
        if self._is_worth_holding():
            return dense(self.hold()[rows])
        taken = np.empty((len(rows), self.shape[1]), np.float32)
        for part in self.parts:
            is_inside = (rows >= 0) & (rows < len(part))
            taken[is_inside] = dense(part.take(rows[is_inside]))
            rows = rows - len(part)
        return taken

    def nearest(
        self, direction: Array, count: int, excluded: Array | None = None
    ) -> tuple[Array, Array]:
        """The rows nearest to a unit vector, and their cosines. A zero row is never among them."""
        rows, cosines, start = np.empty(0, np.int64), np.empty(0, np.float32), 0
        for scores in self._cosines(direction.astype(np.float32)):
            if excluded is not None:
                scores[excluded[start : start + len(scores)]] = np.nan
            best = _highest(scores, count)
            rows = np.concatenate([rows, best + start])
            cosines = np.concatenate([cosines, scores[best]])
            start += len(scores)
        best = np.argsort(-cosines, kind="stable")[:count]
        return rows[best], np.minimum(cosines[best], 1)

    def _cosines(self, direction: Array) -> Iterator[Array]:
        if self._is_worth_holding():
            yield self.hold() @ direction * self._inverse_lengths
            return
        for block in self.blocks():
            # Between reads, a BLAS call would wake threads that cost more than this product does.
            yield np.einsum("ij,j->i", block, direction) * _inverse_lengths(block)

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
        if isinstance(self.parts[0], StoredSparse):
            size = 8 * len(self.parts[0].data)  # a value and its column
        else:
            size = 4 * self.shape[0] * self.shape[1]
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


class VectorOrigin(enum.IntEnum):
    """Where a key's vector came from."""

    MISSING = 0  # nowhere: its row is zeros
    TABLE = 1  # a word of the vocabulary, or a term
    SPELLING = 2


class Found(NamedTuple):
    vectors: Array  # n × k, float32
    origins: Array  # n values of VectorOrigin


class WordLookup:
    """The vectors of one word layer, or of the word table, for any string.

    A key is a token as the model's text rules give it, or a term's tokens joined by one space.
    `key_of` makes one from what a user typed.
    """

    def __init__(self, contents: Contents, depth: int) -> None:
        """The vectors above the first `depth` layers, which are all word layers."""
        recipe, self._layers = contents.recipe, contents.layers[:depth]
        self._blend = self._layers[-1].blend if self._layers else None
        rules = TextRules(recipe.tokenizer, recipe.keep_case)
        others = self._blend.others.keys if self._blend else None
        self.vocabulary = Vocabulary(contents.words, rules, others)
        # Terms share the space of the highest word layer only. Their rows follow the words'.
        self._terms = contents.terms if depth == contents.word_layers else None
        self.word_parts = contents.row_parts(depth)
        self.table = Rows(*self.word_parts, *([self._terms.vectors] if self._terms else []))
        self.dim, self.whiten = self.table.shape[1], recipe.whiten
        self._features = contents.features
        self._groups = context_groups(recipe, len(contents.words.keys))
        self.can_spell = bool(self._features) or any(layer.spelling for layer in self._layers)

    @functools.cached_property
    def terms(self) -> dict[str, int]:
        """Each term's number."""
        return dict(zip(self._terms.keys[:], itertools.count())) if self._terms else {}

    def __contains__(self, key: str) -> bool:
        return key in self.vocabulary.ranks or key in self.terms

    def key_of(self, text: str | Sequence[str]) -> str:
        return " ".join(self.vocabulary.tokens(text))

    @functools.cached_property
    def keys(self) -> list[str]:
        """Of the rows of `table`: the words, most frequent first, and then the terms."""
        return [*self.vocabulary.words.tolist(), *self.terms]

    @functools.cached_property
    def counts(self) -> Array:
        """The uses of the first keys, as far as they are known."""
        terms = self._terms.counts if self._terms else None
        counts = self.vocabulary.counts if self.vocabulary.has_counts else np.empty(0, np.int64)
        return counts if terms is None else np.concatenate([counts, terms[:]])

    def rarer_than(self, min_count: int) -> Array:
        """Whether each key has fewer uses. An uncounted term is as rare as its rarest word."""
        if not self.vocabulary.has_counts:
            raise UsageError(
                "`min_count` needs counts, and these vectors come without; leave it out, or build "
                "a model from your text with `start`"
            )
        is_rare = self.counts < whole_number("min_count", min_count, 0)
        if is_rare.all():
            raise UsageError(
                f"no word has {min_count:,} uses, as the commonest has {self.counts[0]:,}; "
                "lower `min_count`"
            )
        terms = [is_rare[self.ranks_of(key.split())].any() for key in self.keys[len(is_rare) :]]
        return np.concatenate([is_rare, np.array(terms, bool)])

    def ranks_of(self, keys: Sequence[str]) -> Array:
        """Each key's rank, or UNKNOWN if it is no word of the vocabulary."""
        ranks = map(self.vocabulary.ranks.get, keys, itertools.repeat(UNKNOWN))
        return np.fromiter(ranks, np.int32, len(keys))

    def look_up(self, keys: Sequence[str]) -> Found:
        rows = self.ranks_of(keys)
        others = np.flatnonzero(rows < 0).tolist()
        for place in others:
            if keys[place] in self.terms:
                rows[place] = len(self.vocabulary) + self.terms[keys[place]]
        vectors = np.zeros((len(keys), self.dim), np.float32)
        vectors[rows >= 0] = self.table.take(rows[rows >= 0])
        origins = np.where(rows >= 0, VectorOrigin.TABLE, VectorOrigin.MISSING).astype(np.uint8)
        new = [place for place in others if keys[place] and " " not in keys[place]]
        if new and self._speller:
            vectors[new], is_spelled = self._speller([keys[place] for place in new])
            origins[new] = np.where(is_spelled, VectorOrigin.SPELLING, VectorOrigin.MISSING)
        return Found(vectors, origins)

    @functools.cached_property
    def document_weighting(self) -> TextWeighting:
        words, counts = self.vocabulary.words, self.vocabulary.counts
        weights = self.vocabulary.weights(DOCUMENT_SCALE) * self.table.has_vector()[: len(words)]
        return TextWeighting.of(
            self.table.hold()[: len(words)], words, counts, weights, self.whiten
        )

    def text_rows(self, keys: Sequence[str]) -> Found:
        """What each of these tokens adds to a text's weighted vector."""
        weighting, ranks, found = self.document_weighting, self.ranks_of(keys), self.look_up(keys)
        spelled = weighting.of_unknown(keys) * (found.origins == VectorOrigin.SPELLING)
        weights = np.where(ranks >= 0, weighting.weights[ranks], spelled)
        return Found(weighting.rows(found.vectors, weights), found.origins)

    def hold(self) -> "WordLookup":
        """Read everything into memory, so that the look-up outlives its store."""
        self.table.hold()
        _cached = (
            self.vocabulary.ranks,
            self.vocabulary.counts,
            self.counts,
            self.terms,
            self._speller,
        )
        return self

    @functools.cached_property
    def _speller(self) -> Speller | None:
        if not self.can_spell:
            return None
        layers, rows = list(self._layers), self.table
        if not (blend := self._blend):
            return self._own_speller(layers, rows)
        rotation, layers[-1] = layers[-1].rotation, replace(layers[-1], rotation=None)
        if blend.own_vectors is not None:
            rows = Rows(blend.own_vectors[:])
        turn = None if rotation is None else rotation[:]
        own = self._own_speller(layers, rows)
        return functools.partial(_spelled_in_start, own, blend.map[:], blend.offset[:], turn)

    def _own_speller(self, layers: Sequence[LayerContents], rows: Rows) -> Speller:
        """`rows` are the vectors that these layers give to the corpus's words."""
        if spelling := spelling_of(layers):
            return spelling
        features = {number: stored[:].tolist() for number, stored in self._features.items()}
        words = self.vocabulary.words[: len(self.word_parts[0])]
        return _FeatureSpeller(self._groups, features, layers, words, rows)


def _spelled_in_start(
    speller: Speller, map: Array, offset: Array, rotation: Array | None, words: Sequence[str]
) -> tuple[Array, Array]:
    own, is_spelled = speller(words)
    rows = into_start_space(own, map, offset)
    return rows if rotation is None else normalize_rows(rows @ rotation), is_spelled


class _FeatureSpeller:
    """Gives an unknown word a row of the table, and sends it through the word layers.

    The row has the word's own suffixes and shape. Where case is pooled and a variant of the word
    is known, it also has that variant's counted contexts; otherwise it has none.
    """

    def __init__(
        self,
        groups: Sequence[ContextGroup],
        features: dict[int, list[str]],
        layers: Sequence[LayerContents],
        words: Array,
        vectors: Rows,
    ) -> None:
        self._groups, self._features = groups, features
        self._words, self._vectors = words, vectors
        projections = (layer.projection() for layer in layers)
        self._layers = [
            (each.matrix(np.float32), each.without_components()) for each in projections
        ]
        self._is_linear = not any(layer.settings.normalize for layer in layers)
        pools_case = any(isinstance(each, NeighbourGroup) and each.pools_case for each in groups)
        self._variants = CaseVariants(words.tolist()) if pools_case else None

    def __call__(self, words: Sequence[str]) -> tuple[Array, Array]:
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
        for number, group in enumerate(self._groups):
            if isinstance(group, StringGroup):
                rows = group.rows(words, self._features[number])
                unused_totals = np.ones(rows.shape[1])  # a string group weighs each row by itself
                blocks.append(weigh(rows, unused_totals, len(words), group.weighting))
            else:
                shape = len(words), group.most_columns
                blocks.append(scipy.sparse.csr_matrix(shape, dtype=np.float32))
        return scipy.sparse.hstack(blocks, format="csr")
