"""The product X·Yᵀ of word and context vectors, handled through k × k matrices alone."""

from dataclasses import dataclass

import numpy as np

from gramfold._types import Array

# Below this share of the largest singular value, a direction is the rounding of float32 sums.
RESOLUTION = 1e-5


@dataclass(frozen=True)
class VectorSums:
    """Sums over the vectors y of one side, whose masses are b."""

    rows: int
    mass: float  # Σ b
    weighted_sum: Array  # k: Σ b·y
    gram: Array  # k × k: Σ y·yᵀ
    weighted_gram: Array  # k × k: Σ b·y·yᵀ

    @classmethod
    def of(cls, vectors: Array, masses: Array) -> "VectorSums":
        roots = np.sqrt(masses).astype(np.float32)
        scaled = vectors * roots[:, None]
        sums = (roots @ scaled, vectors.T @ vectors, scaled.T @ scaled)
        return cls(len(vectors), float(masses.sum()), *(each.astype(np.float64) for each in sums))

    def __add__(self, other: "VectorSums") -> "VectorSums":
        return VectorSums(**{name: own + getattr(other, name) for name, own in vars(self).items()})


def square_root(gram: Array) -> Array:
    """A matrix R with R·Rᵀ = gram, which may be singular."""
    squares, axes = np.linalg.eigh(gram)
    root: Array = axes * np.sqrt(np.maximum(squares, 0))
    return root


def balancing_turns(first_gram: Array, second_gram: Array) -> tuple[Array, Array]:
    """Matrices for the two sides that leave X·Yᵀ as it is, and make ‖X‖² + ‖Y‖² least."""
    root = square_root(second_gram)
    squares, axes = np.linalg.eigh(root.T @ first_gram @ root)  # of X·Yᵀ's singular values
    squares = np.where(squares > RESOLUTION**2 * squares[-1], squares, np.inf)
    return root @ axes * squares**-0.25, first_gram @ root @ axes * squares**-0.75
