"""A stack's spelling, for queries. It imports neither Dask nor numba."""

import functools

import numpy as np

from gramfold._spelling.kernels.ngrams import Spelling
from gramfold._stack.stack import Stack
from gramfold._types import Array


def spelling_of(stack: Stack) -> Spelling | None:
    """Vectors for unknown words beside `stack.word_vectors()`, if a word layer has spelling."""
    layers = stack.word_level().layers
    spelled = [index for index, stored in enumerate(layers) if "spelling" in stored.stages]
    if not spelled:
        return None
    # Up to the lengths of its rows, all that follows spelling is linear.
    turns: list[Array] = []
    for index, stored in enumerate(layers[spelled[-1] :]):
        if index:
            turns.append(stored.projection().matrix(np.float64))
        if "rotation" in stored.stages:
            turns.append(stored.stages["rotation"].array("matrix")[:])
    stage = layers[spelled[-1]].stages["spelling"]
    turn = functools.reduce(np.matmul, turns) if turns else None
    return Spelling(stage.array("keys")[:], stage.array("ngram_vectors"), turn)
