"""What each dimension means: the frequent words or phrases at its ends."""

from dataclasses import dataclass

import numpy as np

from gramfold._engine.arrays import StoredArray
from gramfold._model import queries
from gramfold._model.model import Model, parts_of
from gramfold._reports.kernels import LEAST_WORDS
from gramfold._stack.stack import Stack
from gramfold._text.ids import token_ids
from gramfold._tokens.marks import LINE_END
from gramfold._types import Array

_SHOWN_KEYS = 8  # at each end
# Rare words and phrases crowd the ends of a dimension and explain little, so only frequent ones
# compete. A small corpus has few of those, and makes up their number with any that are repeated.
_MOST_CANDIDATES = 10_000
_FREQUENT = 5
_ENOUGH_CANDIDATES = 500
# Phrases are counted in evenly spread stretches of a long corpus, which bounds time and memory.
_STRETCHES = 16
_STRETCH_PLACES = 2**18
_HASH_FACTOR = np.uint64(0x9E3779B97F4A7C15)  # odd, and with well-mixed bits


@dataclass(frozen=True)
class ShownRows:
    """The keys that compete for the ends of the dimensions."""

    keys: list[str]
    vectors: Array
    description: str


def candidates(model: Model, has_corpus: bool) -> ShownRows:
    stack, words = parts_of(model).stack, parts_of(model).vocabulary.words
    if stack.ngrams is None:
        count = _how_many(model.word_counts)
        description = _described(model.word_counts[:count], "words")
        return ShownRows(words[:count].tolist(), stack.output.matrix()[:count], description)
    none: Array = np.empty(0, np.int64)
    ngrams, counts = _frequent_ngrams(stack) if has_corpus else (none, none)
    if len(ngrams):
        description = _described(counts, "phrases")
    else:
        ngrams = _ngrams_of_frequent_words(stack.ngrams)
        description = f"the {len(ngrams):,} stored phrases whose words are the most frequent"
    phrases = words[ngrams].tolist()
    vectors = queries.encode(parts_of(model), stack, phrases, strict=False)
    return ShownRows([" ".join(phrase) for phrase in phrases], vectors, description)


def ends(found: ShownRows) -> list[dict[str, list[str]]]:
    """The keys at both ends of each dimension."""

    def leading(values: Array) -> list[str]:
        return [found.keys[row] for row in np.argsort(-values, kind="stable")[:_SHOWN_KEYS]]

    return [{"highest": leading(column), "lowest": leading(-column)} for column in found.vectors.T]


def _how_many(counts: Array) -> int:
    """How many keys compete, given their counts in falling order."""
    frequent, repeated = int((counts >= _FREQUENT).sum()), int((counts > 1).sum())
    count = max(frequent, min(repeated, _ENOUGH_CANDIDATES))
    return min(count if count >= LEAST_WORDS else len(counts), _MOST_CANDIDATES)


def _described(counts: Array, kind: str) -> str:
    least = int(counts[-1])
    uses = f", each used at least {least:,} times" if least > 1 else ""
    return f"the {len(counts):,} most frequent {kind}{uses}"


def _frequent_ngrams(stack: Stack) -> tuple[Array, Array]:
    """The competing n-grams of the corpus as word ids (n × span), and their counts."""
    corpus = token_ids(stack.vocabulary)
    if len(corpus) <= _STRETCHES * _STRETCH_PLACES:
        ids = corpus[:]
    else:
        starts = np.arange(_STRETCHES) * len(corpus) // _STRETCHES
        ids = np.concatenate([np.r_[corpus[at : at + _STRETCH_PLACES], LINE_END] for at in starts])
    windows = np.lib.stride_tricks.sliding_window_view(ids, stack.span)
    whole = np.flatnonzero(windows.min(axis=1) >= 0)  # no line end and no unknown word
    hashes = np.zeros(len(whole), np.uint64)
    for place in range(stack.span):
        hashes = hashes * _HASH_FACTOR + windows[whole, place].astype(np.uint64)
    _, first, counts = np.unique(hashes, return_index=True, return_counts=True)
    order = np.lexsort((first, -counts))
    order = order[: _how_many(counts[order])]
    return windows[whole[first[order]]], counts[order]


def _ngrams_of_frequent_words(sample: StoredArray) -> Array:
    """The best guess without a corpus: the tenth of the sample whose rarest word is commonest."""
    ngrams = sample[: min(len(sample), 10 * _MOST_CANDIDATES)]
    count = max(len(ngrams) // 10, _ENOUGH_CANDIDATES)
    return ngrams[np.argsort(ngrams.max(axis=1), kind="stable")[:count]]
