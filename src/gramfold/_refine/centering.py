"""A refined layer's rows: scale the dimensions, normalise, and take away what all words share."""

from typing import Any

import numpy as np

from gramfold._engine.arrays import StoredArray
from gramfold._engine.blocks import (
    Lazy,
    add_to_first_rows,
    bounds_of,
    from_rows,
    map_rows,
    shared,
    sum_blocks,
    task,
)
from gramfold._engine.memory import Budget
from gramfold._engine.stage import Draft, Stage
from gramfold._engine.workspace import Kind, Workspace
from gramfold._engine.writing import write_matrix
from gramfold._kernels.projection import normalize_rows
from gramfold._layers import lazy
from gramfold._layers.decomposition import scaling_fields
from gramfold._refine.kernels.cells import MASS_POWER
from gramfold._stack.stack import Stack
from gramfold._types import Array

CENTERED = Kind("centered", revision=1)
_LONGEST_MEAN = 0.99  # beyond this the words are all alike, and only rounding would be left


def centered_stage(workspace: Workspace, stack: Stack) -> Stage:
    def write(draft: Draft) -> dict[str, Any]:
        rows = _scaled_rows(stack, draft.budget)
        if stack.top.settings.normalize:
            rows = map_rows(normalize_rows, rows)
            rows = map_rows(_center, rows, shared(_mean(stack, rows)))
        write_matrix(draft, rows)
        return {}

    return workspace.stage(
        CENTERED,
        write,
        parents=[stack.top.stages["svd"]],
        parameters=scaling_fields(stack.top.settings),
        label="renormalise, span 1",
        disk=4 * stack.rows * stack.width,
    )


def _scaled_rows(stack: Stack, budget: Budget) -> Lazy:
    """U·S^p, with V·S^p added if the layer asks for it."""
    layer, refined = stack.top.settings, stack.top.stages["svd"]
    values = refined.array("singular_values")[:].astype(np.float32)
    rows = lazy.read_matrix(refined.matrix(), budget)
    if layer.add_context:
        added = task(
            _context_rows, refined.array("components"), stack.window.around.contexts, values
        )
        rows = add_to_first_rows(rows, added)
    return map_rows(np.multiply, rows, shared(values ** (layer.exponent - 1)))


def _context_rows(components: StoredArray, contexts: int, values: Array) -> Array:
    rows: Array = components[:, :contexts].T * values
    return rows


def _mean(stack: Stack, rows: Lazy) -> Array:
    """The mean leans to frequent words. Then rare words keep a little of what they have in common,
    which puts the cosines of counted and of spelled vectors on one scale."""
    masses = stack.vocabulary.array("counts")[:] ** MASS_POWER
    shares = from_rows((masses / masses.sum())[:, None], bounds_of(rows))
    mean: Array = sum_blocks(_weighted_sum, rows, shares)
    return mean if np.linalg.norm(mean) <= _LONGEST_MEAN else np.zeros_like(mean)


def _weighted_sum(rows: Array, shares: Array) -> Array:
    total: Array = shares[:, 0] @ rows
    return total


def _center(rows: Array, mean: Array) -> Array:
    """A word that has no cell keeps its zeros."""
    return normalize_rows((rows - mean.astype(np.float32)) * rows.any(axis=1, keepdims=True))
