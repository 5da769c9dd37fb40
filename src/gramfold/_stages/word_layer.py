"""A word layer: SVD → renormalise → rotate, with a row for each word."""

from dataclasses import replace

from gramfold._memory import Need, Sizes
from gramfold._recipe import Layer
from gramfold._stages import decomposition
from gramfold._stages.stack import Stack
from gramfold._stages.workspace import Workspace


def fit(workspace: Workspace, stack: Stack, seed: int, strict: bool) -> Stack:
    """Fill in the stages of the stack's top layer, up to its rotation."""
    layer = stack.top.layer
    decomposition.check_dim(stack, strict)
    stack = stack.with_stages(svd=decomposition.svd_stage(workspace, stack))
    if strict:
        decomposition.check_rank(layer, stack.width)
    stack = stack.with_stages(svd1=decomposition.renormalized_stage(workspace, stack))
    if layer.rotation != "none":
        stack = stack.with_stages(rotation=decomposition.rotation_stage(workspace, stack, seed))
    return stack


def needs(layer: Layer, below: Sizes, solver: str, inputs: str) -> tuple[list[Need], Sizes]:
    """What the layer's steps take, and the sizes that it hands on."""
    dim = min(layer.dim, below.width, below.words)
    projection = 3 * 4 * below.width * dim  # as stored, scaled, and in the kernel's layout
    steps = [
        decomposition.svd_need(layer, below.width, dim, solver),
        *decomposition.row_needs(layer, below.words, dim, projection, keeps_svd1=True),
    ]
    return steps, replace(below, width=dim, word_vector_bytes=4 * below.words * dim)
