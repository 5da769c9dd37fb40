"""What a word's uses say: their vectors, their senses, their contexts, and the word's own vector.

docs/guides/evidence.md gives the method, and benchmarks/senses.py the figures behind its settings.
"""

import itertools
import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Unpack

import numpy as np

from gramfold._base.errors import UsageError
from gramfold._base.recipe import whole_number
from gramfold._base.table import Table, quoted
from gramfold._base.types import Array
from gramfold._linalg.projection import normalize_rows
from gramfold._model.concordance import REACH, Passages, StoredText, one_term
from gramfold._model.embedding import source_of
from gramfold._model.keys import KeyList, Vocabulary
from gramfold._model.layer import FittedLayer
from gramfold._model.lookup import WordLookup
from gramfold._model.pooling import stretches
from gramfold._model.uses import USE_REACH, USE_SCALE, context_sums, neighbourhoods, starts_of
from gramfold._text.readers.options import Notes, Reading, ReadingOptions
from gramfold._text.source import Source
from gramfold._text.tokenizers import LINE_END, UNKNOWN

LEAST_USES, SAMPLED_USES = 40, 2000
_HALF_WEIGHT = 2e-4  # the frequency at which a word near a use counts half
# A word counts e^(this · its cosine with the used word) times, so that mere topics count less.
_KINSHIP = 2.0
_DECAY = 0.5  # the power of its distance by which it is divided
_WHITENING_WORDS = 2**15  # the most frequent

_RUNS, _STEPS = 4, 15  # of k-means; the senses of a single run depend on its start
_MOST_CLUSTERS, _USES_FOR_A_CLUSTER = 8, LEAST_USES // 2
# Clusters are one sense from this mean cosine on. A lower one will do where it makes one sense
# dominant, since a word with one meaning is still used in many topics.
_SAME_SENSE, _SAME_DOMINANT_SENSE, _DOMINANT_SHARE = 0.48, 0.33, 0.9
_PRIOR = 0.04  # the cosine that a sense gains by being e times as common

_SHOWN_WORDS, _EXAMPLE_REACH = 6, 10
_COUNTED_USES = 10_000  # of each word, for shared contexts
_STRETCH_TOKENS = 2**18  # of new text, in which uses are sought at once


