"""XᵀX of one block, dense or mostly zeros."""

import numpy as np

from gramfold._kernels.jit import compiled
from gramfold._kernels.lanes import LANES, add_scaled, load, store, zero_lanes
from gramfold._kernels.projection import dense
from gramfold._types import Array, Block

_SLAB_VALUES = 2**21
_BAND_ROWS = 128  # one strip of a band, 32 kB, stays in the first-level cache
_SPARSE_BELOW = 0.4  # the share of non-zeros up to which skipping them beats BLAS


def block_gram(block: Block) -> Array:
    """XᵀX in float64, from slabs small enough to densify. Only its upper triangle is valid."""
    rows, columns = block.shape
    step = max(columns, _SLAB_VALUES // columns)
    slabs = (dense(block[start : start + step]) for start in range(0, rows, step))
    sampled = dense(block[:: rows // 64 + 1])
    if columns < 4 * LANES or np.count_nonzero(sampled) > _SPARSE_BELOW * sampled.size:
        total = np.zeros((columns, columns))
        for slab in slabs:
            slab = slab.astype(np.float64, copy=False)
            total += slab.T @ slab
        return total
    strips = -(-columns // LANES)
    sums = zero_lanes(strips * columns, np.float64)
    for slab in slabs:
        _add_gram(np.ascontiguousarray(slab), zero_lanes(_BAND_ROWS, np.float64), sums)
    return np.hstack(
        [strip[:, : columns - at * LANES] for at, strip in enumerate(np.split(sums, strips))]
    )


def mirrored(upper: Array) -> Array:
    return np.where(np.tri(len(upper), dtype=bool), upper.T, upper)


@compiled
def _add_gram(slab: Array, strip: Array, sums: Array) -> None:
    """The upper triangle, skipping zeros: most of a trigram matrix is zeros.

    sums[s · columns + i] is row i of the Gram, in the s-th strip of LANES columns.
    """
    columns = slab.shape[1]
    places = np.empty((columns, _BAND_ROWS + 1), np.uint8)
    values, counts = np.empty(places.shape, slab.dtype), np.empty(columns, np.uint64)
    for first in range(0, len(slab), _BAND_ROWS):
        band = slab[first : first + _BAND_ROWS]
        for start in range(0, columns, LANES):
            stop = min(start + LANES, columns)
            for row in range(len(band)):
                source = band[row, start:stop]
                for lane in range(len(source)):
                    strip[row, lane] = source[lane]
            for lane in range(stop - start):
                count = np.uint64(0)
                for row in range(len(band)):
                    places[start + lane, count], values[start + lane, count] = row, strip[row, lane]
                    count += np.uint64(strip[row, lane] != 0)
                counts[start + lane] = count
            for column in range(stop):
                total = load(sums, start // LANES * columns + column)
                for at in range(counts[column]):
                    total = add_scaled(total, values[column, at], load(strip, places[column, at]))
                store(sums, start // LANES * columns + column, total)
