"""Stored vectors, held in memory where they fit and streamed where they do not."""

import functools

import numpy as np

from gramfold._engine.arrays import StoredArray, StoredSparse
from gramfold._kernels.projection import dense
from gramfold._model.search import best_rows
from gramfold._types import Array, Block

# A matrix up to this size is held from its first use. A larger one is held only from its second,
# so that a command that asks one question streams it.
_SMALL_BYTES = 2**28
_MEMORY_SHARE = 0.25  # of the memory that is free; the rest is the user's
_GROUPS = 512  # of scores, whose maxima bound the best scores from below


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
