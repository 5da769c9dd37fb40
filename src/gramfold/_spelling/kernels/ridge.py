"""Ridge regression on a sparse matrix, by a few steps of conjugate gradients."""

import numpy as np

from gramfold._kernels.sparse import gram_multiply
from gramfold._types import Array, Sparse


def ridge_regression(features: Sparse, targets: Array, penalty: float, steps: int) -> Array:
    """g × k: towards the A that minimises ‖features·A − targets‖² + penalty·‖A‖².

    `features` is n × g and `targets` n × k. Each column is solved by itself.
    """
    squares = np.bincount(features.indices, features.data**2, features.shape[1])
    scaling = (1 / (squares + penalty)).astype(np.float32)[:, None]  # Jacobi's preconditioner
    residual = features.T @ targets
    solution, direction = np.zeros_like(residual), np.zeros_like(residual)
    last_slope = np.ones(targets.shape[1], np.float32)
    for _ in range(steps):
        descent = scaling * residual
        slope = _column_dots(descent, residual)
        direction *= _ratio(slope, last_slope)
        direction += descent
        image = gram_multiply(features, direction) + np.float32(penalty) * direction
        length, last_slope = _ratio(slope, _column_dots(direction, image)), slope
        solution += length * direction
        residual -= length * image
    return np.asarray(solution)


def _column_dots(left: Array, right: Array) -> Array:
    dots: Array = np.einsum("ij,ij->j", left, right)
    return dots


def _ratio(above: Array, below: Array) -> Array:
    """Zero for a column that is already solved."""
    ratio: Array = np.divide(above, below, out=np.zeros_like(above), where=below > 0)
    return ratio
