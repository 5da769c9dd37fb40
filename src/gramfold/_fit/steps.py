"""A step of a model's pipeline: how to run it, and what it will need.

The sizes from which the needs of a layer are predicted.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from gramfold._base.recipe import Layer
from gramfold._engine.memory import Footprint
from gramfold._engine.stage import Stage
from gramfold._engine.workspace import Workspace
from gramfold._linalg.projection import GRAM_COLUMNS
from gramfold._model.stack import Stack
from gramfold._model.store import Store

STORED_INPUT_BYTES = 10**9


@dataclass(frozen=True)
class Sizes:
    """The expected sizes of a model up to its table, or up to one of its layers."""

    tokens: int
    words: int
    width: int
    word_vector_bytes: float  # of the table, or of the highest word layer
    rows: int
    span: int = 1
    encoder_bytes: float = 0  # of the phrase layers
    deriving_bytes: float = 0  # what a task holds to work out rows whose inputs are not stored

    def after(self, layer: Layer, inputs: str) -> "Sizes":
        """The sizes with this layer on top."""
        pieces = layer.span // self.span
        columns = pieces * self.width
        dim = min(layer.dim, columns, self.words * layer.span)
        if layer.span == 1:
            return replace(self, width=dim, word_vector_bytes=4 * self.words * dim)
        # About half of the n-grams of a text are distinct. A tiny vocabulary has fewer.
        distinct = min(self.tokens // 2, self.words ** min(layer.span, 64))
        rows = distinct if layer.samples == "all" else min(layer.samples, distinct)
        # An encoder holds the word vectors once for each piece of the first phrase layer,
        # projected. While it is made, one of its pieces is held twice.
        piece = 4 * self.words * dim
        encoder = self.encoder_bytes or piece * pieces
        deriving = 3 * 4 * columns * dim + self.word_vector_bytes + encoder + piece
        return replace(
            self,
            width=dim,
            rows=rows,
            span=layer.span,
            encoder_bytes=encoder,
            deriving_bytes=0 if stores_inputs(inputs, rows, columns) else deriving,
        )


def stores_inputs(inputs: str, rows: int, columns: int) -> bool:
    if inputs != "auto":
        return inputs == "stored"
    return columns <= GRAM_COLUMNS and 4 * rows * columns <= STORED_INPUT_BYTES


def keeps_unrotated(layer: Layer, has_stored_inputs: bool) -> bool:
    """With implicit inputs, the rows before a rotation are cheaper to derive again than to keep."""
    return has_stored_inputs or layer.rotation == "none"


@dataclass
class ModelWorkspace(Workspace):
    """The engine's workspace in a store of models, with the user's choice of methods."""

    solver: str = "auto"
    inputs: str = "auto"

    def before_writing(self) -> None:
        Store(self.root.url).raise_format()


@dataclass(frozen=True)
class Step:
    run: Callable[[ModelWorkspace, Stack], Stack]
    footprint: Footprint | None = None  # None for a step that takes next to nothing


def storing(
    role: str, stage_of: Callable[..., Stage], *arguments: Any, footprint: Footprint | None
) -> Step:
    """A step that gives the top layer `stage_of(workspace, stack, *arguments)` in this role."""

    def run(workspace: ModelWorkspace, stack: Stack) -> Stack:
        return stack.with_stages(**{role: stage_of(workspace, stack, *arguments)})

    return Step(run, footprint)


def checking(check: Callable[..., None], *arguments: Any) -> Step:
    """A step that only calls `check(stack, *arguments)`, which may refuse to go on."""

    def run(_: ModelWorkspace, stack: Stack) -> Stack:
        check(stack, *arguments)
        return stack

    return Step(run)
