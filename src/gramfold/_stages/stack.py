"""The stages of one model, finished or so far, and the functions that they define.

Queries come through here, so it imports neither Dask nor numba.
"""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from gramfold._kernels.encoder import Encoder, Step
from gramfold._kernels.projection import Projection
from gramfold._kernels.types import Array, Block
from gramfold._recipe import Layer, Recipe
from gramfold._store.arrays import StoredArray, StoredSparse
from gramfold._store.stage import Stage
from gramfold._store.store import Store

_TABLE_ROLES = ("tokens", "counts", "table")


@dataclass(frozen=True)
class Level:
    """A layer with its stages, by role: sample, inputs, svd, svd1, rotation and vectors."""

    layer: Layer
    pieces: int
    stages: dict[str, Stage] = field(default_factory=dict)

    @property
    def weights(self) -> tuple[float, ...]:
        return self.layer.weights or (1.0,) * self.pieces

    def projection(self, rotated: bool = True) -> Projection:
        svd, rotation = self.stages["svd"], self.stages.get("rotation")
        return Projection(
            svd.array("components")[:],
            svd.array("singular_values")[:],
            self.layer.exponent,
            self.layer.normalize,
            rotation.array("matrix")[:] if rotation and rotated else None,
        )


@dataclass(frozen=True)
class Stack:
    tokens: Stage
    counts: Stage
    table: Stage
    levels: tuple[Level, ...] = ()

    @classmethod
    def from_record(cls, store: Store, record: dict[str, Any], recipe: Recipe) -> "Stack":
        tokens, counts, table = (store.stage(record["stages"][role]) for role in _TABLE_ROLES)
        stack = cls(tokens, counts, table)
        for layer, names in zip(recipe.layers, record["layers"], strict=True):
            stages = {role: store.stage(name) for role, name in names.items()}
            stack = stack.with_layer(layer).with_stages(**stages)
        return stack

    def to_record(self) -> dict[str, Any]:
        return {
            "stages": {role: getattr(self, role).name for role in _TABLE_ROLES},
            "layers": [{role: s.name for role, s in each.stages.items()} for each in self.levels],
        }

    @property
    def top(self) -> Level:
        return self.levels[-1]

    @property
    def span(self) -> int:
        return self.top.layer.span if self.levels else 1

    @property
    def output(self) -> Stage:
        """The top layer's vectors, or the word table where there is no layer."""
        return self.top.stages["vectors"] if self.levels else self.table

    @property
    def width(self) -> int:
        if self.levels:
            return int(self.top.stages["svd"].summary["dim"])
        return self.table.matrix().shape[1]

    @property
    def rows(self) -> int:
        if self.span > 1:
            return int(self.top.stages["sample"].summary["rows"])
        return int(self.tokens.summary["words"])

    def up_to(self, depth: int) -> "Stack":
        return replace(self, levels=self.levels[:depth])

    def with_layer(self, layer: Layer) -> "Stack":
        return replace(self, levels=(*self.levels, Level(layer, layer.span // self.span)))

    def with_stages(self, **stages: Stage) -> "Stack":
        top = replace(self.top, stages=self.top.stages | stages)
        return replace(self, levels=(*self.levels[:-1], top))

    def word_level(self) -> "Stack":
        """The part of the stack whose rows are single words."""
        return self.up_to(sum(level.layer.span == 1 for level in self.levels))

    def word_vectors(self) -> StoredArray | StoredSparse:
        return self.word_level().output.matrix()

    def steps(self, rotated: bool = True) -> list[Step]:
        """The phrase layers. `rotated` applies to the top one."""
        return [
            Step(level.weights, level.projection(rotated or level is not self.top))
            for level in self.levels
            if level.layer.span > 1
        ]

    def encoder(self, rotated: bool = True) -> Encoder:
        return Encoder(self.word_vectors()[:], self.steps(rotated))

    def encode(self, ngrams: Array) -> Array:
        """A few n-grams' vectors, from the rows of their words alone."""
        words = np.unique(ngrams[ngrams >= 0])
        table: Block = self.word_vectors().take(words)
        local = np.where(ngrams >= 0, np.searchsorted(words, ngrams), -1)
        return Encoder(table, self.steps())(local)
