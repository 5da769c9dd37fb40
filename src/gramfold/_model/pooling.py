"""Pool the vectors of a text's tokens into one row."""

import numpy as np

from gramfold._kernels.types import Array
from gramfold._model.windows import TokenRows

POOLS = ("none", "max", "mean")


class Pooler:
    """Turns blocks of token rows into one row for each line; a line may span many blocks."""

    def __init__(self, pool: str, dim: int) -> None:
        self._is_max = pool == "max"
        self._line = 0
        self._open, self._open_count = np.zeros(dim), 0

    def add(self, block: TokenRows) -> Array:
        """The rows of the lines that this block ends."""
        combine = np.maximum if self._is_max else np.add
        lines = block.lines - self._line
        pooled = np.zeros((block.lines_ended - self._line + 1, len(self._open)))
        counts = np.bincount(lines, minlength=len(pooled))
        if len(lines):
            starts = np.flatnonzero(np.diff(lines, prepend=-1))
            pooled[lines[starts]] = combine.reduceat(block.vectors, starts, axis=0)
        if self._open_count:
            pooled[0] = combine(pooled[0], self._open) if counts[0] else self._open
            counts[0] += self._open_count
        self._line, self._open, self._open_count = block.lines_ended, pooled[-1], counts[-1]
        scale = 1 if self._is_max else np.maximum(counts[:-1, None], 1)
        return (pooled[:-1] / scale).astype(np.float32)
