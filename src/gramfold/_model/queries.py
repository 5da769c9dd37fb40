"""A vector for a word from its uses in new text.

The other side of a first word layer: its context vectors, and the table that the two rebuild.

From the words and phrases that a user asks about to vectors, neighbours and messages.
"""

import math
import numbers
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from gramfold._base.errors import UsageError, warn
from gramfold._base.recipe import whole_number
from gramfold._base.table import Table, quoted
from gramfold._base.types import Array
from gramfold._model.keys import Keys
from gramfold._model.lookup import VectorOrigin, WordLookup, row_blocks
from gramfold._model.parts import KeyedRows, ModelParts
from gramfold._model.pooling import stretches
from gramfold._model.stack import Stack, StoredLayer
from gramfold._model.uses import (
    LONGEST_TERM,
    USE_REACH,
    USE_SCALE,
    context_sums,
    neighbourhoods,
    starts_of,
    vectors_from_sums,
)
from gramfold._text.readers.options import Notes
from gramfold._text.source import Source
from gramfold._text.tokenizers import UNKNOWN

Tokens = Sequence[str]
_NAMED_WORDS = 3  # in one message
_SAME_ROW = 0.9999  # a cosine that only rounding keeps below 1

_STRETCH_TOKENS = 2**18


class NoVectorError(UsageError, KeyError):
    """A word has no vector. It is also a KeyError, since a model is indexed like a dict."""

    __str__ = Exception.__str__  # KeyError would put the message in quotes


def choose_stack(parts: ModelParts, phrases: Sequence[Tokens], layer: int | None) -> Stack:
    """The layer that takes all these phrases. Where no layer has its length, a term is a word."""
    stack = parts.stack_for(layer, len(phrases[0]) if phrases else None)
    misfits = [tokens for tokens in phrases if len(tokens) != stack.span]
    if not misfits:
        return stack
    word_stack = parts.stack_for(layer, 1)
    terms = parts.text_model(word_stack).words.terms if word_stack.has_word_rows else {}
    others = [tokens for tokens in phrases if len(tokens) != 1 and " ".join(tokens) not in terms]
    if word_stack.has_word_rows and not others:
        return word_stack
    misfit = (others if stack.has_word_rows else misfits)[0]
    if layer is not None:
        taken = f"layer {layer} takes {stack.span}"
    elif len(misfit) in parts.spans:
        taken = f"{quoted(' '.join(phrases[0]))} has {len(phrases[0])}, and they must be alike"
    else:
        taken = f"this model takes {' or '.join(map(str, parts.spans))}"
    about_terms = _about_terms(misfit, terms) if word_stack.has_word_rows else ""
    raise NoVectorError(
        f"{quoted(' '.join(misfit))} has {len(misfit):,} token(s), but {taken}{about_terms}; "
        "for text of any length, use search, or embed with pooling"
    )


def takes(parts: ModelParts, text: str, layer: int | None) -> bool:
    """Whether the text is one word, term or phrase of a length that the model has vectors for."""
    try:
        choose_stack(parts, [parts.vocabulary.tokens(text)], layer)
    except NoVectorError:
        return False
    return True


def _about_terms(tokens: Tokens, terms: Collection[str]) -> str:
    if len(tokens) < 2:
        return ""
    if terms:
        return f", and it is not one of the model's {len(terms):,} terms"
    return " (a build with `terms` gives vectors to terms of several words)"


def encode(parts: ModelParts, stack: Stack, phrases: Sequence[Tokens], strict: bool) -> Array:
    """A row for each phrase. A word without a vector is a zero slot, with a warning.

    With `strict`, it is an error if no word has a vector.
    """
    model = parts.text_model(stack)
    if stack.has_word_rows:
        phrases = [[" ".join(tokens)] for tokens in phrases]  # a term fills one slot
    places: dict[str, int] = {}
    windows = [[places.setdefault(key, len(places)) for key in keys] for keys in phrases]
    vectors, origins = model.words.look_up(list(places))
    report_origins(model.words, dict(zip(places, origins, strict=True)), strict, "zeros stand in")
    return model.encode(vectors, np.array(windows, np.int32).reshape(-1, stack.span))


def report_origins(words: WordLookup, origins: dict[str, int], strict: bool, outcome: str) -> None:
    """Warn of the words that are spelled, and of those without a vector and their `outcome`."""
    missing = [key for key, origin in origins.items() if origin == VectorOrigin.MISSING]
    spelled = [key for key, origin in origins.items() if origin == VectorOrigin.SPELLING]
    if strict and len(missing) == len(origins):
        raise NoVectorError("; ".join(_why_missing(words, key) for key in missing[:_NAMED_WORDS]))
    if missing:
        others = f", nor are {len(missing) - 1:,} other words" if len(missing) > 1 else ""
        warn(f"{_why_missing(words, missing[0])}{others}; {outcome}")
    if len(spelled) == 1:
        warn(f"{quoted(spelled[0])} is not in the vocabulary; its vector is from spelling alone")
    elif spelled:
        warn(
            f"{quoted(spelled[0])} and {len(spelled) - 1:,} other word(s) are not in the "
            "vocabulary; their vectors are from spelling alone"
        )


def _why_missing(words: WordLookup, word: str) -> str:
    spelling = ", and no part of its spelling is known" if words.can_spell else ""
    return words.vocabulary.unknown(word) + spelling


