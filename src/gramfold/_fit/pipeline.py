"""The order of a model's stages. Building, updating and predicting all read it from here.

segments → vocabulary → context groups → table → word layers → start → phrase layers → terms

A word layer up to its rotation: SVD or refinement → renormalise → spelling.
"""

import functools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from gramfold._base.recipe import Layer, Recipe
from gramfold._engine.memory import Footprint, check_memory
from gramfold._engine.stage import Stage
from gramfold._fit import svd_layers
from gramfold._fit.counts import (
    counts_footprint,
    counts_stage,
    table_bytes,
    table_footprint,
    table_stage,
)
from gramfold._fit.phrases import phrase_steps
from gramfold._fit.refine.stage import centered_stage, refine_footprint, refined_stage
from gramfold._fit.spelling import spelling_footprint, spelling_stage
from gramfold._fit.start import Blending, Start, blending_step, coverage_step, start_footprint
from gramfold._fit.steps import ModelWorkspace, Sizes, Step, checking, storing
from gramfold._fit.terms import terms_footprint, terms_stage
from gramfold._fit.update.alignment import alignment_stage, check_axes
from gramfold._fit.update.counts import added_counts_stage
from gramfold._model.contexts import ContextGroup, context_groups
from gramfold._model.stack import CountedGroup, Stack
from gramfold._text.segments import (
    segment_footprint,
    segment_stage,
    vocabulary_footprint,
    vocabulary_stage,
)
from gramfold._text.survey import Corpus
from gramfold._text.tokenizers import TextRules


def word_steps(
    layer: Layer, below: Sizes, made: Sizes, solver: str, strict: bool, earlier: Stack | None
) -> Iterator[Step]:
    """A refined layer starts from the `earlier` model's solution, if one is given."""
    dim = made.width
    yield checking(svd_layers.check_dim, strict)
    if layer.sweeps:
        yield storing("svd", refined_stage, earlier, footprint=refine_footprint(below, dim))
        renormalized_stage, projection = centered_stage, 0
    else:
        footprint = svd_layers.svd_footprint(layer, below.width, dim, solver)
        yield storing("svd", svd_layers.svd_stage, footprint=footprint)
        renormalized_stage = svd_layers.renormalized_stage
        projection = 3 * 4 * below.width * dim  # as stored, scaled, and in the kernel's layout
    yield checking(svd_layers.check_width, strict)
    footprint = svd_layers.renormalizing_footprint(layer, made, projection)
    yield storing("svd1", renormalized_stage, footprint=footprint)
    if layer.spelling:
        yield Step(_spell, spelling_footprint(below.words, dim))


def _spell(workspace: ModelWorkspace, stack: Stack) -> Stack:
    spelled = spelling_stage(workspace, stack)
    stack = stack.with_stages(unspelled=stack.top.unrotated, spelling=spelled)
    return stack.with_unrotated(spelled)


