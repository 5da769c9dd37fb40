"""Store a sparse matrix whose entries come in runs from many blocks: counts, or a transpose."""

import functools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from gramfold._counts.kernels import Run, add_runs, empty_run, split_run
from gramfold._engine.arrays import balanced_bounds
from gramfold._engine.shuffle import Merging, shuffle
from gramfold._engine.stage import Draft, Scratch
from gramfold._engine.writing import assemble_sparse, write_sparse_part
from gramfold._types import Array

RUN_ENTRY_BYTES = 6  # a column and a small count


@dataclass(frozen=True)
class SparseSum:
    """The matrix that some runs add up to."""

    columns: int
    value_type: str  # of the runs; their values must be positive
    most_entries: Array  # for each row, a bound on its non-zeros


def write_sum(
    draft: Draft,
    matrix: SparseSum,
    produce: Callable[..., Iterable[Run]],
    blocks: Sequence[Sequence[Any]],
    common: Any = None,
) -> int:
    """Store the sum of what `produce` yields, as in `shuffle`, and return its non-zeros."""
    costs = matrix.most_entries + 1
    bounds = balanced_bounds(costs, draft.budget.share(int(costs.sum()), RUN_ENTRY_BYTES))
    add = functools.partial(add_runs, columns=matrix.columns)
    merging = Merging(empty_run(matrix.columns, matrix.value_type), split_run, add)
    finish = functools.partial(_write_rows, draft.scratch, matrix.columns)
    results = shuffle(draft, "count", merging, produce, blocks, bounds, finish, common)
    sizes, largest = zip(*results, strict=True)
    kind = "int32" if max(largest) < 2**31 else "int64"
    assemble_sparse(draft, (len(costs), matrix.columns), bounds[:-1], sizes, kind)
    return int(sum(sizes))


def _write_rows(
    scratch: Scratch, columns: int, runs: Sequence[Run], low: int, high: int
) -> list[int]:
    total = add_runs(runs, columns, np.int64)
    lengths = np.zeros(high - low, np.int32)
    lengths[total.rows - low] = total.lengths
    largest = int(total.values.max(initial=0))
    data = total.values.astype(np.min_scalar_type(-largest - 1))
    write_sparse_part(scratch, low, lengths, total.columns, data)
    return [len(data), largest]
