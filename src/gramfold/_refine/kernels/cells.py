"""Counts → the cells that refinement fits, each with a weight and a target.

A cell of count n, in a row of sum r and a column that has the share c of its group's counts, has
the target ln(n / (r·c)), its pointwise mutual information, and the weight min(n, 100)^0.75.
Both share 32 bits: the upper half of the weight as a float32, and the target in 1,024ths.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gramfold._kernels.jit import bare
from gramfold._kernels.sparse import csr_arrays
from gramfold._types import Array, Sparse

# As in GloVe: a count's weight grows less than the count, and not at all beyond this.
_FULL_COUNT, _WEIGHT_POWER = 100.0, 0.75
MASS_POWER = 0.6  # flattens frequencies into masses, by which whole rows and columns are weighed
# A chance meeting of two frequent words says little, and about half of the cells are such. A cell
# is dropped if its count is at most √(s / _SUM_FOR_ONE), where s is the smaller of its row's and
# its column's sum. So a rare word keeps its cells, and no count above 1 is ever dropped.
_SUM_FOR_ONE = 25_000
_WEIGHT_BITS, _TARGET_STEP = np.uint32(0xFFFF0000), np.float32(1 / 1024)


@dataclass(frozen=True)
class GroupTotals:
    """What the cells of one context group depend on, beside their own rows."""

    column_sums: Array  # of the stored counts
    unit: int  # the stored count of one occurrence
    weight: float

    def column_masses(self) -> Array:
        """Each column's share of the group's mass."""
        masses: Array = self.column_sums**MASS_POWER
        return masses / max(masses.sum(), 1)


class CellRows(NamedTuple):
    """Some whole rows of cells in CSR form, with the groups side by side."""

    indptr: Array
    indices: Array
    cells: Array
    column_lengths: Array
    row_sums: Array  # of the first group's counts, in occurrences
    group_weights: list[float]  # the sum of each group's weights


class _Kept(NamedTuple):
    """The counts of one group that become cells, in CSR form and in occurrences."""

    indptr: Array
    indices: Array
    counts: Array
    row_sums: Array  # with the dropped counts


def cells_of(counts: Sequence[Sparse], groups: Sequence[GroupTotals]) -> CellRows:
    """`counts` has the same rows of each group."""
    thinned = [_thinned(*each) for each in zip(counts, groups, strict=True)]
    indptr = np.sum([kept.indptr for kept in thinned], axis=0)
    indices, cells = np.empty(indptr[-1], np.int32), np.empty(indptr[-1], np.uint32)
    column_lengths = np.zeros(sum(each.shape[1] for each in counts), np.int64)
    joined = (indptr[:-1].copy(), indices, cells, column_lengths)
    first_column, group_weights = 0, []
    for kept, group in zip(thinned, groups, strict=True):
        # NumPy takes logarithms several at a time, which a compiled loop does not.
        logs = np.log(kept.counts, out=kept.counts)
        weights = _rounded_weights(logs, group.weight)
        shares = np.maximum(group.column_sums, 1) / max(group.column_sums.sum(), 1)
        row_logs = np.log(np.where(kept.row_sums > 0, kept.row_sums, 1)).astype(np.float32)
        targets = (logs, row_logs, np.log(shares).astype(np.float32))
        _pack(kept.indptr, kept.indices, weights.view(np.uint32), *targets, first_column, *joined)
        first_column += len(shares)
        group_weights.append(float(weights.sum(dtype=np.float64)))
    return CellRows(indptr, indices, cells, column_lengths, thinned[0].row_sums, group_weights)


def _thinned(counts: Sparse, group: GroupTotals) -> _Kept:
    floors = np.minimum(np.sqrt(group.column_sums / group.unit / _SUM_FOR_ONE), 1) * group.unit
    indptr, row_sums = np.zeros(counts.shape[0] + 1, np.int64), np.empty(counts.shape[0])
    indices, kept = np.empty(counts.nnz, np.uint32), np.empty(counts.nnz, np.float32)
    _thin(*csr_arrays(counts), floors, group.unit, indptr, indices, kept, row_sums)
    return _Kept(indptr, indices[: indptr[-1]], kept[: indptr[-1]], row_sums)


def _rounded_weights(logs: Array, factor: float) -> Array:
    """The weights of counts with these logarithms, as float32 whose lower halves are zero."""
    weights: Array = np.minimum(logs, np.float32(np.log(_FULL_COUNT)))
    weights *= np.float32(_WEIGHT_POWER)
    np.exp(weights, out=weights)
    weights *= np.float32(factor)
    bits = weights.view(np.uint32)
    bits += np.uint32(0x8000)
    bits &= _WEIGHT_BITS
    return weights


@bare
def _thin(
    indptr: Array,
    indices: Array,
    counts: Array,
    column_floors: Array,
    unit: int,
    kept_indptr: Array,
    kept_indices: Array,
    kept: Array,
    row_sums: Array,
) -> None:
    """Fill the CSR arrays of the kept counts, and each row's whole sum; both in occurrences."""
    size, scale = np.uint64(0), 1 / unit
    for row in range(len(row_sums)):
        total = 0
        for at in range(indptr[row], indptr[row + 1]):
            total += counts[at]
        row_sums[row] = total / unit
        floor = math.sqrt(row_sums[row] / _SUM_FOR_ONE) * unit
        for at in range(indptr[row], indptr[row + 1]):
            kept_indices[size], kept[size] = indices[at], counts[at] * scale
            size += np.uint64((counts[at] > floor) | (counts[at] > column_floors[indices[at]]))
        kept_indptr[row + 1] = size


@bare
def _pack(
    indptr: Array,
    indices: Array,
    weight_bits: Array,
    logs: Array,
    row_logs: Array,
    column_logs: Array,
    first_column: int,
    row_ends: Array,
    joined_indices: Array,
    joined_cells: Array,
    column_lengths: Array,
) -> None:
    """Append one group's cells to each of the joined rows, and count them in their columns."""
    for row in range(len(row_logs)):
        end, row_log = np.uint64(row_ends[row]), row_logs[row]
        for at in range(np.uint64(indptr[row]), np.uint64(indptr[row + 1])):
            target = np.rint((logs[at] - row_log - column_logs[indices[at]]) / _TARGET_STEP)
            column = np.uint32(first_column + indices[at])
            joined_indices[end] = column
            joined_cells[end] = weight_bits[at] | np.int32(target) & 0xFFFF
            column_lengths[column] += 1
            end += np.uint64(1)
        row_ends[row] = end


@bare
def unpack(cells: Array, weight_bits: Array, targets: Array) -> None:
    """Fill the first len(cells) of the float32 `targets`, and of the weights as uint32."""
    for at in range(len(cells)):
        weight_bits[at] = cells[at] & _WEIGHT_BITS
        targets[at] = np.float32(np.int16(cells[at])) * _TARGET_STEP


def weights_of(cells: Array) -> Array:
    weights: Array = (cells & _WEIGHT_BITS).view(np.float32)
    return weights
