"""CSR × dense, tuned for word tables: a few thousand long rows against a panel beyond the cache."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from gramfold._kernels.jit import compiled
from gramfold._kernels.types import Array, Block, Sparse

LANES = 32
_TILE_COLUMNS = 1024  # their share of the panel, 128 kB, stays in the second-level cache
_BAND_ROWS = 1024


def multiply(block: Block, panel: Array) -> Array:
    """X·Q."""
    if isinstance(block, np.ndarray):
        return block @ panel
    out = np.empty((block.shape[0], panel.shape[1]), np.result_type(block.dtype, panel.dtype))
    for lanes, strip in _strips(panel, out.dtype):
        product = np.zeros((len(out), LANES), out.dtype)
        _sweep(*csr_arrays(block), strip, product, False)
        out[:, lanes] = product[:, : lanes.stop - lanes.start]
    return out


def gram_multiply(block: Block, panel: Array) -> Array:
    """XᵀX·Q, in the panel's precision."""
    if isinstance(block, np.ndarray):
        image: Array = block.T @ (block @ panel)
        return image.astype(panel.dtype, copy=False)
    images = []
    for lanes, strip in _strips(panel, panel.dtype):
        product, image = np.zeros((block.shape[0], LANES), panel.dtype), np.zeros_like(strip)
        _sweep(*csr_arrays(block), strip, product, False)
        _sweep(*csr_arrays(block), image, product, True)
        images.append(image[:, : lanes.stop - lanes.start])
    return images[0] if len(images) == 1 else np.hstack(images)


def csr_arrays(block: Sparse) -> tuple[Array, Array, Array]:
    # Unsigned indices spare the compiled loops a check for negative ones.
    indices = block.indices.astype(np.int32, copy=False).view(np.uint32)
    return block.indptr.astype(np.uint64), indices, block.data


def _strips(panel: Array, dtype: Any) -> Any:
    """The panel's columns in contiguous strips of LANES, the last one padded."""
    for start in range(0, panel.shape[1], LANES):
        strip = panel[:, start : start + LANES]
        missing = LANES - strip.shape[1]
        padded = np.pad(strip, ((0, 0), (0, missing))) if missing else strip
        yield slice(start, start + strip.shape[1]), np.require(padded, dtype, "CW")


@intrinsic  # type: ignore[untyped-decorator]
def _add_scaled(_typing: Any, out: Any, to: Any, scale: Any, rows: Any, source: Any) -> Any:
    """out[to] += scale · rows[source], for rows of LANES, as one vector operation.

    A loop in its place spends most of its time on checks for length and overlap.
    """

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        vector = ir.VectorType(context.get_value_type(out.dtype), LANES)

        def row(array: int) -> Any:
            data = context.make_array(signature.args[array])(context, builder, values[array]).data
            index = context.cast(builder, values[array + 1], signature.args[array + 1], types.intp)
            return builder.gep(builder.bitcast(data, vector.as_pointer()), [index])

        factor = context.cast(builder, values[2], scale, out.dtype)
        first = builder.insert_element(ir.Constant(vector, None), factor, ir.IntType(32)(0))
        everywhere = ir.Constant(ir.VectorType(ir.IntType(32), LANES), None)
        factors = builder.shuffle_vector(first, first, everywhere)
        scaled = builder.fmul(factors, builder.load(row(3), align=1), flags=["contract"])
        total = builder.fadd(builder.load(row(0), align=1), scaled, flags=["contract"])
        builder.store(total, row(0), align=1)

    return types.void(out, to, scale, rows, source), generate


@compiled
def _sweep(
    indptr: Array, indices: Array, data: Array, by_column: Array, by_row: Array, transposed: bool
) -> None:
    """by_row += X·by_column, or if transposed, by_column += Xᵀ·by_row.

    A band of rows goes through the columns tile by tile, so both sides stay in the cache.
    Tiles widen as they thin out, which they do where words are ordered by frequency.
    """
    cursors = indptr[:-1].copy()
    for first in range(0, len(by_row), _BAND_ROWS):
        last = min(first + _BAND_ROWS, len(by_row))
        bound, tile = 0, _TILE_COLUMNS
        while bound < len(by_column):
            bound += tile
            entries = np.uint64(0)
            for row in range(first, last):
                at, stop = cursors[row], indptr[row + 1]
                while at < stop and indices[at] < bound:
                    if transposed:
                        _add_scaled(by_column, indices[at], data[at], by_row, row)
                    else:
                        _add_scaled(by_row, row, data[at], by_column, indices[at])
                    at += np.uint64(1)
                entries += at - cursors[row]
                cursors[row] = at
            if entries < 8 * (last - first):
                tile *= 2
