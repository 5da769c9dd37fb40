"""Queries that need more than a look-up: of a user's vector, of context vectors, and of uses."""

import numbers
from collections.abc import Sequence
from typing import Any

import numpy as np

from gramfold._base.errors import UsageError, warn
from gramfold._base.table import quoted
from gramfold._base.types import Array
from gramfold._model.contents import Contents
from gramfold._model.keys import Vocabulary
from gramfold._model.layer import FittedLayer, KeyedRows, Neighbors
from gramfold._model.pooling import stretches
from gramfold._model.stack import Stack
from gramfold._model.uses import (
    LONGEST_TERM,
    USE_REACH,
    USE_SCALE,
    context_sums,
    neighbourhoods,
    starts_of,
)
from gramfold._text.readers.options import Notes
from gramfold._text.source import Source
from gramfold._text.tokenizers import UNKNOWN, TextRules

_SAME_ROW = 0.9999  # a cosine that only rounding keeps below 1
_STRETCH_TOKENS = 2**18


def is_vector(query: Any) -> bool:
    """Whether a query holds numbers rather than text."""
    if hasattr(query, "dtype"):
        return bool(query.dtype.kind in "fiuc")
    return isinstance(query, list | tuple) and bool(query) and isinstance(query[0], numbers.Number)


def nearest_to_vector(
    layers: Sequence[FittedLayer], query: Any, n: int, min_count: int | None
) -> Neighbors:
    """In that of the layers which has the vector's size."""
    direction = _checked_direction(query, sorted({layer.dim for layer in layers}))
    fitting = [layer for layer in layers if layer.dim == len(direction)]
    results = [layer.nearest(direction, n, (), min_count) for layer in fitting]
    # In the space of another layer, a vector is far from every row.
    closeness = [found[0][1] if found else -1.0 for found in results]
    best = int(np.argmax(closeness))
    if len(fitting) > 1 and closeness[best] < _SAME_ROW:
        warn(
            f"several layers have {len(direction)} dimensions; the vector was taken to belong to "
            f"the one of span {fitting[best].span}, where its neighbours are nearest. Give "
            "`layer` to be sure"
        )
    return results[best]


def _checked_direction(query: Any, sizes: list[int]) -> Array:
    """A user's vector at unit length. One row of a matrix, as `transform` gives it, will do."""
    try:
        vector = np.asarray(query).astype(np.float64, casting="same_kind")
    except (TypeError, ValueError):
        raise UsageError("a vector must hold real numbers and nothing else") from None
    if vector.size not in sizes or vector.shape not in ((vector.size,), (1, vector.size)):
        raise UsageError(
            f"the query has shape {vector.shape}; give one vector of "
            f"{' or '.join(map(str, sizes))} numbers"
        )
    if not np.isfinite(vector).all():
        raise UsageError("the vector holds NaN or infinity; give finite numbers")
    if not vector.any():
        raise UsageError("the vector is all zeros, so it has no direction; give another")
    vector = vector.ravel() / np.abs(vector).max()  # so that its squares cannot overflow
    direction: Array = vector / np.linalg.norm(vector)
    return direction


def _first_word_layer(contents: Contents, needed: str) -> Stack:
    stack = contents.stages_for(needed).up_to(1)
    if stack.span > 1:
        raise UsageError(
            f"for {needed}, the first layer must have span 1; use a recipe such as words"
        )
    return stack


def context_vectors(contents: Contents) -> Array:
    stack = _first_word_layer(contents, "context vectors")
    if stack.blended:
        raise UsageError(
            "the context vectors do not lie in the space of the start; build without `start`"
        )
    projection = stack.top.projection()
    contexts = projection.components.T
    if projection.rotation is not None:
        contexts = contexts @ np.linalg.inv(projection.rotation).T.astype(contexts.dtype)
    return contexts


def keyed_context_vectors(contents: Contents) -> KeyedRows:
    vectors, stack = context_vectors(contents), contents.stages_for("context vectors")
    words = contents.words.keys[:].tolist()
    keys = [label for each in stack.groups for label in each.group.labels(words, each.counts)]
    return KeyedRows(keys, vectors.shape[1], lambda: [vectors])


def reconstruct(contents: Contents, rows: Sequence[str], columns: Sequence[str]) -> Array:
    stack, recipe = _first_word_layer(contents, "reconstruction"), contents.recipe
    stored, around = stack.top, stack.window.around
    components = stored.stages["svd"].array("components")[:]
    if around.separate:
        raise UsageError('reconstruct needs one column for each word: sides = "joined"')
    vocabulary = Vocabulary(contents.words, TextRules(recipe.tokenizer, recipe.keep_case))
    words, contexts = (
        np.array([vocabulary.id_of(word) for word in group], np.int64) for group in (rows, columns)
    )
    if (rare := contexts >= around.contexts).any():
        raise UsageError(
            f"{quoted(columns[int(rare.argmax())])} is not one of the {around.contexts} "
            'context words; build with contexts = "all"'
        )
    if stored.settings.sweeps:  # refined rows are fitted, and are no projection of the table
        factors = stored.stages["svd"].array("matrix").take(words)
    else:
        factors = stack.table.matrix().take(words) @ components.T
    return np.asarray(factors @ components[:, contexts])


def context_sum(layer: FittedLayer, word: str | Sequence[str], source: Source) -> Array:
    """1 × k: the weighted sum of the words around each use of a word or term in new text."""
    words, rules = layer.words, layer.text_model.rules(source.token_lists)
    asked = rules.tokenize(word) if isinstance(word, str) else words.vocabulary.tokens(word)
    name = quoted(" ".join(asked))
    if not 1 <= len(asked) <= LONGEST_TERM:
        raise UsageError(f"expected one word or term, but {name} has {len(asked):,} tokens")
    weights = words.vocabulary.weights(USE_SCALE)
    notes, total, uses = Notes(), np.zeros((1, words.dim)), 0
    after = len(asked) - 1 + USE_REACH
    for ids, distinct in stretches(source.pieces(notes), rules, USE_REACH, after, _STRETCH_TOKENS):
        numbers = {each: number for number, each in enumerate(distinct)}
        run = [numbers.get(token, len(numbers)) for token in asked]
        starts = USE_REACH + starts_of(ids[USE_REACH:-USE_REACH], run)
        if not len(starts):
            continue
        ranks = words.ranks_of(distinct.tolist())
        if len(asked) == 1:
            ranks[run] = UNKNOWN  # a known word must not vouch for itself
        around = neighbourhoods(np.where(ids < 0, ids, ranks[np.maximum(ids, 0)]), starts, len(run))
        total += context_sums(around, np.zeros_like(starts), 1, weights, words.table.take)
        uses += len(starts)
    notes.warn()
    if not uses:
        raise UsageError(
            f"{name} does not occur in {source.name}; give texts that use it, spelled the same way"
        )
    if not total.any():
        raise UsageError(
            f"no word of the vocabulary stands within {USE_REACH} places of {name} in "
            f"{source.name}; give longer texts, or more of them"
        )
    return total
