"""A position: the word at one fixed offset, such as directly to the left. It is not subsampled."""

from collections.abc import Sequence
from typing import Any

from gramfold._contexts.group import NeighbourGroup
from gramfold._contexts.kernels.neighbourhood import Neighbourhood
from gramfold._contexts.kernels.weighting import Weighting
from gramfold._engine.stage import Stage
from gramfold._recipe import GroupSettings, Recipe


class Group(NeighbourGroup):
    def __init__(self, settings: GroupSettings, recipe: Recipe, words: int) -> None:
        super().__init__(recipe)
        self._offset = settings.offset
        self.name = f"position {settings.offset:+}"
        weights = (0,) * (abs(settings.offset) - 1) + (1,)
        left, right = (weights, ()) if settings.offset < 0 else ((), weights)
        self.around = Neighbourhood(left, right, min(settings.contexts, words), edges=recipe.edges)
        self.most_columns = self.around.columns
        self.weighting = Weighting(
            recipe.weighting,
            recipe.smoothing,
            recipe.shift,
            int(recipe.normalize_table),
            settings.weight,
        )

    def key_fields(self) -> dict[str, Any]:
        around = self.around
        return {"offset": self._offset, "contexts": around.contexts, "edges": around.edges}

    def labels(self, words: Sequence[str], counts: Stage) -> list[str]:
        return self._side_labels(words, f"{self._offset:+}")
