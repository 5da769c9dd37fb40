"""Weighted least squares for a block of rows, while the vectors of the other side stay fixed.

With weights f and targets t from `cells`, row masses a and column masses b, the loss is

    Σ over cells  f · (x·y − t)²  +  Σ over all pairs  a·b · (x·y + 2)²  +  ridge · (‖X‖² + ‖Y‖²)

The second sum pulls pairs that never met towards −2. It needs only Σ b·y·yᵀ and Σ b·y, so a row
costs its cells times the dimension. Words and contexts play the same parts in turn.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from gramfold._kernels.jit import bare, inner
from gramfold._kernels.lanes import (
    LANES,
    add_product,
    add_scaled,
    divide,
    load,
    load_floats,
    prefetch,
    store,
    sum_each,
    zero_lanes,
    zeros,
)
from gramfold._refine.kernels.cells import unpack
from gramfold._refine.kernels.factors import VectorSums
from gramfold._types import Array

_UNSEEN_TARGET = -2.0
_STEPS = 2  # of conjugate gradients; more sweeps gain more than more steps do
_LARGEST_CODE = 2**15 - 1
_AHEAD = 16  # cells; enough to hide a fetch from memory
_BATCH = 8  # cells whose vectors stay in the first-level cache, as floats, between their two uses


@dataclass
class FixedSide:
    """The fixed vectors along the axes of Σ b·y·yᵀ, where the sum over all pairs is diagonal.

    Fetching them is most of the work, so each coordinate is a 16-bit integer. The axes are scaled
    to match, and a moving vector is scaled the other way, which leaves every x·y as it was.
    """

    codes: Array  # (columns · strips) × LANES: each vector, padded to whole strips
    into: Array  # k × width, from a moving vector as it was stored to these axes
    back: Array  # width × k, from these axes to vectors that go with the fixed ones as stored
    spread: Array  # width: the diagonal of Σ b·y·yᵀ
    pull: Array  # width: 2 Σ b·y
    ridge: Array  # width
    mass: float  # Σ b
    penalty: float  # ridge · ‖Y‖²

    def __sizeof__(self) -> int:  # Dask moves and spills values by their size
        return int(self.codes.nbytes)

    def __setstate__(self, state: dict[str, Any]) -> None:
        # On the way to another worker, the codes lose their place on the cache lines.
        vars(self).update(state, codes=zero_lanes(len(state["codes"]), np.int16))
        self.codes[:] = state["codes"]


@dataclass(frozen=True)
class FixedAxes:
    """The axes of a `FixedSide`, before they are scaled. All are padded to whole strips."""

    moving: Array  # k × width, from a moving vector as it was stored
    fixed: Array  # k × width, from a fixed vector as it was stored
    spread: Array

    @classmethod
    def of(cls, moments: VectorSums, turns: tuple[Array, Array]) -> "FixedAxes":
        """The k × k `turns` apply to moving and fixed vectors."""
        moving_turn, turn = turns
        spread, axes = np.linalg.eigh(turn.T @ moments.weighted_gram @ turn)
        padding = (0, -len(axes) % LANES)
        axes = np.pad(axes, ((0, 0), padding))
        return cls(moving_turn @ axes, turn @ axes, np.pad(np.maximum(spread, 0), padding))

    def largest(self, vectors: Array) -> Array:
        """The largest size of these fixed vectors' coordinates, on each axis."""
        turned = vectors @ self.fixed.astype(np.float32)
        largest: Array = np.abs(turned, out=turned).max(axis=0)
        return largest

    def codes(self, vectors: Array, steps: Array) -> Array:
        scaled = vectors @ (self.fixed / steps).astype(np.float32)
        codes: Array = np.rint(scaled, out=scaled).astype(np.int16)
        return codes


def code_steps(*largest_in_blocks: Array) -> Array:
    """What one unit of a code stands for, on each axis."""
    largest = np.max(largest_in_blocks, axis=0)
    # An axis that is all but unused gets coarser steps, lest the squares of its scale overflow.
    steps: Array = np.maximum(largest, 1e-6 * max(largest.max(), 1e-3)) / _LARGEST_CODE
    return steps


