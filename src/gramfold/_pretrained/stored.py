"""What a start adds to a finished model, for queries. It imports neither Dask nor numba."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, cast

import numpy as np

from gramfold._engine.arrays import StoredArray, StoredSparse
from gramfold._engine.stage import Stage
from gramfold._kernels.projection import normalize_rows
from gramfold._pretrained.kernels import into_start_space
from gramfold._stack.stack import Stack
from gramfold._types import Array

Speller = Callable[[Sequence[str]], tuple[Array, Array]]
_READ_ROWS = 2**14


def all_rows(stack: Stack) -> StoredArray | StoredSparse:
    """The top layer's rows. With a start, the words that the corpus lacks follow its own."""
    if not stack.ends_in_start:
        return stack.output.matrix()
    return cast(StoredArray, _Joined(*map(stack.output.array, ("matrix", "other_matrix"))))


@dataclass(frozen=True)
class _Joined:
    """Two stored matrices, one below the other, that are read like one."""

    upper: StoredArray
    lower: StoredArray
    dtype = np.dtype(np.float32)
    ndim = 2

    @property
    def shape(self) -> tuple[int, int]:
        return len(self), self.upper.shape[1]

    def __len__(self) -> int:
        return len(self.upper) + len(self.lower)

    def __getitem__(self, selection: Any) -> Array:
        rows, *columns = selection if type(selection) is tuple else (selection,)
        wanted = range(len(self))[rows]
        if isinstance(wanted, int):
            return np.asarray(self.take(np.array([wanted]))[(0, *columns)])
        return self.take(np.arange(wanted.start, wanted.stop, wanted.step))[(slice(None), *columns)]

    def take(self, rows: Array) -> Array:
        taken = np.empty((len(rows), self.shape[1]), self.dtype)
        order = np.argsort(rows, kind="stable")
        for first in range(0, len(rows), _READ_ROWS):  # so that no second copy of all is made
            places = order[first : first + _READ_ROWS]
            upper, lower = np.split(places, [np.searchsorted(rows[places], len(self.upper))])
            taken[upper] = self.upper.take(rows[upper])
            taken[lower] = self.lower.take(rows[lower] - len(self.upper))
        return taken


class StartSpeller:
    """Takes the vectors that the corpus's own spelling gives into the start's space."""

    def __init__(self, speller: Speller, blended: Stage) -> None:
        self._speller = speller
        self._map, self._offset = blended.array("map")[:], blended.array("offset")[:]
        is_turned = "rotation" in blended.record["arrays"]
        self._rotation = blended.array("rotation")[:] if is_turned else None

    def __call__(self, words: Sequence[str]) -> tuple[Array, Array]:
        own, is_spelled = self._speller(words)
        rows = into_start_space(own, self._map, self._offset)
        return rows if self._rotation is None else normalize_rows(rows @ self._rotation), is_spelled
