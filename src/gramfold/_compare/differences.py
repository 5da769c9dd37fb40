"""What differs for a word: the neighbours that each group leans to, typical uses, its course.

These functions run on the workers, and return plain lists.
"""

import itertools
from typing import Any

import numpy as np

from gramfold._compare.concordance import Word
from gramfold._compare.kernels.intervals import GroupMeans, change_intervals, leanings
from gramfold._compare.kernels.occurrences import sum_uses
from gramfold._compare.kernels.units import pair_changes
from gramfold._compare.tables import plain
from gramfold._kernels.projection import normalize_rows
from gramfold._types import Array

_CANDIDATES = 100  # neighbours of a word; each more widens the intervals of all
_SHOWN_NEIGHBORS = 8
_TYPICAL_USES = 3
_SEARCHED_USES = 150  # in each group, for the typical ones


def find_differences(weights: Array, word: Word, start: int | None) -> dict[str, list[Any]]:
    """An item for each of the word's groups, under "neighbors", "typical" and "trajectory".

    `weights` say how telling each context is as a neighbour. The trajectory runs from the group
    `start`, and is empty without one.
    """
    means, groups = GroupMeans(word.units), word.use_groups()
    order = np.argsort(groups, kind="stable")
    bounds = np.searchsorted(groups[order], np.arange(len(word.groups) + 1))
    members = [order[low:high] for low, high in itertools.pairwise(bounds)]
    contexts = [word.uses["contexts"][own] for own in members]
    directions = means.of(means.own - means.others).astype(np.float32)
    return {
        "neighbors": _neighbors(word, means, contexts, weights),
        "typical": [
            _typical(word, *each) for each in zip(members, contexts, directions, strict=True)
        ],
        "trajectory": [] if start is None else _trajectory(word, means, word.groups.index(start)),
    }


def _neighbors(word: Word, means: GroupMeans, contexts: list[Array], weights: Array) -> list[Any]:
    """For each group, rows of a context, its lean, and the lean's interval.

    A group shows only words that it has itself beside this one, to avoid anachronisms.
    """
    counts = [np.bincount(own.ravel(), minlength=len(weights)) for own in contexts]
    present = np.flatnonzero(sum(counts) > 0)
    present = present[present > 0]
    # The candidates weigh most around the word, with each group counting alike.
    shares = sum(count[present] / len(own) for count, own in zip(counts, contexts, strict=True))
    candidates = present[_highest(shares * weights[present], _CANDIDATES)]
    leans = np.stack(leanings(means, normalize_rows(word.table[candidates])), axis=-1)
    found = []
    for count, own in zip(counts, leans, strict=True):
        eligible = np.flatnonzero((own[:, 0] > 0) & (count[candidates] > 0))
        best = eligible[_highest(own[eligible, 0], _SHOWN_NEIGHBORS)]
        found.append(list(zip(candidates[best].tolist(), own[best].tolist(), strict=True)))
    return found


def _highest(values: Array, count: int) -> Array:
    """The places of the highest values, in order. Of equal ones, the first come first."""
    least = np.partition(values, -count)[-count] if len(values) > count else -np.inf
    places = np.flatnonzero(values >= least)
    highest: Array = places[np.argsort(-values[places], kind="stable")[:count]]
    return highest


def _typical(word: Word, uses: Array, contexts: Array, direction: Array) -> list[tuple[int, int]]:
    """The block and place of the uses that point furthest in their group's direction.

    Each is from another unit, and has other words around it.
    """
    step = -(-len(uses) // _SEARCHED_USES)
    uses, contexts = uses[::step], np.ascontiguousarray(contexts[::step])
    vectors, has_vector = sum_uses(contexts, np.arange(len(uses)), len(uses), word.table)
    order = np.argsort(-(vectors @ direction), kind="stable")
    best: list[int] = []
    seen: set[int | bytes] = set()
    for at in order[has_vector[order] > 0].tolist():
        if seen.isdisjoint(marks := (int(word.owners[uses[at]]), contexts[at].tobytes())):
            seen.update(marks)
            best.append(uses[at])
            if len(best) == _TYPICAL_USES:
                break
    return word.uses[["block", "place"]][best].tolist()  # type: ignore[no-any-return]


def _trajectory(word: Word, means: GroupMeans, start: int) -> list[list[float | None]]:
    """For each group, its change from the start and from the previous group, with intervals."""
    later = np.tile(groups := np.arange(len(word.groups)), 2)
    earlier = np.r_[np.full(len(groups), start), 0, groups[:-1]]
    pairs = pair_changes(word.units)
    found = np.stack(change_intervals(means, pairs.change[earlier, later], earlier, later), axis=-1)
    found[pairs.weight[earlier, later] == 0] = np.nan
    found[earlier == later] = 0
    return list(map(plain, np.hstack(np.split(found, 2))))


def changes_from(word: Word, starts: list[int]) -> list[list[tuple[int, float]]]:
    """For each of these groups, the word's change from it to each other group that has one."""
    if len(word.groups) < 2:
        return [[] for _ in starts]
    pairs, found = pair_changes(word.units), {}
    for at, start in enumerate(word.groups):
        if start in starts:
            known = pairs.weight[at].nonzero()[0].tolist()
            found[start] = [(word.groups[each], float(pairs.change[at, each])) for each in known]
    return [found.get(start, []) for start in starts]
