"""A fitted layer as a function of its input: project, renormalise, rotate, renormalise.

Which solver suits a matrix, and how much the randomized one holds.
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


def krylov_shape(columns: int, dim: int) -> tuple[int, int]:
    """The randomized solver's panel width, and the most basis vectors it keeps."""
    width = 32 if dim <= 128 else 64
    return min(width, columns), min(2 * dim + 4 * width, columns)


def normalize_rows(rows: Array, floor: float = 0.0) -> Array:
    """Scale rows to unit length. A row no longer than `floor` becomes zero, never NaN."""
    norms = np.sqrt(np.einsum("ij,ij->i", rows, rows))
    scale = np.divide(1, norms, out=np.zeros_like(norms), where=norms > floor)
    scaled: Array = rows * scale[:, None]
    return scaled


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
