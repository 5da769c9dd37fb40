"""A word layer, with a row for each word: SVD → refine → renormalise → spelling → rotate."""

from dataclasses import replace

from gramfold._memory import Need, Sizes
from gramfold._recipe import Layer
from gramfold._stages import decomposition
from gramfold._stages.centering import centered_stage
from gramfold._stages.refine import refine_need, refined_stage
from gramfold._stages.spelling import spelling_need, spelling_stage
from gramfold._stages.stack import Stack
from gramfold._stages.workspace import Workspace


def fit(
    workspace: Workspace, stack: Stack, seed: int, strict: bool, earlier: Stack | None = None
) -> Stack:
    """Fill in the stages of the stack's top layer, up to its rotation.

    A refined layer starts from the `earlier` model's solution, if one is given.
    """
    layer = stack.top.settings
    decomposition.check_dim(stack, strict)
    if layer.sweeps:
        stack = stack.with_stages(svd=refined_stage(workspace, stack, earlier))
    else:
        stack = stack.with_stages(svd=decomposition.svd_stage(workspace, stack))
    if strict:
        decomposition.check_rank(layer, stack.width)
    renormalized_stage = centered_stage if layer.sweeps else decomposition.renormalized_stage
    stack = stack.with_stages(svd1=renormalized_stage(workspace, stack))
    if layer.spelling:
        spelled = spelling_stage(workspace, stack)
        stack = stack.with_stages(
            unspelled=stack.top.stages["svd1"], spelling=spelled, svd1=spelled
        )
    if layer.rotation != "none":
        stack = stack.with_stages(rotation=decomposition.rotation_stage(workspace, stack, seed))
    return stack


def needs(layer: Layer, below: Sizes, solver: str, inputs: str) -> tuple[list[Need], Sizes]:
    """What the layer's steps take, and the sizes that it hands on."""
    dim = min(layer.dim, below.width, below.words)
    if layer.sweeps:
        factoring, projection = refine_need(below, dim), 0
    else:
        factoring = decomposition.svd_need(layer, below.width, dim, solver)
        projection = 3 * 4 * below.width * dim  # as stored, scaled, and in the kernel's layout
    renormalizing, *rotating = decomposition.row_needs(
        layer, below.words, dim, projection, keeps_svd1=True
    )
    spelling = [spelling_need(below.words, dim)] if layer.spelling else []
    steps = [factoring, renormalizing, *spelling, *rotating]
    return steps, replace(below, width=dim, word_vector_bytes=4 * below.words * dim)
