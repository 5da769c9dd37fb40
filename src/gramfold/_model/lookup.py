"""A layer's rows by their numbers, and the one look-up from strings to word vectors."""

import enum
import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from gramfold._base.errors import UsageError
from gramfold._base.recipe import whole_number
from gramfold._base.types import Array, Block, Sparse, dense
from gramfold._engine.arrays import StoredSparse
from gramfold._engine.stage import Stage
from gramfold._linalg.projection import normalize_rows
from gramfold._model.contents import Contents
from gramfold._model.contexts import ContextGroup, StringGroup, context_groups, weigh
from gramfold._model.keys import Vocabulary
from gramfold._model.spelling import NgramSpeller
from gramfold._model.stack import Group, Matrix, StoredLayer, counts_role
from gramfold._model.uses import DOCUMENT_SCALE, TextWeighting
from gramfold._text.tokenizers import UNKNOWN, CaseVariants

_BLOCK_VALUES = 2**20
# A matrix up to this size is held from its first use. A larger one is held only from its second,
# so that a command that asks one question streams it.
_SMALL_BYTES = 2**28
_MEMORY_SHARE = 0.25  # of the memory that is free; the rest is the user's
_GROUPS = 512  # of cosines, whose maxima bound the best ones from below

Speller = Callable[[Sequence[str]], Array]  # a string without a vector gets zeros


