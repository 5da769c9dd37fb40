"""The stages of one model, finished or so far, and the functions that they define.

Loading a model comes through here, so it imports neither Dask nor numba, and reads no array.
"""

from dataclasses import dataclass, field, replace
from typing import Any

from gramfold._base.recipe import Layer
from gramfold._engine.arrays import StoredArray, StoredSparse
from gramfold._engine.stage import Stage
from gramfold._linalg.projection import Projection
from gramfold._model.contexts import ContextGroup, Window, context_groups
from gramfold._model.encoder import Encoder, PhraseMap
from gramfold._model.migrate import segment_names
from gramfold._model.store import ModelRecord, Store


@dataclass(frozen=True)
class CountedGroup:
    group: ContextGroup
    counts: Stage

    @property
    def columns(self) -> int:
        return int(self.counts.record.sparse_shape[1])


@dataclass(frozen=True)
class StoredLayer:
    """A layer's settings with its stages by role, such as svd, svd1, rotation and vectors."""

    settings: Layer
    pieces: int  # how many rows of the level below stand side by side in an input row
    stages: dict[str, Stage] = field(default_factory=dict)

    @property
    def weights(self) -> tuple[float, ...]:
        return self.settings.weights or (1.0,) * self.pieces

    @property
    def unrotated(self) -> Stage:
        """The rows as they enter the rotation: renormalised, and spelled if the layer asks."""
        return self.stages["svd1"]

    def projection(self, rotated: bool = True) -> Projection:
        svd, rotation = self.stages["svd"], self.stages.get("rotation")
        return Projection(
            svd.array("components")[:],
            svd.array("singular_values")[:],
            self.settings.exponent,
            self.settings.normalize,
            rotation.array("matrix")[:] if rotation and rotated else None,
        )

    @property
    def ngrams(self) -> StoredArray:
        """Rows × span: the words of each row of a phrase layer."""
        return self.stages["sample"].array("matrix")

    @property
    def is_implicit(self) -> bool:
        """Whether this is a phrase layer whose inputs are derived as they are needed."""
        return self.settings.span > 1 and "inputs" not in self.stages


