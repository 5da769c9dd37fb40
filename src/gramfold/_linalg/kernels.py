"""Compiled loops over plain arrays: gathering, a counting sort, sparse products, and Grams.

The products are tuned for word tables: a few thousand long rows against a panel beyond the cache.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from gramfold._base.types import Array, Block, Sparse, dense
from gramfold._linalg.jit import bare
from gramfold._linalg.lanes import LANES, add_scaled, load, store, zero_lanes

_TILE_COLUMNS = 1024  # their share of the panel, 128 kB, stays in the second-level cache
_BAND_ROWS = 1024

_SLAB_VALUES = 2**21
_THIN_SHARE = 0.07  # of non-zeros in a row, up to which SciPy's sparse product beats BLAS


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


def group_places(ids: Array, words: int) -> tuple[Array, Array]:
    """A counting sort: places[offsets[w]:offsets[w + 1]] are the places of word w."""
    offsets, places = np.zeros(words + 2, np.int64), np.empty(len(ids), np.int32)
    _sort_places(ids, offsets, places)
    return offsets[:-1], places[: offsets[-1]]


@bare
def _sort_places(ids: Array, offsets: Array, places: Array) -> None:
    for word in ids:
        if word >= 0:
            offsets[word + 2] += 1
    for word in range(len(offsets) - 2):
        offsets[word + 2] += offsets[word + 1]
    for place in range(len(ids)):
        if ids[place] >= 0:
            places[offsets[ids[place] + 1]] = place
            offsets[ids[place] + 1] += 1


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


def index_type(columns: int) -> Any:
    return np.uint16 if columns <= 2**16 else np.int32


def csr_arrays(block: Sparse) -> tuple[Array, Array, Array]:
    # Unsigned indices spare the compiled loops a check for negative ones.
    indices = block.indices.astype(np.int32, copy=False).view(np.uint32)
    return block.indptr.astype(np.uint64), indices, block.data


def _strips(panel: Array, dtype: Any) -> Iterator[tuple[slice, Array]]:
    """The panel's columns in contiguous strips of LANES, the last one padded."""
    for start in range(0, panel.shape[1], LANES):
        lanes = slice(start, min(start + LANES, panel.shape[1]))
        strip = zero_lanes(len(panel), dtype)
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


def block_gram(block: Block) -> Array:
    """XᵀX in float64. BLAS takes the rows in slabs, except those that are nearly empty."""
    columns = block.shape[1]
    total = np.zeros((columns, columns))
    if not isinstance(block, np.ndarray):
        is_thin = np.diff(block.indptr) < _THIN_SHARE * columns
        thin, block = block[is_thin].astype(np.float64), block[~is_thin]
        total += (thin.T @ thin).toarray()
    step = max(columns, _SLAB_VALUES // columns)
    for start in range(0, block.shape[0], step):
        slab = dense(block[start : start + step]).astype(np.float64, copy=False)
        total += slab.T @ slab
    return total
