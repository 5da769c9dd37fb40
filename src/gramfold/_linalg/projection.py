"""A fitted layer as a function of its input: project, renormalise, rotate, renormalise.

Queries come through here, so it needs only NumPy.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gramfold._base.types import Array

GRAM_COLUMNS = 3000  # beyond this a row is "wide": kept sparse, and solved by iteration

# A row this much shorter than the longest possible one is rounding error, not a direction.
_NOISE = 1e-10


def choose_solver(solver: str, columns: int) -> str:
    if solver != "auto":
        return solver
    return "gram" if columns <= GRAM_COLUMNS else "randomized"


def normalize_rows(rows: Array, floor: float = 0.0) -> Array:
    """Scale rows to unit length. A row no longer than `floor` becomes zero, never NaN."""
    norms = np.sqrt(np.einsum("ij,ij->i", rows, rows))
    scale = np.divide(1, norms, out=np.zeros_like(norms), where=norms > floor)
    scaled: Array = rows * scale[:, None]
    return scaled


def square_root(gram: Array) -> Array:
    """A matrix R with R·Rᵀ = gram, which may be singular."""
    squares, axes = np.linalg.eigh(gram)
    root: Array = axes * np.sqrt(np.maximum(squares, 0))
    return root


@dataclass(frozen=True)
class Projection:
    components: Array  # k × d, the right singular vectors
    singular_values: Array
    exponent: float = 1.0
    normalize: bool = True
    rotation: Array | None = None

    def matrix(self, dtype: Any) -> Array:
        """The d × k map from X to U·S^p."""
        scale = self.singular_values ** (self.exponent - 1)
        return np.multiply(self.components.T, scale, dtype=dtype, order="C")

    @property
    def noise_floor(self) -> float:
        return _NOISE * float(self.singular_values[0] ** self.exponent)

    def renormalize(self, projected: Array) -> Array:
        """SVD1, from U·S^p."""
        return normalize_rows(projected, self.noise_floor) if self.normalize else projected

    def rotate(self, svd1: Array) -> Array:
        if self.rotation is None:
            return svd1
        rotated: Array = svd1 @ self.rotation.astype(svd1.dtype)
        return normalize_rows(rotated) if self.normalize else rotated

    def without_components(self) -> "Projection":
        """All that `renormalize` and `rotate` need: small enough to send with every task."""
        return replace(self, components=np.empty((0, 0)))
