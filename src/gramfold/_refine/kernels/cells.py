"""Counts → the cells that refinement fits, each with a weight and a target.

A cell of count n, in a row of sum r and a column that has the share c of its group's counts, has
the target ln(n / (r·c)), its pointwise mutual information, and the weight min(n, 100)^0.75.
Both share 32 bits: the upper half of the weight as a float32, and the target in 1,024ths.
"""

import math
from dataclasses import dataclass

import numpy as np
import scipy.sparse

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


def cells_of(counts: Sparse, group: GroupTotals) -> tuple[Sparse, Array]:
    """The packed cells of some whole rows of a group's counts, and the rows' sums."""
    shares = np.maximum(group.column_sums, 1) / max(group.column_sums.sum(), 1)
    floors = np.minimum(np.sqrt(group.column_sums / group.unit / _SUM_FOR_ONE), 1) * group.unit
    indptr, row_sums = np.zeros(counts.shape[0] + 1, np.int64), np.empty(counts.shape[0])
    indices, kept = np.empty(counts.nnz, np.uint32), np.empty(counts.nnz, np.float32)
    _thin(*csr_arrays(counts), floors, group.unit, indptr, indices, kept, row_sums)
    indices, kept = indices[: indptr[-1]], kept[: indptr[-1]]
    # NumPy takes logarithms several at a time, which a compiled loop does not.
    logs = np.log(kept, out=kept)
    weights = np.minimum(logs, np.float32(np.log(_FULL_COUNT)))
    weights *= np.float32(_WEIGHT_POWER)
    np.exp(weights, out=weights)
    weights *= np.float32(group.weight)
    cells = weights.view(np.uint32)
    row_logs = np.log(np.where(row_sums > 0, row_sums, 1)).astype(np.float32)
    _pack(indptr, indices, logs, row_logs, np.log(shares).astype(np.float32), cells)
    return scipy.sparse.csr_matrix((cells, indices.view(np.int32), indptr), counts.shape), row_sums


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
    indptr: Array, indices: Array, logs: Array, row_logs: Array, column_logs: Array, cells: Array
) -> None:
    """Round the float32 weights in `cells` to their upper halves, and put the targets below."""
    for row in range(len(row_logs)):
        for at in range(np.uint64(indptr[row]), np.uint64(indptr[row + 1])):
            target = np.rint((logs[at] - row_logs[row] - column_logs[indices[at]]) / _TARGET_STEP)
            cells[at] = (cells[at] + 0x8000) & _WEIGHT_BITS | np.int32(target) & 0xFFFF


@bare
def unpack(cells: Array, weight_bits: Array, targets: Array) -> None:
    """Fill the first len(cells) of the float32 `targets`, and of the weights as uint32."""
    for at in range(len(cells)):
        weight_bits[at] = cells[at] & _WEIGHT_BITS
        targets[at] = np.float32(np.int16(cells[at])) * _TARGET_STEP


def weights_of(cells: Array) -> Array:
    weights: Array = (cells & _WEIGHT_BITS).view(np.float32)
    return weights
