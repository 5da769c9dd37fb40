"""A refined layer's rows: scale the dimensions, normalise, and take away what all words share."""

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np

from gramfold._engine.arrays import StoredArray
from gramfold._engine.blocks import task, tree
from gramfold._engine.execute import compute
from gramfold._engine.stage import Draft, Stage
from gramfold._engine.workspace import Kind, Workspace
from gramfold._engine.writing import row_ranges, write_rows
from gramfold._kernels.projection import normalize_rows
from gramfold._layers.decomposition import scaling_fields
from gramfold._refine.kernels.cells import MASS_POWER
from gramfold._stack.stack import Stack
from gramfold._types import Array

CENTERED = Kind("centered", revision=1)
_LONGEST_MEAN = 0.99  # beyond this the words are all alike, and only rounding would be left


def centered_stage(workspace: Workspace, stack: Stack) -> Stage:
    def write(draft: Draft) -> dict[str, Any]:
        shape, scaled = (stack.rows, stack.width), task(_ScaledRows.of, stack)
        if stack.top.settings.normalize:
            mean = _mean(stack, scaled, row_ranges(draft, shape))
            write_rows(draft, shape, functools.partial(_centered_rows, mean), scaled)
        else:
            write_rows(draft, shape, _ScaledRows.rows, scaled)
        return {}

    return workspace.stage(
        CENTERED,
        write,
        parents=[stack.top.stages["svd"]],
        parameters=scaling_fields(stack.top.settings),
        label="renormalise, span 1",
        disk=4 * stack.rows * stack.width,
    )


@dataclass(frozen=True)
class _ScaledRows:
    """U·S^p, with V·S^p added if the layer asks for it."""

    matrix: StoredArray  # U·S
    added: Array  # V·S, for the first words or for none
    scale: Array  # S^(p − 1)

    @classmethod
    def of(cls, stack: Stack) -> "_ScaledRows":
        layer, refined = stack.top.settings, stack.top.stages["svd"]
        values = refined.array("singular_values")[:].astype(np.float32)
        added = np.empty((0, len(values)), np.float32)
        if layer.add_context:
            added = refined.array("components")[:, : stack.window.around.contexts].T * values
        return cls(refined.array("matrix"), added, values ** (layer.exponent - 1))

    def rows(self, start: int, stop: int) -> Array:
        rows, added = self.matrix[start:stop], self.added[start:stop]
        rows[: len(added)] += added
        rows *= self.scale
        return rows

    def __sizeof__(self) -> int:  # Dask moves and spills values by their size
        return int(self.added.nbytes)


def _mean(stack: Stack, scaled: Any, ranges: list[tuple[int, int]]) -> Array:
    """The mean leans to frequent words. Then rare words keep a little of what they have in common,
    which puts the cosines of counted and of spelled vectors on one scale."""
    masses = stack.vocabulary.array("counts")[:] ** MASS_POWER
    shares = masses / masses.sum()
    sums = [
        task(_weighted_sum, shares[start:stop], start, after=[scaled]) for start, stop in ranges
    ]
    mean: Array = compute([tree(sums)])[0]
    return mean if np.linalg.norm(mean) <= _LONGEST_MEAN else np.zeros_like(mean)


def _weighted_sum(shares: Array, start: int, scaled: _ScaledRows) -> Array:
    total: Array = shares @ normalize_rows(scaled.rows(start, start + len(shares)))
    return total


def _centered_rows(mean: Array, scaled: _ScaledRows, start: int, stop: int) -> Array:
    """A word that has no cell keeps its zeros."""
    rows = normalize_rows(scaled.rows(start, stop))
    return normalize_rows((rows - mean.astype(np.float32)) * rows.any(axis=1, keepdims=True))