def row_blocks(matrix: Matrix) -> Iterator[Array]:
    """A matrix that may be larger than memory, in dense blocks."""
    step = 1 << max(1, _BLOCK_VALUES // matrix.shape[1]).bit_length() - 1
    for start in range(0, len(matrix), step):
        yield dense(matrix[start : start + step])


class Rows:
    """The rows of matrices that lie one below the other: held where they fit, or else streamed."""

    def __init__(self, *parts: Matrix, may_hold: bool = True) -> None:
        self.parts, self._may_hold = parts, may_hold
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
            self._held = self.parts[0][:] if len(self.parts) == 1 else self._joined()
        return self._held

    def _joined(self) -> Block:
        if not self.is_sparse:
            return self.copy()
        import scipy.sparse

        return scipy.sparse.vstack([scipy.sparse.csr_matrix(part[:]) for part in self.parts], "csr")

    def copy(self) -> Array:
        """All rows in a new dense array."""
        rows = itertools.chain.from_iterable(self.blocks())
        return np.fromiter(rows, (np.float32, self.shape[1:]), self.shape[0])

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

    def nearest(self, direction: Array, count: int, excluded: Array | None = None) -> "Nearest":
        """The rows nearest to a unit vector. A zero row is never among them."""
        direction, nearest = direction.astype(np.float32), Nearest(count, excluded)
        if self._is_worth_holding():
            nearest.add(self.hold() @ direction * self._inverse_lengths)
            return nearest
        for block in self.blocks():
            # Between reads, a BLAS call would wake threads that cost more than this product does.
            nearest.add(np.einsum("ij,j->i", block, direction) * inverse_lengths(block))
        return nearest

    def has_vector(self) -> Array:
        """Whether each row is other than zero."""
        return np.isfinite(self._inverse_lengths)

    @functools.cached_property
    def _inverse_lengths(self) -> Array:
        return inverse_lengths(self.hold())

    def _is_worth_holding(self) -> bool:
        if self._held is not None or not self._may_hold:
            return self._may_hold
        is_repeated, self._was_used = self._was_used, True
        if isinstance(self.parts[0], StoredSparse):
            size = 8 * len(self.parts[0].data)  # a value and its column
        else:
            size = 4 * self.shape[0] * self.shape[1]
        return size <= _SMALL_BYTES or (is_repeated and size <= _MEMORY_SHARE * _free_memory())


def _free_memory() -> int:
    import psutil

    return int(psutil.virtual_memory().available)


def inverse_lengths(block: Block) -> Array:
    """One over each row's length, and NaN for a zero row, which has no cosine."""
    if isinstance(block, np.ndarray):
        lengths = np.sqrt(np.einsum("ij,ij->i", block, block))
    else:
        lengths = np.sqrt(np.asarray(block.multiply(block).sum(axis=1)).ravel())
    inverses: Array = np.divide(1, lengths, out=np.full_like(lengths, np.nan), where=lengths > 0)
    return inverses


class Nearest:
    """The `count` rows with the highest cosines so far: best first, and with ties in order."""

    def __init__(self, count: int, excluded: Array | None = None) -> None:
        self.rows, self.cosines = np.empty(0, np.int64), np.empty(0, np.float32)
        self._count, self._excluded, self._seen = count, excluded, 0

    def add(self, cosines: Array) -> None:
        """Those of the next rows. NaN is left out."""
        if self._excluded is not None:
            cosines[self._excluded[self._seen : self._seen + len(cosines)]] = np.nan
        least = -np.inf
        if self._count < _GROUPS <= len(cosines):
            # At least `count` cosines reach the count-th highest of the groups' maxima, and few
            # more do. This takes a tenth of the time of partitioning all of them.
            groups = cosines[: len(cosines) // _GROUPS * _GROUPS].reshape(-1, _GROUPS)
            maxima = np.fmax.reduce(groups, initial=-np.inf)
            least = np.partition(maxima, -self._count)[-self._count]
        places = np.flatnonzero(cosines >= least)
        rows = np.concatenate([self.rows, self._seen + places])
        rivals = np.concatenate([self.cosines, cosines[places]])
        best = np.argsort(-rivals, kind="stable")[: self._count]
        self.rows, self.cosines = rows[best], rivals[best]
        self._seen += len(cosines)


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

    def __init__(self, contents: Contents) -> None:
        """`contents` has only word layers. It is not kept, as a pickle must not name the corpus."""
        self._layers, terms = contents.layers, contents.terms
        self.vocabulary = Vocabulary(contents)
        self.word_parts = contents.row_parts()
        self.table = Rows(*self.word_parts, *([terms.matrix()] if terms else []))
        self.dim, self._whiten = self.table.shape[1], contents.recipe.whiten
        self._term_keys = terms.array("keys") if terms else np.empty(0)
        self._term_counts = terms.array("counts") if terms and "counts" in terms else None
        self._groups = context_groups(contents.recipe, self.vocabulary.corpus_words)
        self._pools_case = contents.recipe.keep_case and contents.recipe.pool_case
        self._features = {
            at: contents.stages[counts_role(at)].array("features") for at in contents.feature_groups
        }
        self._has_ngrams = any("spelling" in layer.stages for layer in self._layers)
        self.can_spell = self._has_ngrams or bool(self._features)

    @functools.cached_property
    def terms(self) -> dict[str, int]:
        """Each term's row in `table`. They follow the words."""
        return dict(zip(self._term_keys[:], itertools.count(len(self.vocabulary))))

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
        counts = self.vocabulary.counts if self.vocabulary.has_counts else np.empty(0, np.int64)
        return counts if self._term_counts is None else np.r_[counts, self._term_counts[:]]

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

    def rows_of(self, keys: Sequence[str]) -> Array:
        """Each key's row in `table`, or UNKNOWN."""
        rows = self.ranks_of(keys)
        for place in np.flatnonzero(rows < 0).tolist():
            rows[place] = self.terms.get(keys[place], UNKNOWN)
        return rows

    def look_up(self, keys: Sequence[str]) -> Found:
        rows, vectors = self.rows_of(keys), np.zeros((len(keys), self.dim), np.float32)
        vectors[rows >= 0] = self.table.take(rows[rows >= 0])
        origins = np.where(rows >= 0, VectorOrigin.TABLE, VectorOrigin.MISSING).astype(np.uint8)
        new = [at for at in np.flatnonzero(rows < 0).tolist() if keys[at] and " " not in keys[at]]
        if new and self._speller:
            vectors[new] = self._speller([keys[at] for at in new])
            origins[(rows < 0) & vectors.any(axis=1)] = VectorOrigin.SPELLING
        return Found(vectors, origins)

    @functools.cached_property
    def document_weighting(self) -> TextWeighting:
        words, counts = self.vocabulary.words, self.vocabulary.counts
        weights = self.vocabulary.weights(DOCUMENT_SCALE) * self.table.has_vector()[: len(words)]
        return TextWeighting(self.table.hold()[: len(words)], words, counts, weights, self._whiten)

    def weighted_rows(self, keys: Sequence[str]) -> Found:
        """What each of these tokens adds to a text's sum, before that is whitened."""
        weighting, ranks, found = self.document_weighting, self.ranks_of(keys), self.look_up(keys)
        spelled = weighting.are_counted(keys) & (found.origins == VectorOrigin.SPELLING)
        weights = np.where(ranks >= 0, weighting.weights[ranks], spelled)
        return Found(weights[:, None] * (found.vectors - weighting.centre), found.origins)

    def text_rows(self, keys: Sequence[str]) -> Array:
        return self.document_weighting.whitened(self.weighted_rows(keys).vectors)

    def hold(self) -> "WordLookup":
        """Read everything into memory, so that the look-up outlives its store."""
        self.table.hold()
        _cached = self.vocabulary.ranks, self.vocabulary.counts, self.counts
        _also_cached = self.terms, self._speller
        return self

    @functools.cached_property
    def _speller(self) -> Speller | None:
        if not self.can_spell:
            return None
        layers = self._layers
        blend = layers[-1].blend if layers else None
        own: Speller
        if self._has_ngrams:
            own = NgramSpeller(layers)
        else:
            features = {at: stored[:].tolist() for at, stored in self._features.items()}
            words = self.vocabulary.words[: self.vocabulary.corpus_words]
            rows = Rows(layers[-1].unrotated.matrix()[:]) if blend else self.table
            own = _FeatureSpeller(self._groups, features, layers, words, rows, self._pools_case)
        if not blend:
            return own
        bridge = blend.array("map")[:], blend.array("offset")[:], layers[-1].rotation
        return functools.partial(_spelled_in_start, own, *bridge)


def around_mean(predicted: Array, offset: Array) -> Array:
    """Unit vectors in a start's space, from unit vectors as seen from its mean. Zeros stay."""
    return normalize_rows(predicted + offset * predicted.any(axis=1, keepdims=True))


def _spelled_in_start(
    speller: Speller, map: Array, offset: Array, rotation: Array | None, words: Sequence[str]
) -> Array:
    rows = around_mean(normalize_rows(speller(words) @ map), offset)
    return rows if rotation is None else normalize_rows(rows @ rotation)


class _FeatureSpeller:
    """Gives an unknown word a row of the table, and sends it through the word layers.

    The row has the word's own suffixes and shape. Where case is pooled and a variant of the word
    is known, it also has that variant's counted contexts; otherwise it has none.
    """

    def __init__(
        self,
        groups: Sequence[ContextGroup],
        features: dict[int, list[str]],
        layers: Sequence[StoredLayer[Stage | Group]],
        words: Array,
        vectors: Rows,
        pools_case: bool,
    ) -> None:
        self._groups, self._features = groups, features
        self._words, self._vectors = words, vectors
        projections = (layer.projection() for layer in layers)
        self._layers = [
            (each.matrix(np.float32), each.without_components()) for each in projections
        ]
        self._is_linear = not any(layer.settings.normalize for layer in layers)
        self._variants = CaseVariants(words.tolist()) if pools_case else None

    def __call__(self, words: Sequence[str]) -> Array:
        vectors = self._from_strings(words)
        heads = self._variants.heads_of(words) if self._variants else np.full(len(words), UNKNOWN)
        if len(varied := np.flatnonzero(heads >= 0)):
            # The table need not be at hand: a linear layer lets us exchange the string's part of
            # the head's vector. After normalising, that part's size is lost, and the head's stays.
            known = self._vectors.take(heads[varied])
            change = vectors[varied] - self._from_strings(self._words[heads[varied]].tolist())
            vectors[varied] = known + change if self._is_linear else known
        return vectors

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
