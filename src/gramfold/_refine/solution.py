"""One side's vectors after a solve, in scratch parts that follow the side's blocks."""

import bisect
import functools
import operator
from dataclasses import dataclass

import numpy as np

from gramfold._engine.parts import Part
from gramfold._refine.cells import Side
from gramfold._refine.kernels.factors import VectorSums
from gramfold._types import Array


@dataclass(frozen=True)
class Solution:
    side: Side
    step: str

    def _part(self, block: int) -> Part:
        return self.side.scratch.part(f"{self.step}/{block}")

    def write(self, block: int, vectors: Array) -> None:
        sums = VectorSums.of(vectors, self.side.masses(block))
        self._part(block).write(
            vectors=vectors,
            mass=np.array([sums.mass]),
            weighted_sum=sums.weighted_sum,
            gram=sums.gram,
            weighted_gram=sums.weighted_gram,
        )

    def vectors(self, block: int) -> Array:
        return self._part(block).read("vectors")

    def rows(self, start: int, stop: int) -> Array:
        """Some consecutive vectors, from whichever blocks hold them."""
        bounds = self.side.bounds
        blocks = range(bisect.bisect(bounds, start) - 1, bisect.bisect_left(bounds, stop))
        parts = [
            self._part(at).read("vectors", max(start - bounds[at], 0), stop - bounds[at])
            for at in blocks
        ]
        return np.concatenate(parts)

    def moments(self) -> VectorSums:
        return functools.reduce(operator.add, map(self._block_moments, self.side.blocks))

    def _block_moments(self, block: int) -> VectorSums:
        rows = self.side.bounds[block + 1] - self.side.bounds[block]
        with self._part(block).reading() as read:
            sums = (read("weighted_sum"), read("gram"), read("weighted_gram"))
            return VectorSums(rows, float(read("mass")[0]), *sums)

    def remove(self) -> None:
        (self.side.scratch.folder / self.step).remove()
