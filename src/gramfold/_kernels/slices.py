"""Join slices of one array in any order."""

import numpy as np

from gramfold._kernels.jit import bare
from gramfold._types import Array


def gather(values: Array, offsets: Array, chosen: Array) -> Array:
    """The slices values[offsets[c]:offsets[c + 1]] for each chosen c, end to end.

    A negative choice stands for itself.
    """
    chosen = chosen.astype(np.int32, copy=False)
    out = np.empty(_fill_slices(values, offsets, chosen, np.empty(0, values.dtype)), values.dtype)
    _fill_slices(values, offsets, chosen, out)
    return out


@bare
def _fill_slices(values: Array, offsets: Array, chosen: Array, out: Array) -> int:
    """Return the length that `out` must have. An empty `out` is left alone."""
    size = 0
    for choice in chosen:
        if choice < 0:
            if len(out):
                out[size] = choice
            size += 1
            continue
        start = offsets[choice]
        length = offsets[choice + 1] - start
        for step in range(length if len(out) else 0):
            out[np.uint64(size + step)] = values[np.uint64(start + step)]
        size += length
    return size