@dataclass(frozen=True)
class Pipeline:
    """The steps that follow a vocabulary of this size."""

    recipe: Recipe
    tokens: int
    words: int
    solver: str
    inputs: str
    strict: bool = False  # makes it an error if the top layer cannot have its dimension
    earlier: Stack | None = None  # in an update, the model whose text and axes are kept
    start: Start | None = None

    def steps(self) -> list[Step]:
        checks = [coverage_step(self.start)] if self.start else []
        return [*checks, *self.table_steps(), *self.layer_steps()]

    def table_steps(self) -> Iterator[Step]:
        groups = context_groups(self.recipe, self.words)
        for group in groups:
            footprint = counts_footprint(group, self.tokens, self.words)
            yield Step(functools.partial(self._count, group), footprint)
        if not self.recipe.layers[0].sweeps:  # a refined layer reads the counts themselves
            yield Step(_weigh, table_footprint(groups, self.tokens, self.words))

    def layer_steps(self) -> Iterator[Step]:
        groups = context_groups(self.recipe, self.words)
        width = sum(group.most_columns for group in groups)
        table = table_bytes(groups, self.tokens, self.words)
        below = word_sizes = Sizes(self.tokens, self.words, width, table, rows=self.words)
        word_layers = sum(layer.span == 1 for layer in self.recipe.layers)
        for depth, layer in enumerate(self.recipe.layers, 1):
            earlier = self.earlier and self.earlier.up_to(depth)
            blending = self._blending(layer) if depth == word_layers else None
            if earlier and blending:
                earlier = earlier.without_start()
            if earlier:  # its axes bring their number with them, and their rotation
                layer = replace(layer, dim=earlier.width, rotation="none")
            strict = self.strict and depth == len(self.recipe.layers)
            made = below.after(layer, self.inputs)
            yield Step(functools.partial(_begin, layer))
            if layer.span == 1:
                yield from word_steps(layer, below, made, self.solver, strict, earlier)
            else:
                seed = self.recipe.seed
                yield from phrase_steps(layer, below, made, self.solver, self.inputs, strict, seed)
            if blending:
                yield blending_step(blending, made)
                dim = blending.start.dim
                made = replace(made, width=dim, word_vector_bytes=4 * self.words * dim)
            else:
                yield from self._rotation_steps(layer, made, earlier)
            below, word_sizes = made, made if layer.span == 1 else word_sizes
        if self.recipe.terms:
            yield Step(self._add_terms, terms_footprint(self.recipe, word_sizes))

    def footprints(self) -> list[Footprint]:
        """What each step takes, from the text on."""
        first = [segment_footprint(self.tokens), vocabulary_footprint(self.words)]
        if self.start:
            first.insert(0, start_footprint(self.start))
        return [*first, *(step.footprint for step in self.steps() if step.footprint)]

    def _blending(self, layer: Layer) -> Blending | None:
        if self.start is None:
            return None
        most_words = None if self.recipe.max_vocab == "all" else self.recipe.max_vocab
        # The start fixes the axes, so an update has only a rotation to keep.
        turned = self.earlier.blended if self.earlier and layer.rotation != "none" else None
        return Blending(self.start, most_words, layer.rotation, self.recipe.seed, turned)

    def _rotation_steps(self, layer: Layer, made: Sizes, earlier: Stack | None) -> Iterator[Step]:
        if earlier:
            yield checking(check_axes, earlier)
            yield storing("rotation", alignment_stage, earlier, footprint=None)
        elif layer.rotation != "none":
            footprint = svd_layers.rotation_footprint(layer, made)
            yield storing(
                "rotation", svd_layers.rotation_stage, self.recipe.seed, footprint=footprint
            )
        else:
            yield storing("vectors", lambda _, stack: stack.top.unrotated, footprint=None)
            return
        footprint = svd_layers.vectors_footprint(layer, made)
        yield storing("vectors", svd_layers.vectors_stage, footprint=footprint)

    def _count(self, group: ContextGroup, workspace: ModelWorkspace, stack: Stack) -> Stack:
        if earlier := self.earlier:
            stored = earlier.groups[len(stack.groups)]
            counts = added_counts_stage(
                workspace, stack.vocabulary, group, earlier.vocabulary, stored
            )
        else:
            counts = counts_stage(workspace, stack.vocabulary, group)
        return replace(stack, groups=(*stack.groups, CountedGroup(group, counts)))

    def _add_terms(self, workspace: ModelWorkspace, stack: Stack) -> Stack:
        return replace(stack, terms=terms_stage(workspace, stack, self.recipe))


def _weigh(workspace: ModelWorkspace, stack: Stack) -> Stack:
    return replace(stack, weighted=table_stage(workspace, stack))


def _begin(layer: Layer, _: ModelWorkspace, stack: Stack) -> Stack:
    return stack.with_layer(layer)


def pipeline_for(
    workspace: ModelWorkspace,
    recipe: Recipe,
    vocabulary: Stage,
    strict: bool = False,
    earlier: Stack | None = None,
) -> Pipeline:
    tokens, words = (vocabulary.summary[key] for key in ("tokens", "words"))
    return Pipeline(recipe, tokens, words, workspace.solver, workspace.inputs, strict, earlier)


def run_steps(workspace: ModelWorkspace, stack: Stack, steps: Iterable[Step]) -> Stack:
    for step in steps:
        stack = step.run(workspace, stack)
    return stack


def fit_model(
    workspace: ModelWorkspace,
    recipe: Recipe,
    vocabulary: Stage,
    strict: bool = False,
    earlier: Stack | None = None,
    start: Start | None = None,
) -> Stack:
    """An update has the start of the `earlier` model."""
    pipeline = pipeline_for(workspace, recipe, vocabulary, strict, earlier)
    pipeline = replace(pipeline, start=Start.of(earlier) if earlier else start)
    check_memory(pipeline.footprints(), workspace.resources)
    return run_steps(workspace, Stack(vocabulary), pipeline.steps())


def corpus_vocabulary(
    workspace: ModelWorkspace, corpus: Corpus, rules: TextRules, recipe: Recipe
) -> Stage:
    return vocabulary_of(workspace, [segment_stage(workspace, corpus, rules)], recipe)


def vocabulary_of(workspace: ModelWorkspace, segments: Sequence[Stage], recipe: Recipe) -> Stage:
    def check_fit(tokens: int, words: int) -> None:
        pipeline = Pipeline(recipe, tokens, words, workspace.solver, workspace.inputs)
        check_memory(pipeline.footprints(), workspace.resources)

    return vocabulary_stage(workspace, segments, recipe, check_fit)
