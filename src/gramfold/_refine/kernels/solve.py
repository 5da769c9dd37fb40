"""Weighted least squares for a block of rows, while the vectors of the other side stay fixed.

With weights f and targets t from `cells`, row masses a and column masses b, the loss is

    Σ over cells  f · (x·y − t)²  +  Σ over all pairs  a·b · (x·y + 2)²  +  ridge · (‖X‖² + ‖Y‖²)

The second sum pulls pairs that never met towards −2. It needs only Σ b·y·yᵀ and Σ b·y, so a row
costs its cells times the dimension. Words and contexts play the same parts in turn.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from gramfold._kernels.jit import compiled
from gramfold._kernels.lanes import (
    LANES,
    add_product,
    add_scaled,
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


def fixed_side(
    blocks: Callable[[], Iterable[Array]],
    moments: VectorSums,
    turns: tuple[Array, Array],
    ridge: float,
) -> FixedSide:
    """`blocks()` yields the fixed vectors. The k × k `turns` apply to moving and fixed vectors."""
    moving_turn, turn = turns
    spread, axes = np.linalg.eigh(turn.T @ moments.weighted_gram @ turn)
    padding = (0, -len(axes) % LANES)
    spread, axes = np.pad(np.maximum(spread, 0), padding), np.pad(axes, ((0, 0), padding))
    onto_axes = (turn @ axes).astype(np.float32)
    largest = np.max([np.abs(block @ onto_axes).max(axis=0) for block in blocks()], axis=0)
    # An axis that is all but unused gets coarser steps, lest the squares of its scale overflow.
    steps = np.maximum(largest, 1e-6 * max(largest.max(), 1e-3)) / _LARGEST_CODE
    codes = zero_lanes(moments.rows * len(steps) // LANES, np.int16)
    rows, start = codes.reshape(moments.rows, -1), 0
    for block in blocks():
        scaled = block @ onto_axes
        scaled /= steps
        rows[start : start + len(block)] = np.rint(scaled, out=scaled)
        start += len(block)
    return FixedSide(
        codes,
        into=(moving_turn @ axes * steps).astype(np.float32),
        back=(onto_axes / steps).T.astype(np.float32),
        spread=(spread / steps**2).astype(np.float32),
        pull=(-_UNSEEN_TARGET * moments.weighted_sum @ turn @ axes / steps).astype(np.float32),
        ridge=(ridge / steps**2).astype(np.float32),
        mass=moments.mass,
        penalty=ridge * float(np.trace(turn.T @ moments.gram @ turn)),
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
    side = (fixed.codes, fixed.spread, fixed.pull, fixed.ridge, np.float32(fixed.mass))
    row_masses = masses.astype(np.float32)
    loss = _solve(indptr, indices, packed, row_masses, *side, np.float32(stride), rows)
    return rows @ fixed.back, loss + _UNSEEN_TARGET**2 * float(masses.sum()) * fixed.mass


@compiled
def _solve(
    indptr: Array,
    indices: Array,
    cells: Array,
    masses: Array,
    codes: Array,
    spread: Array,
    pull: Array,
    ridge: Array,
    fixed_mass: np.float32,
    stride: np.float32,
    rows: Array,
) -> float:
    """Move each of the n × width `rows`, and return their loss but for its constant.

    A row takes all its steps at once, while the vectors of its cells are still in the cache.
    """
    width, room = rows.shape[1], (np.diff(indptr).max() // LANES + 2) * LANES
    places = np.zeros(room, np.int64)
    weights, targets = np.zeros(room, np.float32), np.zeros(room, np.float32)
    diagonal, scaling, gradient, direction, image, move = [np.zeros_like(spread) for _ in range(6)]
    loss = 0.0
    for row in range(len(rows)):
        x, mass, columns = rows[row], masses[row], indices[indptr[row] : indptr[row + 1]]
        size = len(columns)
        for at in range(size):
            places[at] = columns[at] * (width // LANES)
        unpack(cells[indptr[row] : indptr[row + 1]], weights, targets)
        weights[size : size + LANES] = 0
        # The preconditioner takes the cells' vectors to be spread as all the fixed vectors are.
        cells_mass = weights[:size].sum() / fixed_mass
        for at in range(width):
            diagonal[at] = mass * spread[at] + ridge[at]
            scaling[at] = 1 / (diagonal[at] + cells_mass * spread[at])
            gradient[at] = diagonal[at] * x[at] + mass * pull[at]
            direction[at] = move[at] = 0
        loss += _dot(x, gradient) + mass * _dot(x, pull)
        loss += _misfit(places, weights, targets, size, codes, x, gradient, True)
        targets[:size] = 0  # from here on the cells give curvature alone
        last_slope = np.float32(1)
        for step in range(_STEPS):
            for at in range(width):
                image[at] = scaling[at] * gradient[at]
            slope = _dot(image, gradient)
            if slope < 1e-20:  # the row is solved
                break
            for at in range(width):
                direction[at] = slope / last_slope * direction[at] - image[at]
                image[at] = diagonal[at] * direction[at]
            curvature, goes_on = _dot(direction, image), step + 1 < _STEPS
            curvature += _misfit(places, weights, targets, size, codes, direction, image, goes_on)
            length, last_slope = slope / curvature, slope
            for at in range(width):
                move[at] += length * direction[at]
                gradient[at] += length * image[at]
            loss -= stride * (2 - stride) * length * slope
        for at in range(width):
            x[at] += stride * move[at]
    return loss


@compiled
def _dot(left: Array, right: Array) -> Any:
    """Of two float32 vectors of whole strips."""
    left, right, total = left.reshape(-1, LANES), right.reshape(-1, LANES), zeros()
    for strip in range(len(left)):
        total = add_product(total, load(left, strip), load(right, strip))
    return sum_each((total, total))[0]


@compiled
def _misfit(
    places: Array,
    weights: Array,
    targets: Array,
    size: int,
    codes: Array,
    vector: Array,
    gradient: Array,
    with_gradient: bool,
) -> Any:
    """Return Σ f·(x·y − t)² over a row's cells, and if asked, add Σ f·(x·y − t)·y to `gradient`.

    The first `size` of `places`, `weights` and `targets` are the cells; a place is where y starts
    in `codes`. Cells of weight zero must follow, for they are taken in batches of LANES.
    """
    x, sums = vector.reshape(-1, LANES), gradient.reshape(-1, LANES)
    weights, targets = weights.reshape(-1, LANES), targets.reshape(-1, LANES)
    factors, misfit = np.zeros(LANES, np.float32), zeros()
    products = factors.reshape(1, LANES)
    # The vectors of a batch stay in the first-level cache between their two uses.
    for batch in range(-(-size // LANES)):
        ys, count = places[batch * LANES :], min(LANES, size - batch * LANES)
        for four in range((count + 3) // 4):
            at = 4 * four
            a = b = c = d = zeros()
            for strip in range(len(x)):
                for cell in range(4):
                    prefetch(codes, (ys[at + _AHEAD + cell] + strip) * LANES)
                lanes = load(x, strip)
                a = add_product(a, lanes, load_floats(codes, ys[at] + strip))
                b = add_product(b, lanes, load_floats(codes, ys[at + 1] + strip))
                c = add_product(c, lanes, load_floats(codes, ys[at + 2] + strip))
                d = add_product(d, lanes, load_floats(codes, ys[at + 3] + strip))
            factors[at], factors[at + 1], factors[at + 2], factors[at + 3] = sum_each((a, b, c, d))
        errors = add_scaled(load(products, 0), -1, load(targets, batch))
        weighted = add_product(zeros(), load(weights, batch), errors)
        misfit = add_product(misfit, weighted, errors)
        store(products, 0, weighted)
        for strip in range(len(x) if with_gradient else 0):
            a, b = load(sums, strip), zeros()  # two sums, so that neither waits for the other
            for two in range((count + 1) // 2):
                at = 2 * two
                a = add_scaled(a, factors[at], load_floats(codes, ys[at] + strip))
                b = add_scaled(b, factors[at + 1], load_floats(codes, ys[at + 1] + strip))
            store(sums, strip, add_scaled(a, 1, b))
    return sum_each((misfit, misfit))[0]
