"""A stack of fitted phrase layers as a function from word ids to vectors."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gramfold._base.types import Array, Block, dense
from gramfold._linalg.projection import Projection


@dataclass(frozen=True)
class PhraseMap:
    """One fitted phrase layer, as a function from its pieces to its rows."""

    weights: tuple[float, ...]  # one for each piece
    projection: Projection

    def slot_matrices(self) -> list[Array]:
        parts = np.split(self.projection.matrix(np.float32), len(self.weights))
        return [part * np.float32(w) for part, w in zip(parts, self.weights, strict=True)]


class Encoder:
    """Encodes n-grams given as rows of indices into a table; a negative index is a zero slot.

    The first step is folded into the table, so that a projected row is a sum of look-ups.
    """

    def __init__(self, steps: Sequence[PhraseMap], *slots: Array) -> None:
        self.steps, self.slots = tuple(steps), slots
        self.upper_matrices = [np.vstack(step.slot_matrices()) for step in steps[1:]]

    @classmethod
    def of(cls, table: Block, steps: Sequence[PhraseMap]) -> "Encoder":
        if not steps:
            return cls(steps, _above_zero_row(dense(table)))
        return cls(steps, *(slot_of(matrix, table) for matrix in steps[0].slot_matrices()))

    def __sizeof__(self) -> int:  # Dask moves and spills values by their size
        return sum(slot.nbytes for slot in self.slots)

    def __call__(self, ngrams: Array) -> Array:
        pieces = np.maximum(ngrams, -1).reshape(-1, len(self.slots))
        rows: Array = self.slots[0].take(pieces[:, 0], axis=0)
        for place, slot in enumerate(self.slots[1:], 1):
            rows += slot.take(pieces[:, place], axis=0)
        for step, matrix in zip(self.steps, [None, *self.upper_matrices], strict=False):
            if matrix is not None:
                rows = rows.reshape(-1, len(matrix)) @ matrix
            rows = step.projection.rotate(step.projection.renormalize(rows))
        return rows


def slot_of(matrix: Array, table: Block) -> Array:
    """What each word adds to a projected row, at the place whose matrix this is."""
    return _above_zero_row(table @ matrix)


def _above_zero_row(rows: Array) -> Array:
    return np.vstack([rows, np.zeros((1, rows.shape[1]), rows.dtype)])
