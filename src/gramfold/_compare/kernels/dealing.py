"""The ways in which units can be dealt to the cells of their stratum."""

import functools
import itertools
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from gramfold._types import Array

LEAST_BUNDLES = 64  # in each group: so many lose no power worth having, and allow a p of 1e-37
_LEAST_IN_A_CELL = 4


class Dealing(NamedTuple):
    """How a permutation moves units. Each stratum's largest cell comes last, and takes the rest.

    Where every cell of a stratum has many units, they move in bundles of equal size, and the few
    that are left over stay where they are. Such permutations form a subgroup, so the test remains
    exact. An *order* lists the bundles that are dealt to all cells but the last of each stratum.
    """

    cells: Array  # in the sequence that the following arrays have
    groups: Array
    bundle_sizes: Array
    bundles: Array  # cells + 1: where each cell's bundles start, before any permutation
    places: Array  # cells + 1: where each cell starts in an order
    strata: Array  # strata + 1: each one's first cell
    has_pairs: Array  # for each stratum, whether all its cells have two units or more

    def observed_order(self) -> Array:
        shifts = np.repeat((self.bundles - self.places)[:-1], np.diff(self.places))
        order: Array = (np.arange(len(shifts)) + shifts).astype(np.uint32)
        return order

    def hands(self) -> list[tuple[int, ...]]:
        """For each stratum, the number of bundles in each of its cells."""
        counts = np.diff(self.bundles).tolist()
        return [tuple(counts[a:b]) for a, b in itertools.pairwise(self.strata.tolist())]

    def order_count(self) -> int:
        """The number of different orders; it is exact where they are few enough to be listed."""
        logarithm = sum(map(_log_dealings, self.hands()))
        return round(math.exp(min(logarithm, 700)))

    def all_orders(self) -> Array:
        orders, first = np.zeros((1, 0), np.uint32), 0
        for hand in self.hands():
            own = _all_dealings(hand) + np.uint32(first)
            orders = np.hstack([orders.repeat(len(own), axis=0), np.tile(own, (len(orders), 1))])
            first += sum(hand)
        return orders


def plan_dealing(
    sizes: Array, groups: Array, strata: Array, least_bundles: int = LEAST_BUNDLES
) -> Dealing:
    """From the units, the group and the stratum of each cell, as `Units` has them."""
    cells = np.lexsort((sizes, strata))
    sizes, firsts = sizes[cells], np.searchsorted(strata, np.arange(strata[-1] + 2))
    smallest = sizes[firsts[:-1]]
    least = max(-(-least_bundles // len(smallest)), _LEAST_IN_A_CELL)
    bundle_sizes = np.maximum(smallest // least, 1)[strata]
    counts = sizes // bundle_sizes
    bundles, places = np.zeros((2, len(cells) + 1), np.int64)
    bundles[1:] = counts.cumsum()
    counts[firsts[1:] - 1] = 0
    places[1:] = counts.cumsum()
    return Dealing(cells, groups[cells], bundle_sizes, bundles, places, firsts, smallest > 1)


def smallest_p(sizes: Sequence[Sequence[int]]) -> float:
    """The share of all permutations that give the observed groups back, under any names.

    `sizes` has a row for each stratum, with the number of units of each group.
    """
    alike = Counter(column for column in zip(*sizes, strict=True) if any(column))
    renamings = sum(math.lgamma(count + 1) for count in alike.values())
    share = math.exp(min(renamings - sum(map(_log_dealings, sizes)), 0))
    return 1 / round(1 / share) if share > 1e-9 else share  # so that 1 in 20 is exactly 0.05


def _log_dealings(hand: Sequence[int]) -> float:
    return math.lgamma(sum(hand) + 1) - sum(math.lgamma(count + 1) for count in hand)


@functools.lru_cache(maxsize=256)
def _all_dealings(hand: tuple[int, ...]) -> Array:
    dealt = itertools.chain.from_iterable(_dealings(range(sum(hand)), hand[:-1]))
    return np.fromiter(dealt, np.uint32).reshape(-1, sum(hand[:-1]))


def _dealings(deck: Sequence[int], hand: tuple[int, ...]) -> Iterator[tuple[int, ...]]:
    if len(hand) == 1:
        yield from itertools.combinations(deck, hand[0])
        return
    for first in itertools.combinations(deck, hand[0]):
        for others in _dealings([card for card in deck if card not in first], hand[1:]):
            yield first + others
