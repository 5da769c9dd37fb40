"""Matrices as Dask arrays of whole rows, dense or CSR, and maps and reductions over them.

`dask.array` is imported where it is used, since reading and searching text need only `task`.
"""

import functools
import itertools
import operator
import uuid
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import dask
import numpy as np
import scipy.sparse

from gramfold._base.errors import UsageError
from gramfold._base.types import Array, Block, dense
from gramfold._engine.execute import call, compute

Lazy: TypeAlias = Any  # a dask.array.Array that is chunked by rows only
_BLOCK_VALUES = 2**22
_FAN_IN = 3


def unique_name(label: str) -> str:
    # Never derived from a path: a live client would serve stale blocks after a rewrite.
    return f"{label.strip('_').replace('_', '-')}-{uuid.uuid4().hex}"


def shared(value: object) -> Any:
    """A value that many tasks read, held once in the graph."""
    return dask.delayed(value, name=unique_name("shared"), traverse=False)


def task(function: Callable[..., Any], *arguments: Any, after: Sequence[Any] = ()) -> Any:
    """A call whose arguments Dask neither hashes nor looks into.

    The results of the tasks in `after` are passed as further arguments.
    """
    return call(unique_name(function.__name__), functools.partial(function, *arguments), after)


def _meta(dtype: Any, sparse: bool) -> Block:
    return scipy.sparse.csr_matrix((0, 0), dtype=dtype) if sparse else np.empty((0, 0), dtype)


def is_sparse(matrix: Lazy) -> bool:
    return not isinstance(matrix._meta, np.ndarray)


def bounds_of(matrix: Lazy) -> list[int]:
    return [0, *np.cumsum(matrix.chunks[0]).tolist()]


def even_bounds(rows: int, step: int) -> list[int]:
    return [*range(0, max(rows, 1), step), rows]


def even_ranges(rows: int, step: int) -> list[tuple[int, int]]:
    return list(itertools.pairwise(even_bounds(rows, step)))


def from_rows(source: Any, bounds: Sequence[int], sparse: bool = False) -> Lazy:
    """A lazy matrix over anything with a shape, a dtype and slicing."""
    import dask.array as da

    return da.from_array(
        source,
        chunks=(tuple(np.diff(bounds).tolist()), (source.shape[1],)),
        name=unique_name("read"),
        asarray=False,
        fancy=False,
        meta=_meta(source.dtype, sparse),
        inline_array=True,
    )


def from_ranges(
    make: Callable[[Any, int, int], Array], ranges: list[tuple[int, int]], width: int, common: Any
) -> Lazy:
    """A lazy matrix whose blocks are `make(common, start, stop)`. `common` is a task."""
    import dask.array as da

    return da.map_blocks(
        _make_block,
        shared((ranges, make)),
        common,
        name=unique_name("rows"),
        chunks=(tuple(stop - start for start, stop in ranges), (width,)),
        meta=_meta(np.float32, False),
    )


def _make_block(making: Any, common: Any, block_id: tuple[int, int] = (0, 0)) -> Any:
    ranges, make = making
    return make(common, *ranges[block_id[0]])


def map_rows(
    function: Callable[..., Block],
    matrix: Lazy,
    *arguments: Any,
    width: int | None = None,
    dtype: Any = None,
    sparse: bool = False,
) -> Lazy:
    return matrix.map_blocks(
        function,
        *arguments,
        name=unique_name(function.__name__),
        chunks=(matrix.chunks[0], (width or matrix.shape[1],)),
        meta=_meta(dtype or matrix.dtype, sparse),
    )


def per_block(function: Callable[..., Any], matrix: Lazy, *arguments: Any) -> list[Any]:
    """One task for each block, fused with the work that makes the block."""
    return list(map_rows(function, matrix, *arguments, width=1).to_delayed().ravel())


def tree(tasks: Sequence[Any], combine: Callable[[Any, Any], Any] = operator.add) -> Any:
    """Combine results in a fixed order, a few at a time."""
    while len(tasks) > 1:
        groups = (tasks[start : start + _FAN_IN] for start in range(0, len(tasks), _FAN_IN))
        tasks = [task(_combine, combine, after=group) for group in groups]
    return tasks[0]


def _combine(combine: Callable[[Any, Any], Any], *results: Any) -> Any:
    return functools.reduce(combine, results)


def sum_blocks(function: Callable[..., Any], matrix: Lazy, *arguments: Any) -> Any:
    return compute([tree(per_block(function, matrix, *arguments))])[0]


def take_rows(matrix: Lazy, rows: Array) -> Array:
    """The given rows, dense and in the given order."""
    order = np.argsort(rows, kind="stable")
    bounds = bounds_of(matrix)
    wanted = np.split(rows[order], np.searchsorted(rows[order], bounds[1:-1]))
    local = {index: part - bounds[index] for index, part in enumerate(wanted) if len(part)}
    tasks = per_block(_take, matrix, shared(local))
    taken: Array = np.vstack(compute([tasks[index] for index in local]))[np.argsort(order)]
    return taken


def _take(block: Block, local: dict[int, Array], block_id: tuple[int, int] = (0, 0)) -> Array:
    return dense(block[local[block_id[0]]])


def as_rows(matrix: Any) -> Lazy:
    """Any Dask, NumPy or SciPy matrix as lazy rows of floats, checked as they are read."""
    import dask.array as da

    if not isinstance(matrix, da.Array):
        sparse = scipy.sparse.issparse(matrix)
        matrix = scipy.sparse.csr_matrix(matrix) if sparse else np.asarray(matrix)
    if matrix.ndim != 2 or matrix.dtype.kind not in "biuf" or 0 in matrix.shape:
        raise UsageError(
            "expected a matrix of real numbers with at least one row and column, "
            f"not {matrix.dtype} of shape {matrix.shape}"
        )
    if not isinstance(matrix, da.Array):
        step = max(1, _BLOCK_VALUES * matrix.shape[0] // max(matrix.size, 1))
        chunks = (step, -1)
        meta = _meta(matrix.dtype, sparse)
        matrix = da.from_array(matrix, chunks, name=False, asarray=False, meta=meta)
    if np.isnan(matrix.shape).any():
        matrix = matrix.copy().compute_chunk_sizes()
    if matrix.numblocks[1] > 1:
        matrix = matrix.rechunk({0: "auto", 1: -1}, block_size_limit=8 * _BLOCK_VALUES)
    dtype = np.float32 if matrix.dtype == np.float32 else np.float64
    return map_rows(_as_floats, matrix, dtype, dtype=dtype, sparse=is_sparse(matrix))


def _as_floats(block: Block, dtype: Any) -> Block:
    if hasattr(block, "tocsr"):
        block = scipy.sparse.csr_matrix(block.tocsr(), dtype=dtype)
        values = block.data
    else:
        block = values = np.asarray(block, dtype)
    if not np.isfinite(values).all():
        raise UsageError("the matrix holds NaN or infinity; drop or fill those entries first")
    return block
