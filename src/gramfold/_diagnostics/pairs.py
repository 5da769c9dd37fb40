"""Gather the few rows that a discrimination task needs."""

from typing import Any

import dask.array as da
import numpy as np

from gramfold._engine.blocks import as_rows, take_rows
from gramfold._engine.execute import compute
from gramfold._errors import UsageError
from gramfold._types import Array


def gather(vectors: Any, labels: Any, wanted: Array) -> tuple[Array, Array]:
    """The rows whose label is wanted, in their order, and their labels."""
    matrix = as_rows(vectors)
    labels = labels if isinstance(labels, da.Array) else np.asarray(labels)
    if labels.shape != matrix.shape[:1]:
        raise UsageError(f"{matrix.shape[0]:,} rows need as many labels, not {labels.shape}")
    if isinstance(labels, da.Array):
        is_wanted = da.isin(labels, wanted)
        rows, found = compute([da.flatnonzero(is_wanted), labels[is_wanted]])
    else:
        rows = np.flatnonzero(np.isin(labels, wanted))
        found = labels[rows]
    if isinstance(vectors, np.ndarray) and np.isfinite(taken := vectors[rows]).all():
        return np.asarray(taken), found
    return take_rows(matrix, rows) if len(rows) else np.empty((0, matrix.shape[1])), found


def rows_of_pairs(vectors: Any, labels: Any, pairs: Any, least: int) -> list[tuple[Array, Array]]:
    """For each pair of labels: its rows, and whether each has the first label."""
    if pairs is None:
        classes = np.unique(labels) if not isinstance(labels, da.Array) else da.unique(labels)
        pairs = np.asarray(classes)[None]
        if pairs.size != 2:
            remedy = "give at least two" if pairs.size < 2 else "say which with pairs="
            raise UsageError(f"the labels have {pairs.size} class(es), not two; {remedy}")
    pairs = np.asarray(pairs)
    if pairs.ndim != 2 or pairs.shape[1] != 2 or not len(pairs) or (pairs.T[0] == pairs.T[1]).any():
        raise UsageError("pairs must be a list of one or more pairs of different labels")
    rows, found = gather(vectors, labels, pairs.ravel())
    tasks = []
    for pair in pairs.tolist():
        first, second = (found == label for label in pair)
        for label, count in zip(pair, (first.sum(), second.sum()), strict=True):
            if count < least:
                raise UsageError(
                    f"the label {label!r} has {count} row(s), and needs {least}; leave out its pair"
                )
        tasks.append((rows[first | second], first[first | second]))
    return tasks
