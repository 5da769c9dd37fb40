"""CSR × dense, tuned for word tables: a few thousand long rows against a panel beyond the cache."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from gramfold._kernels.jit import bare
from gramfold._kernels.lanes import LANES, add_scaled, load, store, zero_lanes
from gramfold._types import Array, Block, Sparse

_TILE_COLUMNS = 1024  # their share of the panel, 128 kB, stays in the second-level cache
_BAND_ROWS = 1024


def multiply(block: Block, panel: Array) -> Array:
    """X·Q."""
    if isinstance(block, np.ndarray):
        return block @ panel
    out = np.empty((block.shape[0], panel.shape[1]), np.result_type(block.dtype, panel.dtype))
    for lanes, strip in _strips(panel, out.dtype):
        product = zero_lanes(len(out), out.dtype)
        _sweep(block, strip, product, False)
        out[:, lanes] = product[:, : lanes.stop - lanes.start]
    return out


def gram_multiply(block: Block, panel: Array) -> Array:
    """XᵀX·Q, in the panel's precision."""
    if isinstance(block, np.ndarray):
        image: Array = block.T @ (block @ panel)
        return image.astype(panel.dtype, copy=False)
    images = []
    for lanes, strip in _strips(panel, panel.dtype):
        product, image = (zero_lanes(rows, panel.dtype) for rows in block.shape)
        _sweep(block, strip, product, False)
        _sweep(block, image, product, True)
        images.append(image[:, : lanes.stop - lanes.start])
    return images[0] if len(images) == 1 else np.hstack(images)


def column_sums(counts: Sparse) -> Array:
    """Of a matrix of integers, as floats. np.bincount would first copy both arrays to 64 bits."""
    sums = np.zeros(counts.shape[1], np.int64)
    _add_to_columns(*csr_arrays(counts)[1:], sums)
    return sums.astype(np.float64)


@bare
def _add_to_columns(indices: Array, data: Array, sums: Array) -> None:
    for at in range(len(indices)):
        sums[indices[at]] += data[at]


def csr_arrays(block: Sparse) -> tuple[Array, Array, Array]:
    # Unsigned indices spare the compiled loops a check for negative ones.
    indices = block.indices.astype(np.int32, copy=False).view(np.uint32)
    return block.indptr.astype(np.uint64), indices, block.data


def _strips(panel: Array, dtype: Any) -> Iterator[tuple[slice, Array]]:
    """The panel's columns in contiguous strips of LANES, the last one padded."""
    for start in range(0, panel.shape[1], LANES):
        lanes, strip = (
            slice(start, min(start + LANES, panel.shape[1])),
            zero_lanes(len(panel), dtype),
        )
        strip[:, : lanes.stop - start] = panel[:, lanes]
        yield lanes, strip


def _sweep(block: Sparse, by_column: Array, by_row: Array, transposed: bool) -> None:
    indptr, indices, data = csr_arrays(block)
    _sweep_tiles(indptr, indices, data, by_column, by_row, transposed, indptr[:-1].copy())


@bare
def _sweep_tiles(
    indptr: Array,
    indices: Array,
    data: Array,
    by_column: Array,
    by_row: Array,
    transposed: bool,
    cursors: Array,
) -> None:
    """by_row += X·by_column, or if transposed, by_column += Xᵀ·by_row.

    A band of rows goes through the columns tile by tile, so both sides stay in the cache.
    Tiles widen as they thin out, which they do where words are ordered by frequency.
    `cursors` start at the rows' first entries.
    """
    for first in range(0, len(by_row), _BAND_ROWS):
        last = first + _BAND_ROWS if first + _BAND_ROWS < len(by_row) else len(by_row)
        bound, tile = 0, _TILE_COLUMNS
        while bound < len(by_column):
            bound += tile
            entries = np.uint64(0)
            for row in range(first, last):
                at, stop = cursors[row], indptr[row + 1]
                held = load(by_row, row)
                while at < stop and indices[at] < bound:
                    other = load(by_column, indices[at])
                    if transposed:
                        store(by_column, indices[at], add_scaled(other, data[at], held))
                    else:
                        held = add_scaled(held, data[at], other)
                    at += np.uint64(1)
                store(by_row, row, held)
                entries += at - cursors[row]
                cursors[row] = at
            if entries < 8 * (last - first):
                tile *= 2
