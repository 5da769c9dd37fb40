"""Vectors for words outside the vocabulary, from their strings alone."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from gramfold._kernels.projection import Projection
from gramfold._kernels.types import Array
from gramfold._stages.stack import Stack, WordLayer


@dataclass(frozen=True)
class Speller:
    """The spelling of one word layer, followed by the word layers above it."""

    spelling: Callable[[Sequence[str]], tuple[Array, Array]]
    above: tuple[Projection, ...]

    def __call__(self, words: Sequence[str]) -> Array:
        """n × k, with a zero row where no part of a word is known."""
        rows = self.spelling(words)[0]
        for projection in self.above:
            rows = projection.rotate(projection.renormalize(rows @ projection.matrix(np.float32)))
        return rows


def can_spell(stack: Stack) -> bool:
    return any("spelling" in level.stages for level in stack.levels)


def speller_of(stack: Stack) -> Speller:
    """`stack` has only word layers, and `can_spell`."""
    depth = max(at for at, level in enumerate(stack.levels) if "spelling" in level.stages)
    layer = stack.levels[depth]
    assert isinstance(layer, WordLayer)
    return Speller(layer.spelling(), tuple(each.projection() for each in stack.levels[depth + 1 :]))
