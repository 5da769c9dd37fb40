"""What a word's uses are like: their vectors, the senses that they fall into, and their contexts.

docs/evidence.md gives the method, and benchmarks/senses.py the figures behind its settings.
"""

import functools
import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Unpack

import numpy as np

from gramfold._base.errors import UsageError
from gramfold._base.recipe import whole_number
from gramfold._base.table import Table, quoted
from gramfold._base.types import Array
from gramfold._linalg.projection import normalize_rows
from gramfold._model.concordance import REACH, Passages, StoredText
from gramfold._model.keys import KeyList
from gramfold._model.layer import FittedLayer
from gramfold._model.uses import DOCUMENT_SCALE, context_sums
from gramfold._text.readers.options import Notes, Reading, ReadingOptions
from gramfold._text.tokenizers import UNKNOWN

SAMPLED_USES = 2000
_ANY_USES = 4000  # which show what all uses have in common
_DIVISORS = np.sqrt(np.r_[REACH:0:-1, 1 : REACH + 1]).astype(np.float32)  # by distance
_WHITENING_POWER = 0.25
_MOST_CLUSTERS, _LEAST_USES = 10, 20  # of each cluster
_SAME_SENSE = 0.35
_SHOWN_WORDS, _EXAMPLE_REACH = 6, 10
_COUNTED_USES = 10_000  # of each word, for shared contexts


class UseSpace:
    """A use's vector is a weighted sum of the words around it, less what all uses share."""

    def __init__(self, layer: FittedLayer, text: StoredText) -> None:
        self.layer, self.words, self._text = layer, layer.words, text
        self._weights = self.words.vocabulary.weights(DOCUMENT_SCALE)

    @functools.cached_property
    def _centre_and_whitening(self) -> tuple[Array, Array]:
        sums = self._sums(self.ranks_around(self._text.any_uses(_ANY_USES)))
        sums = sums[sums.any(axis=1)]
        centre = sums.sum(axis=0) / max(len(sums), 1)
        variances, directions = np.linalg.eigh((sums - centre).T @ (sums - centre))
        scales = np.maximum(variances, 1e-3 * variances[-1] or 1) ** -_WHITENING_POWER
        return centre, (directions * scales) @ directions.T

    def unit_rows(self, ranks: Array) -> Array:
        return normalize_rows(self.words.table.take(ranks))

    def ranks_around(self, passages: Passages) -> Array:
        """A word is no context of itself."""
        around = passages.around
        ranks = self.words.ranks_of(around.ravel().tolist()).reshape(around.shape)
        return np.where(around == " ".join(passages.tokens), UNKNOWN, ranks)

    def _sums(self, ranks: Array) -> Array:
        uses = np.arange(len(ranks))
        return normalize_rows(
            context_sums(ranks, uses, len(uses), self._weights, self.unit_rows, _DIVISORS)
        )

    def placed(self, rows: Array) -> Array:
        """Unit vectors of the words' space, in the space of the uses. A zero row stays zero."""
        centre, whitening = self._centre_and_whitening
        return normalize_rows((rows - centre) @ whitening * rows.any(axis=1, keepdims=True))

    def vectors(self, passages: Passages) -> Array:
        """Unit vectors, and zeros for a use that has no known word around it."""
        return self.placed(self._sums(self.ranks_around(passages)))

    def nearest_first(self, passages: Passages, word: Any) -> Passages:
        _, direction = self.layer.keys_and_directions([word])
        vectors = self.vectors(passages)
        cosines = np.where(vectors.any(axis=1), vectors @ self.placed(direction)[0], -np.inf)
        return passages.take(np.argsort(-cosines, kind="stable"))


