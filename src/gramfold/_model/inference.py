"""A vector for a word from its uses in new text."""

from collections.abc import Sequence

import numpy as np

from gramfold._corpus.reading import Notes
from gramfold._corpus.source import Source
from gramfold._errors import UsageError
from gramfold._model.parts import ModelParts
from gramfold._model.windows import stretches
from gramfold._table import quoted
from gramfold._tokens.marks import UNKNOWN
from gramfold._types import Array
from gramfold._uses.kernels import (
    LONGEST_TERM,
    USE_REACH,
    USE_SCALE,
    context_sums,
    neighbourhoods,
    starts_of,
    vectors_from_sums,
)

_STRETCH_TOKENS = 2**18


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
