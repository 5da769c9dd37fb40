"""The order of a build's stages, and what they will need.

segments → vocabulary → context groups → table → word layers → phrase layers → terms
"""

import functools
from collections.abc import Sequence
from dataclasses import replace

from gramfold._contexts import context_groups
from gramfold._kernels.text import TextRules
from gramfold._memory import Need, Sizes, check_memory
from gramfold._recipe import Recipe
from gramfold._stages.counts import counts_need, counts_stage
from gramfold._stages.ids import is_format_1
from gramfold._stages.layer import add_layer, layer_needs
from gramfold._stages.segment import segment_fields, segment_need, segment_stage
from gramfold._stages.stack import CountedGroup, Stack
from gramfold._stages.survey import Corpus
from gramfold._stages.table import table_bytes, table_need, table_stage
from gramfold._stages.terms import terms_need, terms_stage
from gramfold._stages.vocabulary import (
    VOCABULARY,
    vocabulary_fields,
    vocabulary_need,
    vocabulary_stage,
)
from gramfold._stages.workspace import Workspace
from gramfold._store.stage import Stage


def word_table(workspace: Workspace, corpus: Corpus, rules: TextRules, recipe: Recipe) -> Stack:
    """Text → a stack without layers."""
    fields = vocabulary_fields(segment_fields(corpus, rules), recipe)
    tokens = workspace.finished(VOCABULARY.key([], fields))
    if not (tokens and is_format_1(tokens)):  # a vocabulary of format 1 needs no segment
        tokens = vocabulary_of(workspace, [segment_stage(workspace, corpus, rules)], recipe)
    _check_fit(workspace, recipe, tokens.summary["tokens"], tokens.summary["words"])
    groups = context_groups(recipe, tokens.summary["words"])
    counted = (CountedGroup(group, counts_stage(workspace, tokens, group)) for group in groups)
    return with_table(workspace, Stack(tokens, tuple(counted)), recipe)


def vocabulary_of(workspace: Workspace, segments: Sequence[Stage], recipe: Recipe) -> Stage:
    check_fit = functools.partial(_check_fit, workspace, recipe)
    return vocabulary_stage(workspace, segments, recipe, check_fit)


def with_table(workspace: Workspace, stack: Stack, recipe: Recipe) -> Stack:
    return replace(stack, weighted=table_stage(workspace, stack)) if _has_table(recipe) else stack


def _has_table(recipe: Recipe) -> bool:
    return not recipe.layers[0].sweeps  # a refined layer reads the counts themselves


def with_layers(workspace: Workspace, stack: Stack, recipe: Recipe, strict: bool) -> Stack:
    """`strict` makes it an error if the top layer cannot have its dimension."""
    for depth, layer in enumerate(recipe.layers, 1):
        is_top = depth == len(recipe.layers)
        stack = add_layer(workspace, stack, layer, recipe.seed, strict and is_top)
    return replace(stack, terms=terms_stage(workspace, stack, recipe)) if recipe.terms else stack


def needs(recipe: Recipe, tokens: int, words: int, solver: str, inputs: str) -> list[Need]:
    """What each step of a build takes, for a corpus of this size."""
    groups = context_groups(recipe, words)
    steps = [segment_need(tokens), vocabulary_need(words)]
    steps += [counts_need(group, tokens, words) for group in groups]
    steps += [table_need(groups, tokens, words)] if _has_table(recipe) else []
    width = sum(group.most_columns for group in groups)
    sizes = word_sizes = Sizes(tokens, words, width, table_bytes(groups, tokens, words))
    for layer in recipe.layers:
        layer_steps, sizes = layer_needs(layer, sizes, solver, inputs)
        steps += layer_steps
        word_sizes = sizes if layer.span == 1 else word_sizes
    return [*steps, terms_need(recipe, word_sizes)] if recipe.terms else steps


def _check_fit(workspace: Workspace, recipe: Recipe, tokens: int, words: int) -> None:
    steps = needs(recipe, tokens, words, workspace.solver, workspace.inputs)
    check_memory(steps, workspace.resources)
