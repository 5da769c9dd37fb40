"""Write results of any size into a stage, with one writer for each chunk."""

import bisect
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from gramfold._engine.arrays import StoredArray
from gramfold._engine.blocks import Lazy, bounds_of, even_bounds, is_sparse, per_block, shared
from gramfold._engine.parts import Part
from gramfold._engine.stage import Draft, Scratch
from gramfold._engine.workspace import run_blocks, run_marked
from gramfold._types import Array, Block

Slices = list[tuple[Part, int, int]]


def assemble(
    draft: Draft,
    target: StoredArray,
    parts: Sequence[Part],
    sizes: Sequence[int],
    read: Callable[[Part, int, int], Array] | str,
) -> None:
    """Join parts of any sizes into regular chunks. `read` is an array's name, or a function."""
    starts = [0, *itertools.accumulate(sizes)]
    chunk_bytes = target.chunk_rows * target.dtype.itemsize * int(np.prod(target.shape[1:]))
    step = target.chunk_rows * draft.budget.share(-(-len(target) // target.chunk_rows), chunk_bytes)
    blocks = []
    for start, stop in itertools.pairwise(even_bounds(len(target), step) if len(target) else []):
        overlapping = range(bisect.bisect(starts, start) - 1, bisect.bisect_left(starts, stop))
        slices = [
            (parts[at], max(start - starts[at], 0), min(stop - starts[at], sizes[at]))
            for at in overlapping
        ]
        blocks.append((target, start, slices, read))
    run_blocks(draft, f"assemble-{target.folder.name}", _assemble, blocks)


def _assemble(target: StoredArray, start: int, slices: Slices, read: Any) -> None:
    pieces = [
        part.read(read, first, last) if isinstance(read, str) else read(part, first, last)
        for part, first, last in slices
    ]
    target.write(start, np.concatenate(pieces, dtype=target.dtype, casting="same_kind"))


def write_sparse_part(
    scratch: Scratch, key: int, lengths: Array, indices: Array, data: Array
) -> None:
    """Keep some consecutive CSR rows for `assemble_sparse`."""
    scratch.part(f"places/{key}").write(lengths=lengths, indices=indices)
    scratch.part(f"values/{key}").write(data=data)


def assemble_sparse(
    draft: Draft, shape: tuple[int, int], keys: Sequence[int], sizes: Sequence[int], kind: str
) -> None:
    """Join the parts that `write_sparse_part` wrote under these keys."""
    scratch, target = draft.scratch, draft.create_sparse(shape, sum(sizes), kind)
    assemble(draft, target.data, [scratch.part(f"values/{key}") for key in keys], sizes, "data")
    # The indices then take the room that this frees, on disk and in the system's file cache.
    (scratch.folder / "values").remove()
    places = [scratch.part(f"places/{key}") for key in keys]
    assemble(draft, target.indices, places, sizes, "indices")
    lengths = np.concatenate([part.read("lengths") for part in places])
    target.indptr.write(0, np.r_[0, np.cumsum(lengths, dtype=np.int64)])


def row_ranges(draft: Draft, shape: tuple[int, int]) -> list[tuple[int, int]]:
    """The blocks in which `write_rows` makes a matrix of this shape."""
    return list(itertools.pairwise(even_bounds(shape[0], draft.budget.rows(*shape))))


def write_rows(
    draft: Draft, shape: tuple[int, int], make: Callable[[Any, int, int], Array], common: Any
) -> None:
    """Store `make(common, start, stop)` as these rows of the stage's main result.

    `common` is a task, as in `run_blocks`.
    """
    step = draft.budget.rows(*shape)
    target = draft.create("matrix", shape, "float32", ("row", "dimension"), step)
    blocks = [(make, target, *each) for each in row_ranges(draft, shape)]
    run_blocks(draft, "rows", _make_rows, blocks, common)


def _make_rows(
    common: Any, make: Callable[..., Array], target: StoredArray, start: int, stop: int
) -> None:
    target.write(start, make(common, start, stop))


def write_matrix(
    draft: Draft, matrix: Lazy, column: str = "dimension", compress: bool = False
) -> None:
    """Store a lazy matrix, dense or sparse, as the stage's main result."""
    bounds = bounds_of(matrix)
    blocks = range(len(bounds) - 1)
    if is_sparse(matrix):
        sizes = run_marked(draft, "rows", per_block(_write_part, matrix, shared(draft.scratch)))
        assemble_sparse(draft, matrix.shape, blocks, sizes, matrix.dtype.name)
        return
    step = draft.budget.rows(*matrix.shape)
    target = draft.create("matrix", matrix.shape, "float32", ("row", column), step, compress)
    if any(bound % target.chunk_rows for bound in bounds[:-1]):
        sizes = run_marked(draft, "rows", per_block(_write_part, matrix, shared(draft.scratch)))
        assemble(draft, target, [draft.scratch.part(f"rows-{at}") for at in blocks], sizes, "rows")
    else:
        place = shared((draft.scratch, target, np.array(bounds)))
        run_marked(draft, "rows", per_block(_write_in_place, matrix, place))


def _write_in_place(
    block: Array, place: tuple[Scratch, StoredArray, Array], block_id: tuple[int, int] = (0, 0)
) -> None:
    scratch, target, bounds = place
    target.write(int(bounds[block_id[0]]), block)
    scratch.mark("rows", block_id[0], None)


def _write_part(block: Block, scratch: Scratch, block_id: tuple[int, int] = (0, 0)) -> int:
    if isinstance(block, np.ndarray):
        scratch.part(f"rows-{block_id[0]}").write(rows=block)
    else:
        write_sparse_part(scratch, block_id[0], np.diff(block.indptr), block.indices, block.data)
    size = len(block) if isinstance(block, np.ndarray) else int(block.nnz)
    scratch.mark("rows", block_id[0], size)
    return size
