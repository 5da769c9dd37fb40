"""Weighted least squares for a block of rows, while the vectors of the other side stay fixed.

With weights f and targets t from `cells`, row masses a and column masses b, the loss is

    Σ over cells  f · (x·y − t)²  +  Σ over all pairs  a·b · (x·y + 2)²  +  ridge · (‖X‖² + ‖Y‖²)

The second sum pulls pairs that never met towards −2. It needs only Σ b·y·yᵀ and Σ b·y, so a row
costs its cells times the dimension. Words and contexts play the same parts in turn.

A cell of count n, in a row of sum r and a column that has the share c of its group's counts, has
the target ln(n / (r·c)), its pointwise mutual information, and the weight min(n, 100)^0.75.
Both share 32 bits: the upper half of the weight as a float32, and the target in 1,024ths.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from gramfold._base.types import Array, Sparse
from gramfold._linalg.jit import bare, inner
from gramfold._linalg.kernels import csr_arrays, index_type
from gramfold._linalg.lanes import (
    HALF,
    add_product,
    add_scaled,
    divide,
    prefetch,
    store,
    sum_each,
    zero_lanes,
)
from gramfold._linalg.lanes import load_half as load
from gramfold._linalg.lanes import zeros_half as zeros
from gramfold._linalg.projection import square_root

# As in GloVe: a count's weight grows less than the count, and not at all beyond this.
_FULL_COUNT, _WEIGHT_POWER = 100.0, 0.75
MASS_POWER = 0.6  # flattens frequencies into masses, by which whole rows and columns are weighed
# A chance meeting of two frequent words says little, and about half of the cells are such. A cell
# is dropped if its count is at most √(s / _SUM_FOR_ONE), where s is the smaller of its row's and
# its column's sum. So a rare word keeps its cells, and no count above 1 is ever dropped.
_SUM_FOR_ONE = 25_000
_WEIGHT_BITS, _TARGET_STEP = np.uint32(0xFFFF0000), np.float32(1 / 1024)

# Below this share of the largest singular value, a direction is the rounding of float32 sums.
RESOLUTION = 1e-5

_UNSEEN_TARGET = -2.0
_LARGEST_CODE = 32_000  # short of 2¹⁵, which leaves room for rounding
_AHEAD = 16  # cells; enough to hide a fetch from memory
_BATCH = HALF  # cells whose vectors stay in the first-level cache between their two uses
# The gradient takes all of a row's cells, but a sample gives the curvature well enough. The last
# step needs the curvature only for its length, and takes the least sample.
_SAMPLE_PER_DIMENSION, _LEAST_SAMPLE = 5, 400
_PLACE_BITS = np.uint64(16)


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
    masses: Array  # from the sums of the first group's counts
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
    column_lengths = np.zeros(sum(each.shape[1] for each in counts), np.int32)
    indices = np.empty(indptr[-1], index_type(len(column_lengths)))
    cells = np.empty(indptr[-1], np.uint32)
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
    masses = thinned[0].row_sums ** MASS_POWER
    return CellRows(indptr, indices, cells, column_lengths, masses, group_weights)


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


@dataclass(frozen=True)
class VectorSums:
    """Sums over the vectors y of one side, whose masses are b."""

    rows: int
    mass: float  # Σ b
    weighted_sum: Array  # k: Σ b·y
    gram: Array  # k × k: Σ y·yᵀ
    weighted_gram: Array  # k × k: Σ b·y·yᵀ
    longest: float  # the largest ‖y‖

    @classmethod
    def of(cls, vectors: Array, masses: Array) -> "VectorSums":
        roots = np.sqrt(masses).astype(np.float32)
        scaled = vectors * roots[:, None]
        sums = (roots @ scaled, vectors.T @ vectors, scaled.T @ scaled)
        weighted_sum, gram, weighted_gram = (each.astype(np.float64) for each in sums)
        longest = math.sqrt(np.einsum("ij,ij->i", vectors, vectors).max(initial=0))
        return cls(len(vectors), float(masses.sum()), weighted_sum, gram, weighted_gram, longest)

    def __add__(self, other: "VectorSums") -> "VectorSums":
        sums = {name: own + getattr(other, name) for name, own in vars(self).items()}
        sums["longest"] = max(self.longest, other.longest)
        return VectorSums(**sums)


def balancing_turns(first_gram: Array, second_gram: Array) -> tuple[Array, Array]:
    """Matrices for the two sides that leave X·Yᵀ as it is, and make ‖X‖² + ‖Y‖² least."""
    root = square_root(second_gram)
    squares, axes = np.linalg.eigh(root.T @ first_gram @ root)  # of X·Yᵀ's singular values
    squares = np.where(squares > RESOLUTION**2 * squares[-1], squares, np.inf)
    return root @ axes * squares**-0.25, first_gram @ root @ axes * squares**-0.75


@dataclass(frozen=True)
class FixedAxes:
    """The axes of Σ b·y·yᵀ, along which the sum over all pairs is diagonal.

    Fetching the fixed vectors is most of the work, so each of their coordinates is a 16-bit code.
    The axes are scaled to match, and a moving vector is scaled the other way, which leaves every
    x·y as it was. The width is k, padded to whole strips.
    """

    moving: Array  # k × width, from a moving vector as it was stored
    fixed: Array  # k × width, from a fixed vector as it was stored
    spread: Array  # width: the diagonal of Σ b·y·yᵀ
    pull: Array  # width: 2 Σ b·y
    ridge: Array  # width
    mass: float  # Σ b
    penalty: float  # ridge · ‖Y‖²

    @classmethod
    def of(cls, moments: VectorSums, turns: tuple[Array, Array], ridge: float) -> "FixedAxes":
        """The k × k `turns` apply to moving and fixed vectors."""
        moving_turn, turn = turns
        spread, axes = np.linalg.eigh(turn.T @ moments.weighted_gram @ turn)
        padding = (0, -len(axes) % HALF)
        spread, axes = np.pad(spread.clip(0), padding), np.pad(axes, ((0, 0), padding))
        fixed = turn @ axes
        squares = (moments.gram @ fixed * fixed).sum(axis=0).clip(0)
        # Two bounds on a coordinate: the length of its whole column, and of the longest vector.
        largest = np.minimum(np.sqrt(squares), moments.longest * np.linalg.norm(fixed, axis=0))
        # An axis that is all but unused gets coarser steps, lest rounding overflow its codes.
        steps = (largest + 1e-3 * max(largest.max(), 1e-3)) / _LARGEST_CODE
        pull = -_UNSEEN_TARGET * moments.weighted_sum @ fixed
        return cls(
            moving=(moving_turn @ axes * steps).astype(np.float32),
            fixed=(fixed / steps).astype(np.float32),
            spread=(spread / steps**2).astype(np.float32),
            pull=(pull / steps).astype(np.float32),
            ridge=(ridge / steps**2).astype(np.float32),
            mass=moments.mass,
            penalty=ridge * float(squares.sum()),
        )

    def codes(self, vectors: Array) -> Array:
        scaled = vectors @ self.fixed
        codes: Array = np.rint(scaled, out=scaled).astype(np.int16)
        return codes


class FixedSide:
    """The codes of all fixed vectors, which a solve looks up."""

    def __init__(self, axes: FixedAxes, *coded_blocks: Array) -> None:
        self.axes = axes
        self.codes = zero_lanes(sum(map(len, coded_blocks)), np.int16, len(axes.spread))
        np.concatenate(coded_blocks, out=self.codes)

    def __sizeof__(self) -> int:  # Dask moves and spills values by their size
        return int(self.codes.nbytes)

    def __reduce__(self) -> Any:
        # On the way to another worker, the codes would lose their place on the cache lines.
        return FixedSide, (self.axes, self.codes)


def solve_rows(
    cells: tuple[Array, Array, Array],
    masses: Array,
    start: Array | None,
    fixed: FixedSide,
    stride: float,
    steps: int,
) -> tuple[Array, float]:
    """Better rows than `start` or zeros, and their part of the loss without the fixed `penalty`.

    `cells` are the rows' CSR arrays. Each row moves `stride` times as far as so many `steps` of
    conjugate gradients would take it. Any stride between 0 and 2 lowers the loss.
    """
    axes, width = fixed.axes, len(fixed.axes.spread)
    rows = np.zeros((len(masses), width), np.float32) if start is None else start @ axes.moving
    room = np.diff(cells[0]).max(initial=0) + _BATCH + _AHEAD
    places, weights, targets = (np.zeros(room, each) for each in (np.int64, np.float32, np.float32))
    row_cells = (places, weights, weights.view(np.uint32), targets)
    vectors = zero_lanes(5, np.float32, width)
    factors = zero_lanes(1, np.float32, _BATCH).ravel()
    side = (fixed.codes, axes.spread, axes.pull, axes.ridge, np.float32(axes.mass))
    moving = (masses.astype(np.float32), rows, np.float32(stride), steps)
    arguments: Any = (*cells, *side, *moving, *row_cells, vectors, factors)
    loss = _solve(*arguments)
    return rows @ axes.fixed.T, loss + _UNSEEN_TARGET**2 * float(masses.sum()) * axes.mass


@bare
def _solve(
    indptr: Array,
    indices: Array,
    cells: Array,
    codes: Array,
    spread: Array,
    pull: Array,
    ridge: Array,
    fixed_mass: np.float32,
    masses: Array,
    rows: Array,
    stride: np.float32,
    steps: int,
    places: Array,
    weights: Array,
    weight_bits: Array,
    targets: Array,
    vectors: Array,
    factors: Array,
) -> float:
    """Move each of the n × width `rows`, and return their loss but for its constant.

    A row takes all its steps at once, while the vectors of its cells are still in the cache.
    The arrays after `steps` are room to work in.
    """
    strips, loss = len(spread) // HALF, 0.0
    diagonal, estimate, gradient = vectors[0], vectors[1], vectors[2]
    direction, image = vectors[3], vectors[4]
    for row in range(len(rows)):
        x, mass, start = rows[row], masses[row], indptr[row]
        size, cells_weight = indptr[row + 1] - start, np.float32(0)
        unpack(cells[start : start + size], weight_bits, targets)
        for at in range(size):
            places[at] = indices[np.uint64(start + at)] * strips
            cells_weight += weights[at]
        for at in range(size, size + _BATCH):
            weights[at] = 0
        own = zeros()
        for strip in range(strips):
            curve = add_scaled(load(ridge, strip), mass, load(spread, strip))
            store(diagonal, strip, curve)
            # The preconditioner takes the cells' vectors to be spread as all fixed vectors are.
            store(
                estimate, strip, add_scaled(curve, cells_weight / fixed_mass, load(spread, strip))
            )
            pulled = add_scaled(zeros(), mass, load(pull, strip))
            store(gradient, strip, add_product(pulled, curve, load(x, strip)))
            own = add_product(own, load(x, strip), add_scaled(load(gradient, strip), 1, pulled))
            store(direction, strip, zeros())
        row_cells = (places, weights, targets, codes, factors)
        loss += _sum(own) + _misfit(*row_cells, size, x, gradient, np.bool_(True))
        for at in range(size):
            targets[at] = 0  # from here on the cells give curvature alone
        last_slope = np.float32(1)
        for step in range(steps):
            slopes = curvatures = zeros()
            for strip in range(strips):
                store(image, strip, divide(load(gradient, strip), load(estimate, strip)))
                slopes = add_product(slopes, load(image, strip), load(gradient, strip))
            slope = _sum(slopes)
            if slope < 1e-20:  # the row is solved
                break
            for strip in range(strips):
                uphill = add_scaled(load(image, strip), slope / last_slope, load(direction, strip))
                store(direction, strip, uphill)
                store(image, strip, add_product(zeros(), load(diagonal, strip), uphill))
                curvatures = add_product(curvatures, uphill, load(image, strip))
            is_last = step + 1 == steps
            wanted = max(0 if is_last else _SAMPLE_PER_DIMENSION * len(x), _LEAST_SAMPLE)
            if size > 2 * wanted:
                size = _sample(places, weights, size, cells_weight / np.float32(wanted))
            curvature = _sum(curvatures) + _misfit(*row_cells, size, direction, image, not is_last)
            length, last_slope = slope / curvature, slope
            for strip in range(strips):
                store(
                    x, strip, add_scaled(load(x, strip), -stride * length, load(direction, strip))
                )
                store(
                    gradient, strip, add_scaled(load(gradient, strip), -length, load(image, strip))
                )
            loss -= stride * (2 - stride) * length * slope
    return loss


@inner
def _sum(lanes: Any) -> Any:
    return sum_each((lanes, lanes))[0]


@inner
def _sample(places: Array, weights: Array, size: int, least: np.float32) -> Any:
    """Keep the cells of the `least` weight or more, and return how many cells are left.

    A lighter cell is kept in proportion to its weight, and then has that least weight.
    """
    filled, scale = np.uint64(0), np.float32(2**_PLACE_BITS) / least
    for at in range(np.uint64(size)):
        # Each cell fills its share of a place. The one that completes a place stays in it.
        place, share = filled >> _PLACE_BITS, min(weights[at], least) * scale
        places[place], weights[place] = places[at], max(weights[at], least)
        filled += np.uint64(np.int32(share + np.float32(0.5)))
    kept = filled >> _PLACE_BITS
    for at in range(kept, kept + np.uint64(_BATCH)):
        weights[at] = 0
    return np.int64(kept)


@inner
def _misfit(
    places: Array,
    weights: Array,
    targets: Array,
    codes: Array,
    factors: Array,
    size: int,
    x: Array,
    gradient: Array,
    with_gradient: Any,
) -> Any:
    """Return Σ f·(x·y − t)² over a row's cells, and if asked, add Σ f·(x·y − t)·y to `gradient`.

    The first `size` of `places`, `weights` and `targets` are the cells; a place is where y starts
    in `codes`. Cells of weight zero must follow, to fill the last batch.
    """
    strips, misfits = len(x) // HALF, zeros()
    for first in range(0, size, _BATCH):
        filled = min(_BATCH, size - first)
        for cell in range(0, filled, 4):
            ys, ahead = _four(places, first + cell), _four(places, first + cell + _AHEAD)
            a = b = c = d = zeros()
            for strip in range(strips):
                for place in ahead:
                    prefetch(codes, (place + strip) * HALF)
                lanes = load(x, strip)
                a = add_product(a, lanes, load(codes, ys[0] + strip))
                b = add_product(b, lanes, load(codes, ys[1] + strip))
                c = add_product(c, lanes, load(codes, ys[2] + strip))
                d = add_product(d, lanes, load(codes, ys[3] + strip))
            at = np.uint64(cell)
            for product in sum_each((a, b, c, d)):
                factors[at] = product
                at += np.uint64(1)
        errors = add_scaled(load(factors, 0), -1, load(targets, first // _BATCH))
        weighted = add_product(zeros(), errors, load(weights, first // _BATCH))
        misfits = add_product(misfits, errors, weighted)
        store(factors, 0, weighted)
        for cell in range(0, filled if with_gradient else 0, 4):
            ys, scales = _four(places, first + cell), _four(factors, cell)
            for strip in range(strips):
                total = load(gradient, strip)
                for which in range(4):
                    total = add_scaled(total, scales[which], load(codes, ys[which] + strip))
                store(gradient, strip, total)
    return _sum(misfits)


@inner
def _four(values: Array, start: int) -> tuple[Any, Any, Any, Any]:
    at, one = np.uint64(start), np.uint64(1)  # unsigned, which spares a check for each
    return values[at], values[at + one], values[at + one + one], values[at + one + one + one]
