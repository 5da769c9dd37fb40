"""One side's vectors after a solve, in scratch parts that follow the side's blocks."""

import functools
import operator
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from gramfold._kernels.factors import Moments
from gramfold._kernels.types import Array
from gramfold._stages.cells import Side
from gramfold._store.parts import Part


@dataclass(frozen=True)
class Solution:
    side: Side
    step: str

    def _part(self, block: int) -> Part:
        return self.side.scratch.part(f"{self.step}/{block}")

    def write(self, block: int, vectors: Array) -> None:
        sums = Moments.of(vectors, self.side.masses(block))
        self._part(block).write(
            vectors=vectors,
            mass=np.array([sums.mass]),
            weighted_sum=sums.weighted_sum,
            gram=sums.gram,
            weighted_gram=sums.weighted_gram,
        )

    def vectors(self, block: int) -> Array:
        return self._part(block).read("vectors")

    def all_vectors(self) -> Iterator[Array]:
        return map(self.vectors, self.side.blocks)

    def moments(self) -> Moments:
        return functools.reduce(operator.add, map(self._block_moments, self.side.blocks))

    def _block_moments(self, block: int) -> Moments:
        rows = self.side.bounds[block + 1] - self.side.bounds[block]
        with self._part(block).reading() as read:
            sums = (read("weighted_sum"), read("gram"), read("weighted_gram"))
            return Moments(rows, float(read("mass")[0]), *sums)

    def remove(self) -> None:
        (self.side.scratch.folder / self.step).remove()
