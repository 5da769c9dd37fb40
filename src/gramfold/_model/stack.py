"""A model's arrays by their roles (docs/formats.md), and the functions that they define.

`Layered` is what every model has, wherever its arrays lie. A `Stack` is one in a store, finished or
so far. Loading a model comes through here, so it imports neither Dask nor numba.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Generic, Self, TypeAlias, TypeVar

import numpy as np

from gramfold._base.recipe import Layer
from gramfold._base.types import Array, Block, dense
from gramfold._engine.arrays import StoredArray, StoredSparse
from gramfold._engine.stage import Stage
from gramfold._linalg.projection import Projection
from gramfold._model.contexts import ContextGroup, NeighbourGroup, context_groups
from gramfold._model.migrate import segment_names
from gramfold._model.store import ModelRecord, Store

Matrix: TypeAlias = Array | StoredArray | StoredSparse


@dataclass(frozen=True)
class Group:
    """Named arrays that are no stage of a store: those of a portable file, or in memory."""

    arrays: dict[str, Matrix]
    summary: Mapping[str, Any] = field(default_factory=dict)

    def __contains__(self, name: str) -> bool:
        return name in self.arrays

    def array(self, name: str) -> Matrix:
        return self.arrays[name]

    def matrix(self) -> Matrix:
        return self.arrays["matrix"]


Arrays = TypeVar("Arrays", bound=Stage | Group, covariant=True)


@dataclass(frozen=True)
class StoredLayer(Generic[Arrays]):
    """A layer's settings with its stages by role, such as svd, svd1, rotation and vectors."""

    settings: Layer
    stages: Mapping[str, Arrays]

    @property
    def unrotated(self) -> Arrays:
        """The rows as they enter the rotation: renormalised, and spelled if the layer asks."""
        return self.stages["svd1"]

    @property
    def blend(self) -> Arrays | None:
        """The layer's vectors, if they were blended with a start and lie in its space."""
        vectors = self.stages.get("vectors")
        return vectors if vectors and "map" in vectors else None

    @property
    def rotation(self) -> Array | None:
        """The last turn of the vectors. That of a blend is in the space of the start."""
        if blend := self.blend:
            return blend.array("rotation")[:] if "rotation" in blend else None
        return self.stages["rotation"].matrix()[:] if "rotation" in self.stages else None

    def projection(self, rotated: bool = True) -> Projection:
        svd = self.stages["svd"]
        return Projection(
            svd.array("components")[:],
            svd.array("singular_values")[:],
            self.settings.exponent,
            self.settings.normalize,
            self.rotation if rotated and not self.blend else None,
        )

    def with_weights(self, projection: Projection) -> Projection:
        """The same function of a phrase's pieces before they are weighted."""
        if not (weights := self.settings.weights):
            return projection
        components = projection.components
        factors = np.repeat(weights, components.shape[1] // len(weights))
        return replace(projection, components=components * factors.astype(components.dtype))

    @property
    def is_implicit(self) -> bool:
        """Whether this is a phrase layer whose inputs are derived as they are needed."""
        return self.settings.span > 1 and "inputs" not in self.stages


@dataclass(frozen=True)
class Layered(Generic[Arrays]):
    """A word table and the layers above it. A stored array is read only when it is sliced."""

    stages: Mapping[str, Arrays]  # by role; each layer has its own
    layers: tuple[StoredLayer[Arrays], ...] = ()  # word layers, and then phrase layers

    @property
    def vocabulary(self) -> Arrays:
        return self.stages["tokens"]

    @property
    def table(self) -> Arrays:
        """A refined model has none stored, and `matrices.table_of` derives it."""
        return self.stages["table"]

    @property
    def terms(self) -> Arrays | None:
        return self.stages.get("terms")

    @property
    def top(self) -> StoredLayer[Arrays]:
        return self.layers[-1]

    @property
    def output(self) -> Arrays:
        """The top layer's vectors, or the word table where there is no layer."""
        return self.top.stages["vectors"] if self.layers else self.table

    @property
    def span(self) -> int:
        return self.top.settings.span if self.layers else 1

    @property
    def phrase_layers(self) -> list[StoredLayer[Arrays]]:
        return [stored for stored in self.layers if stored.settings.span > 1]

    @property
    def ngrams(self) -> Matrix | None:
        """Rows × span: the words of each row. None where the rows are the vocabulary's words."""
        return self.top.stages["sample"].matrix() if self.span > 1 else None

    @property
    def blended(self) -> Arrays | None:
        """The word vectors, if the model has a start. It belongs to the highest word layer."""
        return next((stored.blend for stored in self.layers if stored.blend), None)

    def up_to(self, depth: int) -> Self:
        return replace(self, layers=self.layers[:depth])

    def word_level(self) -> Self:
        """The part whose rows are single words."""
        return self.up_to(len(self.layers) - len(self.phrase_layers))

    def phrase_steps(self, rotated: bool = True) -> list[Projection]:
        """The phrase layers, for an `Encoder`. `rotated` applies to the top one."""
        return [
            stored.with_weights(stored.projection(rotated or stored is not self.top))
            for stored in self.phrase_layers
        ]


@dataclass(frozen=True)
class CountedGroup:
    group: ContextGroup
    counts: Stage

    @property
    def columns(self) -> int:
        return int(self.counts.record.sparse_shape[1])


@dataclass(frozen=True)
class Stack(Layered[Stage]):
    groups: tuple[CountedGroup, ...] = ()  # the window comes first

    @classmethod
    def from_record(cls, store: Store, record: ModelRecord) -> "Stack":
        def stages(names: dict[str, str]) -> dict[str, Stage]:
            return {role: store.stage(name) for role, name in names.items()}

        layers = map(StoredLayer, record.recipe.layers, map(stages, record.layers))
        stack = cls(stages(record.stages), tuple(layers))
        for at, group in enumerate(context_groups(record.recipe, stack.word_level().rows)):
            stack = stack.with_counts(group, stack.stages[counts_role(at)])
        return stack

    def to_record(self) -> dict[str, Any]:
        return {
            "segments": segment_names(self.vocabulary),
            "stages": {role: stage.name for role, stage in self.stages.items()},
            "layers": [{role: s.name for role, s in each.stages.items()} for each in self.layers],
            "start_weight": self.blended.record.parameters["weight"] if self.blended else None,
        }

    def with_role(self, role: str, stage: Stage) -> "Stack":
        return replace(self, stages={**self.stages, role: stage})

    def with_counts(self, group: ContextGroup, counts: Stage) -> "Stack":
        stack = self.with_role(counts_role(len(self.groups)), counts)
        return replace(stack, groups=(*self.groups, CountedGroup(group, counts)))

    def with_layer(self, layer: Layer) -> "Stack":
        return replace(self, layers=(*self.layers, StoredLayer(layer, {})))

    def with_stages(self, **stages: Stage) -> "Stack":
        """With these stages in the top layer."""
        top = replace(self.top, stages={**self.top.stages, **stages})
        return replace(self, layers=(*self.layers[:-1], top))

    def without_start(self) -> "Stack":
        """A stack that ends in a start, with the vectors that it has from the corpus alone."""
        return self.with_stages(vectors=self.top.unrotated)

    @property
    def window(self) -> NeighbourGroup:
        window = self.groups[0].group
        assert isinstance(window, NeighbourGroup)
        return window

    @property
    def rows(self) -> int:
        return len(self.vocabulary.array("words") if self.ngrams is None else self.ngrams)

    @property
    def width(self) -> int:
        if self.layers:
            return int((self.top.blend or self.top.stages["svd"]).summary["dim"])
        return sum(each.columns for each in self.groups)

    @property
    def weights(self) -> tuple[float, ...]:
        """One for each row of the level below that stands in an input row of the top layer."""
        return self.top.settings.weights or (1.0,) * (self.span // self.up_to(-1).span)

    @property
    def input_width(self) -> int:
        return len(self.weights) * self.up_to(-1).width

    def word_vectors(self) -> Block:
        return self.word_level().output.matrix()[:]

    def encoder(self, rotated: bool = True) -> "Encoder":
        return Encoder.of(self.word_vectors(), self.phrase_steps(rotated))


def counts_role(group: int) -> str:
    return f"counts-{group}" if group else "counts"


class Encoder:
    """Encodes n-grams given as rows of indices into a table; a negative index is a zero slot.

    The first step is folded into the table, so that a projected row is a sum of look-ups.
    """

    def __init__(self, steps: Sequence[Projection], *slots: Array) -> None:
        self.steps, self.slots = [step.without_components() for step in steps], slots
        self.upper_matrices = [step.matrix(np.float32) for step in steps[1:]]

    @classmethod
    def of(cls, table: Block, steps: Sequence[Projection]) -> "Encoder":
        if not steps:
            return cls(steps, _above_zero_row(dense(table)))
        matrices = slot_matrices(steps[0], table.shape[1])
        return cls(steps, *(slot_of(matrix, table) for matrix in matrices))

    def __sizeof__(self) -> int:  # Dask moves and spills values by their size
        return sum(slot.nbytes for slot in self.slots)

    def __call__(self, ngrams: Array) -> Array:
        pieces = np.maximum(ngrams, -1).reshape(-1, len(self.slots))
        rows: Array = self.slots[0].take(pieces[:, 0], axis=0)
        for place, slot in enumerate(self.slots[1:], 1):
            rows += slot.take(pieces[:, place], axis=0)
        for step, matrix in zip(self.steps, [None, *self.upper_matrices], strict=False):
            if matrix is not None:
                rows = rows.reshape(-1, len(matrix)) @ matrix
            rows = step.rotate(step.renormalize(rows))
        return rows


def slot_matrices(step: Projection, width: int) -> Array:
    """For each place of a phrase, the matrix that projects a word vector of this width."""
    return step.matrix(np.float32).reshape(-1, width, len(step.singular_values))


def slot_of(matrix: Array, table: Block) -> Array:
    """What each word adds to a projected row, at the place whose matrix this is."""
    return _above_zero_row(table @ matrix)


def _above_zero_row(rows: Array) -> Array:
    return np.vstack([rows, np.zeros((1, rows.shape[1]), rows.dtype)])
