"""Warn of what a finished model could not do as its recipe asked."""

import numpy as np

from gramfold._corpus.reading import Notes
from gramfold._errors import warn
from gramfold._stack.stack import Stack, StoredLayer
from gramfold._types import Array

_TIE = 1e-6  # singular values that differ by less are equal, as far as float32 entries can tell


def warn_of_shortfalls(stack: Stack) -> None:
    notes = Notes()
    notes.merge(stack.vocabulary.summary["notes"])
    notes.warn()
    fewer = []
    for stored in stack.layers:
        layer, dim = stored.settings, stored.stages["svd"].summary["dim"]
        if dim < layer.dim:
            fewer.append(f"{dim} instead of {layer.dim} at span {layer.span}")
        else:  # a corpus that is too small has ties as well, and one warning is enough
            _warn_of_ties(stored)
        _warn_of_unfinished_iterations(stored)
    if fewer:
        warn(f"the corpus is too small for the recipe's dimensions; kept {', '.join(fewer)}")


def _warn_of_ties(stored: StoredLayer) -> None:
    values: Array = stored.stages["svd"].array("singular_values")[:]
    equals_next = -np.diff(values) <= _TIE * values[1:]
    if tied := np.count_nonzero(np.r_[equals_next, False] | np.r_[False, equals_next]):
        warn(
            f"{tied} singular values at span {stored.settings.span} are tied, as when lines "
            "share no words. Their dimensions are arbitrary, can differ between runs, and may "
            "leave out others that are as large; give text whose lines have words in common"
        )


def _warn_of_unfinished_iterations(stored: StoredLayer) -> None:
    layer, found = stored.settings, stored.stages["svd"].summary
    if found["solver"] == "randomized" and found["residual"] > layer.tolerance:
        warn(
            f"the randomized solver has not converged: its residual is {found['residual']:.1e} "
            f"after {found['passes']} passes, above {layer.tolerance:g}; the last dimensions "
            "are inexact, so consider a lower --dim"
        )
    rotation = stored.stages.get("rotation")
    if rotation and not rotation.summary["converged"]:
        warn(
            f"{layer.rotation} has not converged in {rotation.summary['iterations']} "
            "iterations; the vectors are usable, but some dimensions may be less focal"
        )