def vector_of(parts: ModelParts, stack: Stack, tokens: Tokens) -> tuple[Array, float]:
    """One phrase's vector, which the caller must not change, and its length. It is never zero."""
    words = parts.text_model(stack).words
    rank = words.vocabulary.ranks.get(tokens[0]) if len(tokens) == 1 else None
    if rank is None:
        vector = encode(parts, stack, [tokens], strict=True)[0]
    else:  # the common case, without the cost of a batch
        vector = words.table.row(rank)
    if not (length := math.sqrt(vector.dot(vector))):
        raise NoVectorError(
            f"{quoted(' '.join(tokens))} has a zero vector, as it never stands near a context "
            "word; build on more text"
        )
    return vector, length


def direction_of(parts: ModelParts, stack: Stack, tokens: Tokens) -> Array:
    vector, length = vector_of(parts, stack, tokens)
    return vector / length


def is_vector(query: Any) -> bool:
    """Whether a query holds numbers rather than text."""
    if hasattr(query, "dtype"):
        return bool(query.dtype.kind in "fiuc")
    return isinstance(query, list | tuple) and bool(query) and isinstance(query[0], numbers.Number)


def nearest_to_vector(
    parts: ModelParts, query: Any, n: int, layer: int | None, min_count: int | None
) -> Table:
    stacks = [parts.stack_for(layer, span) for span in (parts.spans if layer is None else [0])]
    direction = _checked_direction(query, sorted({stack.width for stack in stacks}))
    fitting = [stack for stack in stacks if stack.width == len(direction)]
    results = [nearest(parts, stack, direction, n, (), min_count) for stack in fitting]
    # In the space of another layer, a vector is far from every row.
    closeness = [found[0][1] if found else -1.0 for found in results]
    best = int(np.argmax(closeness))
    if len(fitting) > 1 and closeness[best] < _SAME_ROW:
        warn(
            f"several layers have {len(direction)} dimensions; the vector was taken to belong to "
            f"the one of span {fitting[best].span}, where its neighbours are nearest. Give layer= "
            "to be sure"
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


def nearest(
    parts: ModelParts,
    stack: Stack,
    direction: Array,
    n: int,
    left_out: Collection[str],
    min_count: int | None = None,
) -> Table:
    count, words = whole_number("n", n) + len(left_out), parts.text_model(stack).words
    is_rare = words.vocabulary.rarer_than(min_count)
    if stack.has_word_rows:
        pairs = words.nearest(direction, count, is_rare)
    else:
        if is_rare is not None:
            blocks = row_blocks(stack.phrase_layers[-1].ngrams)
            is_rare = np.concatenate([is_rare[ranks].any(axis=1) for _, ranks in blocks])
        found = parts.phrase_rows(stack).nearest(direction, count, is_rare)
        keys = Keys(parts.vocabulary, stack.ngrams)[[row for row, _ in found]]
        pairs = [(key, cosine) for key, (_, cosine) in zip(keys, found, strict=True)]
    return Table(("key", "cosine"), [pair for pair in pairs if pair[0] not in left_out][:n])


def _first_word_layer(parts: ModelParts, purpose: str) -> StoredLayer:
    if parts.stack.layers[0].settings.span > 1:
        raise UsageError(
            f"for {purpose}, the first layer must have span 1; use a recipe such as words"
        )
    return parts.stack.built().layers[0]


def context_vectors(parts: ModelParts) -> Array:
    if parts.stack.up_to(1).ends_in_start:
        raise UsageError(
            "the context vectors do not lie in the space of the start; build without `start`"
        )
    projection = _first_word_layer(parts, "context vectors").projection()
    contexts = projection.components.T
    if projection.rotation is not None:
        contexts = contexts @ np.linalg.inv(projection.rotation).T.astype(contexts.dtype)
    return contexts


def keyed_context_vectors(parts: ModelParts) -> KeyedRows:
    """The window's columns are named as other tools expect, and the rest by their groups."""
    vectors, around = context_vectors(parts), parts.stack.window.around
    words = [*parts.vocabulary.words[: around.contexts], *["<EDGE>"] * around.edges]
    sides = ("left:", "right:") if around.separate else ("",)
    keys = [side + word for side in sides for word in words]
    return KeyedRows(
        [*keys, *parts.stack.column_labels()[len(keys) :]], vectors.shape[1], [vectors]
    )


def reconstruct(parts: ModelParts, rows: Sequence[str], columns: Sequence[str]) -> Array:
    stored, around = _first_word_layer(parts, "a reconstruction"), parts.stack.window.around
    components = stored.stages["svd"].array("components")[:]
    if around.separate:
        raise UsageError('reconstruct needs one column for each word: sides = "joined"')
    vocabulary = parts.vocabulary_of(parts.stack.up_to(0))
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
        factors = parts.stack.table.matrix().take(words) @ components.T
    return np.asarray(factors @ components[:, contexts])


def infer(parts: ModelParts, word: str | Sequence[str], source: Source) -> Array:
    words = parts.word_lookup(None, "infer")
    rules = parts.text_model().rules(source.token_lists)
    asked = rules.tokenize(word) if isinstance(word, str) else parts.vocabulary.tokens(word)
    name = quoted(" ".join(asked))
    if not 1 <= len(asked) <= LONGEST_TERM:
        raise UsageError(f"expected one word or term, but {name} has {len(asked):,} tokens")
    weights = parts.vocabulary.weights(USE_SCALE)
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
            f"{source.name}; "
            "give longer texts, or more of them"
        )
    vector: Array = vectors_from_sums(total, parts.use_map)[0]
    return vector
