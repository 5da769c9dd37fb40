"""Add a layer of either type to a stack."""

from gramfold._memory import Need, Sizes
from gramfold._recipe import Layer
from gramfold._stages import phrase_layer, word_layer
from gramfold._stages.decomposition import vectors_stage
from gramfold._stages.stack import PhraseLayer, Stack, layer_type
from gramfold._stages.workspace import Workspace


def add_layer(
    workspace: Workspace,
    below: Stack,
    layer: Layer,
    seed: int,
    strict: bool,
    earlier: Stack | None = None,
) -> Stack:
    """Fit a layer and store its vectors."""
    stack = fit_layer(workspace, below, layer, seed, strict, earlier)
    if layer.rotation == "none":
        return stack.with_stages(vectors=stack.top.stages["svd1"])
    return stack.with_stages(vectors=vectors_stage(workspace, stack))


def fit_layer(
    workspace: Workspace,
    below: Stack,
    layer: Layer,
    seed: int,
    strict: bool,
    earlier: Stack | None = None,
) -> Stack:
    """`strict` makes it an error if the rank is below the layer's dimension.

    `earlier` is a model of the same recipe and less text, from which refinement can start.
    """
    if layer_type(layer) is PhraseLayer:
        return phrase_layer.fit(workspace, below.with_layer(layer), seed, strict)
    return word_layer.fit(workspace, below.with_layer(layer), seed, strict, earlier)


def layer_needs(layer: Layer, below: Sizes, solver: str, inputs: str) -> tuple[list[Need], Sizes]:
    needs = phrase_layer.needs if layer_type(layer) is PhraseLayer else word_layer.needs
    return needs(layer, below, solver, inputs)
