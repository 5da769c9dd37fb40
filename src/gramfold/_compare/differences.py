"""What differs for a word: the neighbours that each group leans to, typical uses, its course."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gramfold._compare.concordance import Concordance, Word
from gramfold._compare.kernels.leaning import changes, contrasts, leanings, resampling_weights
from gramfold._compare.kernels.occurrences import sum_uses
from gramfold._kernels.projection import normalize_rows
from gramfold._types import Array

_CANDIDATES = 100  # neighbours of a word; each more widens the intervals of all
_SHOWN_NEIGHBORS = 8
_TYPICAL_USES = 4  # more than are shown, as some may turn out to be the same passage
_SEARCHED_USES = 500  # in each group, for the typical ones


class Estimate(NamedTuple):
    value: float
    low: float
    high: float


class Spot(NamedTuple):
    """Where a use stands."""

    block: int
    place: int


@dataclass(frozen=True)
class Differences:
    """Each by the number of the group."""

    neighbors: dict[int, list[tuple[int, Estimate]]]  # by their ranks in the vocabulary
    typical: dict[int, list[Spot]]
    trajectory: dict[int, tuple[Estimate, Estimate]]  # from the first group, and from the previous


def find_differences(
    concordance: Concordance, words: list[int], weights: Array, has_trajectory: bool
) -> dict[int, Differences]:
    """`weights` say for each word of the vocabulary how telling it is as a neighbour."""
    ranks = np.r_[0, concordance.context_words]
    describe = functools.partial(_describe, ranks, weights[ranks], has_trajectory)
    batches = concordance.map(describe, np.array(sorted(words), np.int64))
    return {word: found for batch in batches for word, found in batch.items()}


def _describe(
    ranks: Array, weights: Array, has_trajectory: bool, words: Iterator[Word]
) -> dict[int, Differences]:
    found = {}
    for word in words:
        resamples = resampling_weights(word.units, np.random.default_rng(word.seed))
        uses = [word.uses.compress(word.uses["group"] == group) for group in word.groups]
        candidates = _candidates(uses, weights)
        found[word.number] = Differences(
            _neighbors(word, uses, candidates, ranks, resamples),
            _typical(word, uses),
            _trajectory(word, resamples) if has_trajectory else {},
        )
    return found


def _estimate(value: float, margin: float) -> Estimate:
    return Estimate(float(value), float(value - margin), float(value + margin))


def _candidates(uses: list[Array], weights: Array) -> Array:
    """The contexts that weigh most around the word, with each group counting alike."""
    contexts = np.concatenate([each["contexts"].ravel() for each in uses])
    shares = np.concatenate([np.full(each["contexts"].size, 1 / len(each)) for each in uses])
    distinct, which = np.unique(contexts, return_inverse=True)
    totals = np.bincount(which, shares) * weights[distinct]
    order = np.argsort(-totals, kind="stable")
    chosen: Array = distinct[order][distinct[order] > 0][:_CANDIDATES]
    return chosen


def _neighbors(
    word: Word, uses: list[Array], candidates: Array, ranks: Array, resamples: Array
) -> dict[int, list[tuple[int, Estimate]]]:
    """A group shows only words that it has itself beside this one, to avoid anachronisms."""
    values, margins = leanings(word.units, normalize_rows(word.table[candidates]), resamples)
    found = {}
    for group, own, leans, margin in zip(word.groups, uses, values, margins, strict=True):
        eligible = np.flatnonzero((leans > 0) & np.isin(candidates, own["contexts"]))
        best = eligible[np.argsort(-leans[eligible], kind="stable")[:_SHOWN_NEIGHBORS]]
        found[group] = [
            (int(ranks[candidates[at]]), _estimate(leans[at], margin[at])) for at in best
        ]
    return found


def _typical(word: Word, uses: list[Array]) -> dict[int, list[Spot]]:
    """The uses that point furthest in their group's direction, each from another unit."""
    found = {}
    for group, own, direction in zip(word.groups, uses, contrasts(word.units), strict=True):
        own = own[:: -(-len(own) // _SEARCHED_USES)]
        contexts = np.ascontiguousarray(own["contexts"])
        vectors, has_vector = sum_uses(contexts, np.arange(len(own)), len(own), word.table)
        order = np.argsort(-(vectors @ direction.astype(np.float32)), kind="stable")
        ranked = own.take(order[has_vector[order] > 0])
        best = ranked[np.sort(np.unique(ranked["unit"], return_index=True)[1])[:_TYPICAL_USES]]
        found[group] = list(map(Spot, best["block"].tolist(), best["place"].tolist()))
    return found


def _trajectory(word: Word, resamples: Array) -> dict[int, tuple[Estimate, Estimate]]:
    later = range(1, len(word.groups))
    pairs = [(0, at) for at in later] + [(at - 1, at) for at in later]
    estimates = list(map(_estimate, *changes(word.units, pairs, resamples)))
    from_first, from_previous = estimates[: len(later)], estimates[len(later) :]
    return dict(zip(word.groups[1:], zip(from_first, from_previous, strict=True), strict=True))