def _clusters(vectors: Array) -> Array:
    from scipy.cluster.vq import kmeans2

    count = min(_MOST_CLUSTERS, len(vectors) // _LEAST_USES)
    _, labels = kmeans2(vectors, count, minit="++", seed=0)
    return np.unique(labels, return_inverse=True)[1]


def _merged(sums: Array) -> Array:
    groups = np.arange(len(sums))
    while groups.max():
        centres = normalize_rows(np.eye(groups.max() + 1)[groups].T @ sums)
        cosines = np.tril(centres @ centres.T + 2, -1) - 2
        later, earlier = np.unravel_index(cosines.argmax(), cosines.shape)
        if cosines[later, earlier] < _SAME_SENSE:
            break
        groups = np.unique(np.where(groups == later, earlier, groups), return_inverse=True)[1]
    return groups


class Senses(Table):
    """Rows of (sense, share, words, example), the commonest first. Senses count from 1."""

    def __init__(self, space: UseSpace, uses: Passages) -> None:
        self._space, self._tokens = space, uses.tokens
        vectors = space.vectors(uses)
        usable = np.flatnonzero(vectors.any(axis=1))
        uses, vectors = uses.take(usable), vectors[usable]
        if len(uses) < 2 * _LEAST_USES:
            raise UsageError(
                f"{quoted(' '.join(uses.tokens))} has {len(uses)} use(s) among other words, and "
                f"senses need {2 * _LEAST_USES}; read its uses, or build on more text"
            )
        labels = _clusters(vectors)
        sums = np.eye(labels.max() + 1)[labels].T @ vectors
        self._centres = normalize_rows(sums)
        groups = _merged(sums)
        sizes = np.bincount(
            groups[(vectors @ self._centres.T).argmax(axis=1)], minlength=groups.max() + 1
        )
        self._sense_of = 1 + np.argsort(np.argsort(-sizes, kind="stable"))[groups]
        senses = self._senses_of(uses)
        rows = []
        for sense in range(1, senses.max() + 1):
            own = senses == sense
            rows.append((sense, float(own.mean()), *self._described(uses.take(own), vectors[own])))
        super().__init__(("sense", "share", "words", "example"), rows)

    def __str__(self) -> str:
        """Each example has a line of its own, so that the table fits a terminal."""
        rows = [line for *row, example in self for line in (row, ("", "", f"“{example}”"))]
        return str(Table(self.columns[:3], rows))

    def __reduce__(self) -> tuple[Any, ...]:
        return Table, (self.columns, list(self))  # without the model

    def _described(self, uses: Passages, vectors: Array) -> tuple[KeyList, str]:
        """Of the words that recur around these uses, the nearest; and the most typical use."""
        space, centre = self._space, vectors.mean(axis=0)
        around = space.ranks_around(uses)
        ranks, counts = np.unique(around[around >= 0], return_counts=True)
        ranks = ranks[counts >= min(max(2, len(uses) // 100), counts.max())]
        nearest = ranks[np.argsort(-space.placed(space.unit_rows(ranks)) @ centre, kind="stable")]
        example = uses.parts(int(np.argmax(vectors @ centre)), _EXAMPLE_REACH)
        words = space.words.vocabulary.words[nearest[:_SHOWN_WORDS]]
        return KeyList(words), " ".join(filter(None, example))

    def _senses_of(self, uses: Passages) -> Array:
        """0 for a use that has no known word around it."""
        vectors = self._space.vectors(uses)
        nearest = (vectors @ self._centres.T).argmax(axis=1)
        return np.asarray(self._sense_of[nearest] * vectors.any(axis=1))

    def _only(self, sense: int, uses: Passages) -> Passages:
        if whole_number("sense", sense) > len(self):
            name = quoted(" ".join(self._tokens))
            raise UsageError(f"{name} has {len(self)} sense(s), so `sense` cannot be {sense}")
        return uses.take(self._senses_of(uses) == sense)

    def assign(self, texts: Any, **reading: Unpack[ReadingOptions]) -> list[int | None]:
        """Sort new texts into these senses. `texts` is given as to `Model.embed`.

        Returns
        -------
        list
            For each text, the sense of the word's first use in it. It is None where the text lacks
            the word, or has no other word that the model knows beside it.
        """
        from gramfold._model.model import source_of

        source, notes = source_of(texts, Reading.of(reading)), Notes()
        split = self._space.layer.text_model.rules(source.token_lists).tokenize
        found = [_first_use(record.text, self._tokens, split) for record in source.records(notes)]
        notes.warn()
        if not (holding := [at for at, around in enumerate(found) if around]):
            raise UsageError(
                f"{quoted(' '.join(self._tokens))} does not occur in {source.name}; give texts "
                "that use it, spelled the same way"
            )
        around = np.array([found[at] for at in holding], object)
        senses = np.zeros(len(found), int)
        senses[holding] = self._senses_of(Passages(self._tokens, np.array(holding), around))
        return [sense or None for sense in senses.tolist()]


def _first_use(
    text: str, run: Sequence[str], split: Callable[[str], list[str]]
) -> list[str | None]:
    """A row of `Passages.around`, or nothing."""
    for tokens in map(split, text.split("\r")):
        for at, token in enumerate(tokens):
            if token == run[0] and tokens[at : at + len(run)] == list(run):
                left, right = tokens[:at][-REACH:], tokens[at + len(run) :][:REACH]
                return [
                    *[None] * (REACH - len(left)),
                    *left,
                    *right,
                    *[None] * (REACH - len(right)),
                ]
    return []


def shared_contexts(text: StoredText, words: Iterable[Any], window: int, n: int) -> Table:
    """A context's weight is the lesser of its strengths with the two words."""
    uses = [text.uses(word, _COUNTED_USES) for word in words]
    names = [" ".join(each.tokens) for each in uses]
    first, second = (_strengths(text, each, min(window, REACH)) for each in uses)
    rows = [(key, min(first[key], second[key])) for key in first.keys() & second.keys() - {*names}]
    if not rows:
        raise UsageError(
            f"{quoted(names[0])} and {quoted(names[1])} share no context: no word stands within "
            f"{window} places of both more often than by chance. Read their uses"
        )
    return Table(("context", "weight"), sorted(rows, key=lambda row: (-row[1], row[0]))[:n])


def _strengths(text: StoredText, uses: Passages, window: int) -> dict[str, float]:
    """√p · ln(p / q), where a word has the share p of the window and the smaller q of the corpus.

    The logarithm alone would favour rare words, and with p itself it would favour "the".
    """
    counts = Counter(filter(None, uses.around[:, REACH - window : REACH + window].ravel()))
    total, strengths = counts.total(), {}
    for word, count in counts.items():
        if (rank := text.vocabulary.ranks.get(word)) is not None:
            share, expected = count / total, text.vocabulary.counts[rank] / text.tokens
            if share > expected > 0:
                strengths[word] = math.sqrt(share) * math.log(share / expected)
    return strengths