def fixed_side(
    ridge: float, moments: VectorSums, axes: FixedAxes, steps: Array, *coded_blocks: Array
) -> FixedSide:
    codes = zero_lanes(moments.rows * len(steps) // LANES, np.int16)
    np.concatenate(coded_blocks, out=codes.reshape(moments.rows, -1))
    return FixedSide(
        codes,
        into=(axes.moving * steps).astype(np.float32),
        back=(axes.fixed / steps).T.astype(np.float32),
        spread=(axes.spread / steps**2).astype(np.float32),
        pull=(-_UNSEEN_TARGET * moments.weighted_sum @ axes.fixed / steps).astype(np.float32),
        ridge=(ridge / steps**2).astype(np.float32),
        mass=moments.mass,
        penalty=ridge * float(np.vdot(moments.gram @ axes.fixed, axes.fixed)),
    )


def solve_rows(
    cells: tuple[Array, Array, Array], masses: Array, start: Array, fixed: FixedSide, stride: float
) -> tuple[Array, float]:
    """Better rows than `start`, and their part of the loss, which leaves out `fixed.penalty`.

    `cells` are the rows' CSR arrays. Each row moves `stride` times as far as conjugate gradients
    would take it. Any stride between 0 and 2 lowers the loss.
    """
    rows = start @ fixed.into
    indptr, indices, packed = cells
    strips, room = rows.shape[1] // LANES, np.diff(indptr).max(initial=0) + _BATCH + _AHEAD
    places, weights, targets = (np.zeros(room, each) for each in (np.int64, np.float32, np.float32))
    row_cells = (places, weights, weights.view(np.uint32), targets)
    vectors = zero_lanes(5 * strips, np.float32).reshape(5, -1)
    batch = (zero_lanes(_BATCH * strips, np.float32), np.zeros(_BATCH, np.float32))
    side = (fixed.codes, fixed.spread, fixed.pull, fixed.ridge, np.float32(fixed.mass))
    moving = (masses.astype(np.float32), rows, np.float32(stride))
    loss = _solve(indptr, indices, packed, *side, *moving, *row_cells, vectors, *batch)
    return rows @ fixed.back, loss + _UNSEEN_TARGET**2 * float(masses.sum()) * fixed.mass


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
    places: Array,
    weights: Array,
    weight_bits: Array,
    targets: Array,
    vectors: Array,
    floats: Array,
    factors: Array,
) -> float:
    """Move each of the n × width `rows`, and return their loss but for its constant.

    A row takes all its steps at once, while the vectors of its cells are still in the cache.
    The arrays after `stride` are room to work in.
    """
    strips, loss = len(spread) // LANES, 0.0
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
        row_cells = (places, weights, targets, size, codes, floats, factors)
        loss += _sum(own) + _misfit(*row_cells, x, gradient, np.bool_(True))
        for at in range(size):
            targets[at] = 0  # from here on the cells give curvature alone
        last_slope = np.float32(1)
        for step in range(_STEPS):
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
            # Turning back, the pass first meets the vectors that the last one left in the cache.
            for at in range(size // 2):
                places[at], places[size - 1 - at] = places[size - 1 - at], places[at]
                weights[at], weights[size - 1 - at] = weights[size - 1 - at], weights[at]
            curvature = _sum(curvatures) + _misfit(*row_cells, direction, image, step + 1 < _STEPS)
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
def _misfit(
    places: Array,
    weights: Array,
    targets: Array,
    size: int,
    codes: Array,
    floats: Array,
    factors: Array,
    x: Array,
    gradient: Array,
    with_gradient: Any,
) -> Any:
    """Return Σ f·(x·y − t)² over a row's cells, and if asked, add Σ f·(x·y − t)·y to `gradient`.

    The first `size` of `places`, `weights` and `targets` are the cells; a place is where y starts
    in `codes`. Cells of weight zero must follow, to fill the last batch.
    """
    strips, misfit = len(x) // LANES, 0.0
    for first in range(0, size, _BATCH):
        for cell in range(0, _BATCH, 4):
            ys, ahead = _four(places, first + cell), _four(places, first + cell + _AHEAD)
            a = b = c = d = zeros()
            for strip in range(strips):
                for place in ahead:
                    prefetch(codes, (place + strip) * LANES)
                lanes = load(x, strip)
                y_a, y_b = load_floats(codes, ys[0] + strip), load_floats(codes, ys[1] + strip)
                y_c, y_d = load_floats(codes, ys[2] + strip), load_floats(codes, ys[3] + strip)
                a, b = add_product(a, lanes, y_a), add_product(b, lanes, y_b)
                c, d = add_product(c, lanes, y_c), add_product(d, lanes, y_d)
                if with_gradient:
                    kept = strip * _BATCH + cell
                    store(floats, kept, y_a)
                    store(floats, kept + 1, y_b)
                    store(floats, kept + 2, y_c)
                    store(floats, kept + 3, y_d)
            at = np.uint64(cell)
            for product in sum_each((a, b, c, d)):
                factors[at] = product
                at += np.uint64(1)
        batch_misfit = np.float32(0)
        for cell in range(_BATCH):
            error = factors[cell] - targets[np.uint64(first + cell)]
            factors[cell] = weights[np.uint64(first + cell)] * error
            batch_misfit += factors[cell] * error
        misfit += float(batch_misfit)
        for strip in range(strips if with_gradient else 0):
            total = load(gradient, strip)
            for cell in range(_BATCH):
                total = add_scaled(total, factors[cell], load(floats, strip * _BATCH + cell))
            store(gradient, strip, total)
    return np.float32(misfit)


@inner
def _four(values: Array, at: int) -> tuple[Any, Any, Any, Any]:
    four = values[at:]
    return four[0], four[1], four[2], four[3]