@dataclass(frozen=True)
class UseSpace:
    """A use's vector is a weighted sum of the whitened vectors of the words around it."""

    centre: Array
    whitening: Array
    weights: Array  # for each rank
    rows_of: Callable[[Array], Array]  # the vectors of some ranks

    @classmethod
    def of(cls, words: WordLookup) -> "UseSpace":
        weights = words.vocabulary.weights(_HALF_WEIGHT)
        masses = (weights * words.vocabulary.counts)[:_WHITENING_WORDS]
        masses = (masses / masses.sum()).astype(np.float32)
        rows = normalize_rows(words.table.take(np.arange(len(masses))))
        centre = masses @ rows
        rows = (rows - centre) * np.sqrt(masses[:, None])
        variances, directions = np.linalg.eigh(rows.T @ rows)
        whitening = directions / np.sqrt(np.maximum(variances, 1e-3 * variances[-1] or 1))
        return cls(centre, whitening, weights, words.table.take)

    def whitened(self, rows: Array) -> Array:
        """Word vectors, as unit vectors in the space of the uses. A zero row stays zero."""
        centred = (normalize_rows(rows) - self.centre) * rows.any(axis=1, keepdims=True)
        return normalize_rows(centred @ self.whitening)

    def vectors(self, own: Array, around: Array) -> Array:
        """For uses with these ranks around them: unit vectors, or zeros where none is known.

        `own` is the used word's vector, or zeros.
        """

        def rows_of(ranks: Array) -> Array:
            rows = self.rows_of(ranks)
            cosines = normalize_rows(rows) @ normalize_rows(own[None]).T
            return np.asarray(self.whitened(rows) * np.exp(_KINSHIP * cosines))

        uses = np.arange(len(around))
        return normalize_rows(context_sums(around, uses, len(uses), self.weights, rows_of, _DECAY))

    def nearest_ranks(self, around: Array, centre: Array) -> Array:
        """Of the words that recur around a sense's uses, those nearest to its centre."""
        ranks, counts = np.unique(around[around >= 0], return_counts=True)
        ranks = ranks[counts >= min(max(2, len(around) // 100), counts.max())]
        order = np.argsort(-self.whitened(self.rows_of(ranks)) @ centre, kind="stable")
        return np.asarray(ranks[order[:_SHOWN_WORDS]])


def _ranks_around(words: WordLookup, uses: Passages) -> Array:
    """In the order of `neighbourhoods`. A word is no context of itself."""
    left, right = np.hsplit(uses.around, 2)
    around = np.hstack([left[:, ::-1], right])
    ranks = words.ranks_of(around.ravel().tolist()).reshape(around.shape)
    return np.where(around == uses.key, UNKNOWN, ranks)


def nearest_first(layer: FittedLayer, space: UseSpace, uses: Passages, word: Any) -> Passages:
    _, direction = layer.keys_and_directions([word])
    own = layer.words.look_up([uses.key]).vectors[0]
    vectors = space.vectors(own, _ranks_around(layer.words, uses))
    cosines = np.where(vectors.any(axis=1), vectors @ space.whitened(direction)[0], -np.inf)
    return uses.take(np.argsort(-cosines, kind="stable"))


class Centres(NamedTuple):
    """Of some groups of uses: the sum of each group's vectors, and how many there are."""

    sums: Array
    sizes: Array

    def joined(self, groups: Array) -> "Centres":
        """With one row for each distinct number of `groups`, in their order."""
        members = (np.unique(groups)[:, None] == groups).astype(np.float32)
        return Centres(members @ self.sums, members @ self.sizes)

    def nearest(self, vectors: Array, prior: float = _PRIOR) -> Array:
        scores = vectors @ normalize_rows(self.sums).T + prior * np.log(self.sizes)
        return np.asarray(scores.argmax(axis=1))


def _clusters(vectors: Array) -> Centres:
    """Those of several runs of spherical k-means, all together."""
    random, uses = np.random.default_rng(0), Centres(vectors, np.ones(len(vectors)))
    count, runs = min(_MOST_CLUSTERS, len(vectors) // _USES_FOR_A_CLUSTER), []
    for _ in range(_RUNS):
        centres = Centres(random.choice(vectors, count, replace=False), np.ones(count))
        for _ in range(_STEPS):
            centres = uses.joined(centres.nearest(vectors, prior=0))
        runs.append(centres)
    return Centres(*map(np.concatenate, zip(*runs, strict=True)))


def _merged(clusters: Centres, least_cosine: float) -> Centres:
    """Average linkage, in which a cluster counts by its size."""
    directions = Centres(normalize_rows(clusters.sums) * clusters.sizes[:, None], clusters.sizes)
    groups = np.arange(len(clusters.sizes))
    while True:
        sums, sizes = directions.joined(groups)
        cosines = sums @ sums.T / np.outer(sizes, sizes)
        np.fill_diagonal(cosines, -np.inf)
        if cosines.max() < least_cosine:
            return clusters.joined(groups)
        one, other = np.unique(groups)[list(np.unravel_index(cosines.argmax(), cosines.shape))]
        groups[groups == other] = one


def sense_centres(vectors: Array) -> Centres:
    """The commonest first. Each is the nearest for some use."""
    clusters = _clusters(vectors)
    for least_cosine in (_SAME_DOMINANT_SENSE, _SAME_SENSE):
        centres = _merged(clusters, least_cosine)
        counts = np.bincount(centres.nearest(vectors))
        if counts.max() >= _DOMINANT_SHARE * len(vectors):
            break
    order = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]
    return Centres(centres.sums[order], centres.sizes[order])


class Senses(Table):
    """Rows of (sense, share, words, example), the commonest first. Senses count from 1."""

    def __init__(self, layer: FittedLayer, space: UseSpace, uses: Passages) -> None:
        self._layer, self._space, self._tokens, self._key = layer, space, uses.tokens, uses.key
        self._own = layer.words.look_up([uses.key]).vectors[0]
        around = _ranks_around(layer.words, uses)
        vectors = space.vectors(self._own, around)
        usable = np.flatnonzero(vectors.any(axis=1))
        if len(usable) < LEAST_USES:
            raise UsageError(
                f"{quoted(uses.key)} has {len(usable)} use(s) among other words, and senses need "
                f"{LEAST_USES}; read its uses, or build on more text"
            )
        self._centres = sense_centres(vectors[usable])
        senses, rows = self._centres.nearest(vectors[usable]), []
        for sense in range(senses.max() + 1):
            own = usable[senses == sense]
            centre = vectors[own].mean(axis=0)
            nearest = space.nearest_ranks(around[own], centre)
            typical = uses.parts(own[np.argmax(vectors[own] @ centre)], _EXAMPLE_REACH)
            words, example = KeyList(layer.keys.take(nearest)), " ".join(filter(None, typical))
            rows.append((sense + 1, len(own) / len(usable), words, example))
        super().__init__(("sense", "share", "words", "example"), rows)

    def __str__(self) -> str:
        """Each example has a line of its own, so that the table fits a terminal."""
        rows = [line for *row, example in self for line in (row, ("", "", f"“{example}”"))]
        return str(Table(self.columns[:3], rows))

    def __reduce__(self) -> tuple[Any, ...]:
        return Table, (self.columns, list(self))  # without the model

    def _sort(self, around: Array) -> Array:
        """The sense of each use, or 0 if no known word stands around it."""
        vectors = self._space.vectors(self._own, around)
        return np.asarray((1 + self._centres.nearest(vectors)) * vectors.any(axis=1))

    def _only(self, sense: int, uses: Passages) -> Passages:
        if whole_number("sense", sense) > len(self):
            name = quoted(self._key)
            raise UsageError(f"{name} has {len(self)} sense(s), so `sense` cannot be {sense}")
        return uses.take(self._sort(_ranks_around(self._layer.words, uses)) == sense)

    def assign(self, texts: Any, **reading: Unpack[ReadingOptions]) -> list[int | None]:
        """Sort new texts into these senses. `texts` is given as to `Model.embed`.

        Returns
        -------
        list
            For each text, the sense of the word's first use in it. It is None where the text lacks
            the word, or has no other word that the model knows beside it.
        """
        source, texts_read = source_of(texts, Reading.of(reading)), 0
        senses: dict[int, int] = {}
        for found in _uses_in(source, self._layer, self._tokens, REACH):
            numbers, firsts = np.unique(texts_read + found.texts, return_index=True)
            for number, sense in zip(numbers, self._sort(found.around[firsts]), strict=True):
                senses.setdefault(number, int(sense))  # a text may go on in the next stretch
            texts_read += found.texts_ended
        return [senses.get(number) or None for number in range(texts_read)]


class _Found(NamedTuple):
    """The uses in one stretch of new text."""

    around: Array  # from `neighbourhoods`
    texts: Array  # for each use, how many texts end before it in this stretch
    texts_ended: int


def _uses_in(
    source: Source, layer: FittedLayer, tokens: Sequence[str], reach: int
) -> Iterator[_Found]:
    rules, notes, uses = layer.text_model.rules(source.token_lists), Notes(), 0
    after = len(tokens) - 1 + reach
    for ids, distinct in stretches(source.pieces(notes), rules, reach, after, _STRETCH_TOKENS):
        numbers = dict(zip(distinct, itertools.count()))
        run = [numbers.get(token, len(numbers)) for token in tokens]
        starts = starts_of(ids[reach:-reach], run)
        ends = np.flatnonzero(ids[reach:-after] == LINE_END)
        if len(starts):
            ranks = layer.words.ranks_of(distinct.tolist())
            ranks[distinct == " ".join(tokens)] = UNKNOWN  # a word must not vouch for itself
            ids = np.where(ids < 0, ids, ranks[np.maximum(ids, 0)])
        around = neighbourhoods(ids, reach + starts, len(run), reach)
        yield _Found(around, np.searchsorted(ends, starts), len(ends))
        uses += len(starts)
    notes.warn()
    if not uses:
        raise UsageError(
            f"{quoted(' '.join(tokens))} does not occur in {source.name}; give texts that use it, "
            "spelled the same way"
        )


def shared_contexts(text: StoredText, words: Iterable[Any], window: int, n: int) -> Table:
    """A context's weight is the lesser of its strengths with the two words."""
    uses = [text.uses(word, _COUNTED_USES) for word in words]
    names = [each.key for each in uses]
    first, second = (_strengths(text.vocabulary, each, min(window, REACH)) for each in uses)
    rows = [(key, min(first[key], second[key])) for key in first.keys() & second.keys() - {*names}]
    if not rows:
        raise UsageError(
            f"{quoted(names[0])} and {quoted(names[1])} share no context: no word stands within "
            f"{window} places of both more often than by chance. Read their uses"
        )
    return Table(("context", "weight"), sorted(rows, key=lambda row: (-row[1], row[0]))[:n])


def _strengths(vocabulary: Vocabulary, uses: Passages, window: int) -> dict[str, float]:
    """√p · ln(p / q), where a word has the share p of the window and the smaller q of the corpus.

    The logarithm alone would favour rare words, and with p itself it would favour "the".
    """
    counts = Counter(filter(None, uses.around[:, REACH - window : REACH + window].ravel()))
    total, strengths = counts.total(), {}
    for word, count in counts.items():
        if (rank := vocabulary.ranks.get(word)) is not None:
            share, expected = count / total, vocabulary.counts[rank] / vocabulary.corpus_tokens
            if share > expected > 0:
                strengths[word] = math.sqrt(share) * math.log(share / expected)
    return strengths


def context_sum(layer: FittedLayer, word: str | Sequence[str], source: Source) -> Array:
    """1 × k: the weighted sum of the words around each use of a word or term in new text."""
    words, rules = layer.words, layer.text_model.rules(source.token_lists)
    asked = rules.tokenize(word) if isinstance(word, str) else words.vocabulary.tokens(word)
    key = " ".join(one_term(asked))
    weights, total = words.vocabulary.weights(USE_SCALE), np.zeros((1, words.dim))
    for around, texts, _ in _uses_in(source, layer, asked, USE_REACH):
        total += context_sums(around, np.zeros_like(texts), 1, weights, words.table.take)
    if not total.any():
        raise UsageError(
            f"no word of the vocabulary stands within {USE_REACH} places of {quoted(key)} in "
            f"{source.name}; give longer texts, or more of them"
        )
    return total
