"""Ridge regression on a sparse matrix, by a few steps of conjugate gradients."""

import numpy as np

from gramfold._kernels.jit import bare
from gramfold._kernels.lanes import (
    LANES,
    add_product,
    add_scaled,
    load,
    prefetch,
    store,
    zero_lanes,
    zeros,
)
from gramfold._kernels.sparse import csr_arrays
from gramfold._types import Array, Sparse

_AHEAD = np.uint64(12)  # entries; enough to hide a fetch from memory


def ridge_regression(by_feature: Sparse, targets: Array, penalty: float, steps: int) -> Array:
    """g × k: towards the A that minimises ‖G·A − targets‖² + penalty·‖A‖².

    `by_feature` is Gᵀ, g × n. `targets` is n × k, with k ≤ LANES. Each column is solved by itself.
    """
    (features, rows), width = by_feature.shape, targets.shape[1]
    squares = np.asarray(by_feature.power(2).sum(axis=1)).ravel()
    scaling = (1 / (squares + penalty)).astype(np.float32)  # Jacobi's preconditioner
    residual, direction, solution = (zero_lanes(features, np.float32) for _ in range(3))
    product = zero_lanes(rows, np.float32)
    state = (*csr_arrays(by_feature), scaling, residual, direction, product)
    slope, last_slope, norm = (np.zeros(LANES, np.float32) for _ in range(3))
    product[:, :width] = targets
    # With no direction yet, this only sets the residual to Gᵀ·targets.
    _descend(*state, np.full(LANES, -1, np.float32), np.float32(penalty), solution, slope)
    for _ in range(steps):
        product[:] = 0
        _redirect(*state, _ratio(slope, last_slope), norm)
        curvature = np.einsum("ij,ij->j", product, product) + np.float32(penalty) * norm
        last_slope[:] = slope
        _descend(*state, _ratio(slope, curvature), np.float32(penalty), solution, slope)
    return solution[:, :width]


def _ratio(above: Array, below: Array) -> Array:
    """Zero for a column that is already solved."""
    ratio: Array = np.divide(above, below, out=np.zeros_like(above), where=below > 0)
    return ratio


@bare
def _redirect(
    indptr: Array,
    indices: Array,
    data: Array,
    scaling: Array,
    residual: Array,
    direction: Array,
    product: Array,
    kept_share: Array,
    norm: Array,
) -> None:
    """Make the next direction d. Add G·d to `product`, and put ‖d‖² in `norm`."""
    squares = zeros()
    for feature in range(len(scaling)):
        kept = add_product(zeros(), load(kept_share, 0), load(direction, feature))
        new = add_scaled(kept, scaling[feature], load(residual, feature))
        store(direction, feature, new)
        squares = add_product(squares, new, new)
        for at in range(indptr[feature], indptr[feature + 1]):
            if at + _AHEAD < len(indices):
                prefetch(product, indices[at + _AHEAD] * LANES)
            store(product, indices[at], add_scaled(load(product, indices[at]), data[at], new))
    store(norm, 0, squares)


@bare
def _descend(
    indptr: Array,
    indices: Array,
    data: Array,
    scaling: Array,
    residual: Array,
    direction: Array,
    product: Array,
    length: Array,
    penalty: np.float32,
    solution: Array,
    slope: Array,
) -> None:
    """Go `length` along the direction d, whose G·d is `product`, and find the next `slope`."""
    slopes, forwards = zeros(), load(length, 0)
    backwards = add_scaled(zeros(), -1, forwards)
    for feature in range(len(scaling)):
        along = load(direction, feature)
        image = add_scaled(zeros(), penalty, along)
        for at in range(indptr[feature], indptr[feature + 1]):
            if at + _AHEAD < len(indices):
                prefetch(product, indices[at + _AHEAD] * LANES)
            image = add_scaled(image, data[at], load(product, indices[at]))
        store(solution, feature, add_product(load(solution, feature), forwards, along))
        left = add_product(load(residual, feature), backwards, image)
        store(residual, feature, left)
        slopes = add_product(slopes, left, add_scaled(zeros(), scaling[feature], left))
    store(slope, 0, slopes)
