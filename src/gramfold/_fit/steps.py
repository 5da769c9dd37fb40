"""`Step`, the one declaration of a model's stage, and the two ways to go through the steps.

A step is declared from settings and sizes alone. So the same declaration can be run, in a build or
an update, or only be asked what it would take, as for `--dry-run`.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from gramfold._base.recipe import Layer
from gramfold._base.types import Array, Summary
from gramfold._engine.blocks import task
from gramfold._engine.memory import Footprint
from gramfold._engine.stage import Stage, StageWriter
from gramfold._engine.workspace import Wanted, Workspace, write_strings
from gramfold._model.ids import word_list
from gramfold._model.stack import Stack
from gramfold._text.segments import strings_of

SMALLER_VECTORS = "lower `dim`, or keep fewer words with `min_count` or `max_vocab`"
_KINDS_OF_VECTORS = ("svd1", "centered", "spelling", "vectors", "blended")
_MOST_LABELLED_PHRASES = 10**6  # xarray reads every label into memory as it opens a group


@dataclass(frozen=True, kw_only=True)
class Declaration:
    """A stage of a model. Each function is given the stack of the stages before it."""

    kind: str
    parents: Callable[[Stack], Sequence[Stage | None]]
    parameters: dict[str, Any]  # every setting that changes the result, and no other
    footprint: Footprint  # its label, memory and disk
    attach: Callable[[Stack, Stage], Stack]  # gives the finished stage its place in the stack
    expected: Summary = field(default_factory=dict)  # a guess at the sizes that later steps need
    revision: int = 1  # raise it whenever the same parents and parameters give another result

    def wanted(self, stack: Stack) -> Wanted:
        label, disk = self.footprint.step, self.footprint.disk / 2  # only a clear miss is refused
        return Wanted(self.kind, self.parameters, self.parents(stack), self.revision, label, disk)


@dataclass(frozen=True, kw_only=True)
class Step(Declaration):
    """A stage with the work that writes it."""

    write: Callable[[StageWriter, Stack], Summary | None]


class JointStep(NamedTuple):
    """Independent stages that share their work. `write` is as in `Workspace.stages`."""

    stages: Sequence[Declaration]
    write: Callable[[dict[int, StageWriter], Stack], dict[int, Summary]]


def in_role(role: str) -> Callable[[Stack, Stage], Stack]:
    """Attach a stage to the top layer."""
    return lambda stack, stage: stack.with_stages(**{role: stage})


@dataclass(frozen=True)
class Sizes:
    """The sizes of the word table or of a layer: real ones in a build, else expected ones."""

    tokens: int
    words: int
    rows: int
    width: int
    word_vector_bytes: float  # of the table, or of the highest word layer so far
    span: int = 1
    columns: int = 0  # of a layer's input
    source_bytes: float = 0  # of the vectors from which its input rows are made
    encoder_bytes: float = 0  # of the phrase layers so far
    is_implicit: bool = False  # the input rows are not stored

    def after(self, layer: Layer) -> "Sizes":
        """The expected sizes of this layer, set on top."""
        pieces = layer.span // self.span
        columns = pieces * self.width
        dim = min(layer.dim, columns, self.words * layer.span)
        source_bytes = self.word_vector_bytes + self.encoder_bytes
        sizes = replace(self, span=layer.span, columns=columns, source_bytes=source_bytes)
        if layer.span == 1:
            return sizes.with_width(dim)
        # About half of the n-grams of a text are distinct. A tiny vocabulary has fewer.
        distinct = min(self.tokens // 2, self.words ** min(layer.span, 64))
        rows = distinct if layer.samples == "all" else min(layer.samples, distinct)
        # An encoder holds the projected word vectors once for each piece of the first phrase layer.
        encoder_bytes = self.encoder_bytes or 4 * self.words * dim * pieces
        return replace(sizes, rows=rows, width=dim, encoder_bytes=encoder_bytes)

    def with_width(self, dim: int) -> "Sizes":
        word_vector_bytes = 4 * self.words * dim if self.span == 1 else self.word_vector_bytes
        return replace(self, width=dim, word_vector_bytes=word_vector_bytes)

    @property
    def vector_bytes(self) -> int:
        return 4 * self.rows * self.width

    @property
    def projecting_bytes(self) -> float:
        """What a task holds to project the layer's input rows."""
        components = 3 * 4 * self.columns * self.width  # as stored, scaled, and laid out in strips
        if not self.is_implicit:
            return components
        piece = 4 * self.words * self.width  # held twice while the encoder is made
        return components + self.word_vector_bytes + self.encoder_bytes + piece


@dataclass
class ModelWorkspace(Workspace):
    """The engine's workspace in a store of models, with the user's choice of methods."""

    solver: str = "auto"
    inputs: str = "auto"


def _label_rows(writer: StageWriter, stack: Stack) -> None:
    """Store each row's word or phrase under the dimension's name, where xarray looks for it."""
    ngrams = stack.ngrams
    if ngrams is not None and len(ngrams) > _MOST_LABELLED_PHRASES:
        return
    words = task(strings_of, word_list(stack.vocabulary))
    labels = words if ngrams is None else task(_phrases, ngrams, after=[words])
    write_strings(writer, "row", "row", stack.rows, labels)


def _phrases(ngrams: Any, words: Array) -> Array:
    return np.array(list(map(" ".join, words[ngrams[:]])), object)


@dataclass
class Fitting:
    """Runs each step, unless its stage is already in the store."""

    workspace: Workspace
    stack: Stack

    def run(self, step: Step) -> Summary:
        def write(writer: StageWriter) -> Summary:
            summary = step.write(writer, self.stack) or {}
            if step.kind in _KINDS_OF_VECTORS:
                _label_rows(writer, self.stack)
            return summary

        return self._attach(step, self.workspace.stage(step.wanted(self.stack), write))

    def run_joint(self, step: JointStep) -> list[Summary]:
        wanted = [each.wanted(self.stack) for each in step.stages]
        stages = self.workspace.stages(wanted, lambda writers: step.write(writers, self.stack))
        return list(map(self._attach, step.stages, stages))

    def _attach(self, declared: Declaration, stage: Stage) -> Summary:
        self.stack = declared.attach(self.stack, stage)
        return declared.expected | stage.summary

    def rearrange(self, change: Callable[[Stack], Stack]) -> None:
        self.stack = change(self.stack)


@dataclass
class Forecast:
    """Only notes what each step would take."""

    footprints: list[Footprint]

    def run(self, step: Declaration) -> Summary:
        self.footprints.append(step.footprint)
        return step.expected

    def run_joint(self, step: JointStep) -> list[Summary]:
        return list(map(self.run, step.stages))

    def rearrange(self, change: Callable[[Stack], Stack]) -> None:
        """There is no stack to change."""