@dataclass(frozen=True)
class Stack:
    vocabulary: Stage
    groups: tuple[CountedGroup, ...] = ()  # the window comes first
    weighted: Stage | None = None  # the word table, unless no layer reads it
    layers: tuple[StoredLayer, ...] = ()  # word layers, and then phrase layers
    terms: Stage | None = None
    resamples: tuple[Stage, ...] = ()

    @classmethod
    def from_record(cls, store: Store, record: ModelRecord) -> "Stack":
        recipe = record.recipe
        stages = {role: store.stage(name) for role, name in record.stages.items()}
        words = stages["tokens"].summary["words"]
        groups = context_groups(recipe, words)
        counted = (CountedGroup(group, stages[_role(at)]) for at, group in enumerate(groups))
        stack = cls(stages["tokens"], tuple(counted), stages.get("table"), (), stages.get("terms"))
        resamples = (stages[f"resample-{number}"] for number in range(recipe.resamples))
        stack = replace(stack, resamples=tuple(resamples))
        for layer, names in zip(recipe.layers, record.layers, strict=True):
            stages = {role: store.stage(name) for role, name in names.items()}
            stack = stack.with_layer(layer).with_stages(**stages)
        return stack

    def to_record(self) -> dict[str, Any]:
        return {
            "segments": segment_names(self.vocabulary),
            "stages": {role: stage.name for role, stage in self._stages_by_role().items()},
            "layers": [{role: s.name for role, s in each.stages.items()} for each in self.layers],
            **({"start_weight": self.start_weight} if self.blended else {}),
        }

    def _stages_by_role(self) -> dict[str, Stage]:
        counts = {_role(index): each.counts for index, each in enumerate(self.groups)}
        stages = {"tokens": self.vocabulary, **counts, "table": self.weighted, "terms": self.terms}
        stages |= {f"resample-{number}": each for number, each in enumerate(self.resamples)}
        return {role: stage for role, stage in stages.items() if stage}

    def stages(self) -> list[Stage]:
        """Every stage but the segments."""
        of_layers = [stage for stored in self.layers for stage in stored.stages.values()]
        return [*self._stages_by_role().values(), *of_layers]

    @property
    def ends_in_start(self) -> bool:
        """Whether the top layer's vectors were blended with a start, and lie in its space."""
        return bool(self.layers) and "start" in self.top.stages

    @property
    def blended(self) -> Stage | None:
        """The word vectors, if the model has a start. It belongs to the highest word layer."""
        words = self.word_level()
        return words.output if words.ends_in_start else None

    @property
    def start_weight(self) -> float:
        return float(self.word_level().output.record.parameters["weight"])

    def without_start(self) -> "Stack":
        """A stack that ends in a start, with the vectors that it has from the corpus alone."""
        own = {role: stage for role, stage in self.top.stages.items() if role != "start"}
        top = replace(self.top, stages=own | {"vectors": self.top.unrotated})
        return replace(self, layers=(*self.layers[:-1], top))

    @property
    def window(self) -> Window:
        window = self.groups[0].group
        assert isinstance(window, Window)
        return window

    @property
    def counts(self) -> Stage:
        """The window's counts."""
        return self.groups[0].counts

    @property
    def table(self) -> Stage:
        assert self.weighted, "matrices.table_of derives the table of a refined model"
        return self.weighted

    @property
    def top(self) -> StoredLayer:
        return self.layers[-1]

    @property
    def phrase_layers(self) -> list[StoredLayer]:
        return [stored for stored in self.layers if stored.settings.span > 1]

    @property
    def ngrams(self) -> StoredArray | None:
        """The words of each row, or None where the rows are the vocabulary's words."""
        return self.phrase_layers[-1].ngrams if self.phrase_layers else None

    @property
    def span(self) -> int:
        return self.top.settings.span if self.layers else 1

    @property
    def output(self) -> Stage:
        """The top layer's vectors, or the word table where there is no layer."""
        return self.top.stages["vectors"] if self.layers else self.table

    @property
    def width(self) -> int:
        if self.ends_in_start:
            return int(self.output.summary["dim"])
        if self.layers:
            return int(self.top.stages["svd"].summary["dim"])
        return sum(each.columns for each in self.groups)

    @property
    def input_width(self) -> int:
        return self.top.pieces * self.up_to(-1).width

    @property
    def rows(self) -> int:
        return len(self.vocabulary.array("words") if self.ngrams is None else self.ngrams)

    def up_to(self, depth: int) -> "Stack":
        return replace(self, layers=self.layers[:depth])

    def with_layer(self, layer: Layer) -> "Stack":
        return replace(self, layers=(*self.layers, StoredLayer(layer, layer.span // self.span)))

    def with_stages(self, **stages: Stage) -> "Stack":
        top = replace(self.top, stages=self.top.stages | stages)
        return replace(self, layers=(*self.layers[:-1], top))

    def word_level(self) -> "Stack":
        """The part of the stack whose rows are single words."""
        return self.up_to(len(self.layers) - len(self.phrase_layers))

    def word_vectors(self) -> StoredArray | StoredSparse:
        return self.word_level().output.matrix()

    def phrase_maps(self, rotated: bool = True) -> list[PhraseMap]:
        """The phrase layers. `rotated` applies to the top one."""
        return [
            PhraseMap(stored.weights, stored.projection(rotated or stored is not self.top))
            for stored in self.phrase_layers
        ]

    def encoder(self, rotated: bool = True) -> Encoder:
        return Encoder.of(self.word_vectors()[:], self.phrase_maps(rotated))


def _role(group: int) -> str:
    return f"counts-{group}" if group else "counts"
