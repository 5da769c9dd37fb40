"""A word layer up to its rotation: SVD or refinement → renormalise → spelling."""

from collections.abc import Iterator

from gramfold._layers import decomposition
from gramfold._layers.sizes import Sizes
from gramfold._layers.steps import ModelWorkspace, Step, checking, storing
from gramfold._recipe import Layer
from gramfold._refine.centering import centered_stage
from gramfold._refine.stage import refine_need, refined_stage
from gramfold._spelling.stage import spelling_need, spelling_stage
from gramfold._stack.stack import Stack


def word_steps(
    layer: Layer, below: Sizes, made: Sizes, solver: str, strict: bool, earlier: Stack | None
) -> Iterator[Step]:
    """A refined layer starts from the `earlier` model's solution, if one is given."""
    dim = made.width
    yield checking(decomposition.check_dim, strict)
    if layer.sweeps:
        yield storing("svd", refined_stage, earlier, need=refine_need(below, dim))
        renormalized_stage, projection = centered_stage, 0
    else:
        need = decomposition.svd_need(layer, below.width, dim, solver)
        yield storing("svd", decomposition.svd_stage, need=need)
        renormalized_stage = decomposition.renormalized_stage
        projection = 3 * 4 * below.width * dim  # as stored, scaled, and in the kernel's layout
    yield checking(decomposition.check_width, strict)
    need = decomposition.renormalizing_need(layer, made, projection)
    yield storing("svd1", renormalized_stage, need=need)
    if layer.spelling:
        yield Step(_spell, spelling_need(below.words, dim))


def _spell(workspace: ModelWorkspace, stack: Stack) -> Stack:
    spelled = spelling_stage(workspace, stack)
    stack = stack.with_stages(unspelled=stack.top.unrotated, spelling=spelled)
    return stack.with_unrotated(spelled)
