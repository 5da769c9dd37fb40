"""The stages of a model with one more segment: those of a build, each from what is stored."""

from dataclasses import replace

from gramfold._contexts import context_groups
from gramfold._errors import UsageError
from gramfold._recipe import Recipe
from gramfold._stages import pipeline
from gramfold._stages.added_counts import added_counts_stage
from gramfold._stages.alignment import alignment_stage
from gramfold._stages.decomposition import vectors_stage
from gramfold._stages.ids import segments_of
from gramfold._stages.layer import fit_layer
from gramfold._stages.stack import CountedGroup, Stack
from gramfold._stages.terms import terms_stage
from gramfold._stages.workspace import Workspace
from gramfold._store.stage import Stage


def with_segment(workspace: Workspace, earlier: Stack, segment: Stage, recipe: Recipe) -> Stack:
    tokens = pipeline.vocabulary_of(workspace, [*segments_of(earlier.tokens), segment], recipe)
    groups = context_groups(recipe, tokens.summary["words"])
    counted = (
        CountedGroup(group, added_counts_stage(workspace, tokens, group, earlier.tokens, stored))
        for group, stored in zip(groups, earlier.groups, strict=True)
    )
    stack = pipeline.with_table(workspace, Stack(tokens, tuple(counted)), recipe)
    for depth in range(1, len(recipe.layers) + 1):
        stack = _with_aligned_layer(workspace, stack, earlier.up_to(depth), recipe.seed)
    return replace(stack, terms=terms_stage(workspace, stack, recipe)) if recipe.terms else stack


def _with_aligned_layer(workspace: Workspace, below: Stack, earlier: Stack, seed: int) -> Stack:
    # The earlier axes bring their number with them, and their rotation.
    layer = replace(earlier.top.settings, dim=earlier.width, rotation="none")
    stack = fit_layer(workspace, below, layer, seed, strict=False, earlier=earlier)
    if stack.width < earlier.width:
        raise UsageError(
            f"with the new text, the span-{layer.span} layer has only {stack.width} dimensions "
            f"and cannot keep its {earlier.width} axes; build a new model from all the text"
        )
    stack = stack.with_stages(rotation=alignment_stage(workspace, stack, earlier))
    return stack.with_stages(vectors=vectors_stage(workspace, stack))
