"""The window: the words within some distance on both sides. Every recipe has one."""

from collections.abc import Sequence
from typing import Any

from gramfold._contexts.group import NeighbourGroup
from gramfold._contexts.kernels.neighbourhood import Neighbourhood
from gramfold._contexts.kernels.weighting import Weighting
from gramfold._engine.stage import Stage
from gramfold._recipe import Recipe

# Whole counts add up alike in any order. This many parts make 1/d whole for every d up to 10.
_HARMONIC_UNIT = 2520


def _distance_weights(distance: str, size: int) -> tuple[int, ...]:
    if distance == "harmonic":
        return tuple(round(_HARMONIC_UNIT / d) for d in range(1, size + 1))
    return tuple(range(size, 0, -1)) if distance == "linear" else (1,) * size


class Window(NeighbourGroup):
    name = "window"

    def __init__(self, recipe: Recipe, words: int) -> None:
        super().__init__(recipe)
        self._words = words
        self._distance = recipe.distance if recipe.window > 1 else "flat"
        weights = _distance_weights(self._distance, recipe.window)
        contexts = words if recipe.contexts == "all" else min(recipe.contexts, words)
        separate = recipe.sides == "separate"
        self.around = Neighbourhood(weights, weights, contexts, separate, recipe.edges)
        self.most_columns, self.unit = self.around.columns, weights[0]
        self.subsample = recipe.subsample
        self.seed = recipe.seed if recipe.subsample else 0  # so that seeds can share counts
        sides = recipe.normalize_table * (1 + separate)
        self.weighting = Weighting(recipe.weighting, recipe.smoothing, recipe.shift, sides)

    def key_fields(self) -> dict[str, Any]:
        fields = {
            "words": self._words,
            "contexts": self.around.contexts,
            "size": self.around.reach,
            "linear": self._distance == "linear",
            "separate": self.around.separate,
            "edges": self.around.edges,
            "subsample": self.subsample,
            "seed": self.seed,
        }
        return fields | {"harmonic": True} if self._distance == "harmonic" else fields

    def labels(self, words: Sequence[str], counts: Stage) -> list[str]:
        sides = ("left", "right") if self.around.separate else ("",)
        return [label for side in sides for label in self._side_labels(words, side)]
