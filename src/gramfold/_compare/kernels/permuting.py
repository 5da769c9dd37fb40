"""How far a word's groups lie apart, and how far they would if their units were shuffled.

For two groups, the change is the mean cosine of two uses within the first group, plus that within
the second, minus twice that across them. Two uses from one unit are never paired. So it estimates
the squared distance between the groups' mean vectors without bias, however few the uses are.
For more groups it is the mean over all pairs of groups, weighted by the product of their uses.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from gramfold._kernels.jit import compiled
from gramfold._kernels.lanes import (
    LANES,
    add_product,
    add_scaled,
    load,
    store,
    sum_each,
    zero_lanes,
    zeros,
)
from gramfold._types import Array

# Knuth's linear congruential generator. Only the upper half of its state is random enough to use.
_MULTIPLIER, _INCREMENT = np.uint64(6364136223846793005), np.uint64(1442695040888963407)
_HALF = np.uint64(32)
_LEAST_BUNDLES = 64  # in each group: so many lose no power worth having, and allow a p of 1e-37
_IN_CACHE = 32  # permutations that visit one strip of the sums while it is in the cache
_ROUNDING = 2.0**-21  # of a squared length in float32, with room to spare


class Units(NamedTuple):
    """One word's m units, group after group. Every group has two units or more."""

    sums: Array  # m × k: the sum of the vectors of each unit's uses; k is a multiple of LANES
    uses: Array  # m
    sizes: Array  # the number of units in each group

    def by_group(self) -> list[slice]:
        stops = np.cumsum(self.sizes).tolist()
        return [slice(stop - size, stop) for stop, size in zip(stops, self.sizes, strict=True)]


def smallest_p(sizes: list[int]) -> float:
    """The share of all permutations that give the observed groups back, under any names."""
    repeats = np.unique(sizes, return_counts=True)[1].tolist()
    same = sum(math.lgamma(count + 1) for count in [*sizes, *repeats])
    return math.exp(same - math.lgamma(sum(sizes) + 1))


class _Arranged(NamedTuple):
    """Sums as the shuffle reads them: a row for each bundle, each group's leftovers, and the total.

    The largest group comes last. It is never added up, as it is what the others leave of the total.
    """

    strips: Array  # strips × rows × LANES: the sums of the uses' vectors
    scalars: Array  # rows × 3: sums over units of their uses, its square, and their squared length
    bounds: Array  # where each group's bundles start


class PermutationTest:
    """The observed `change` of one word, and the permutations of its units that reach it.

    Where every group has many units, they move in bundles of equal size, and the few that are
    left over stay where they are. Such permutations form a subgroup, so the test remains exact.
    """

    def __init__(self, units: Units, least_bundles: int = _LEAST_BUNDLES) -> None:
        sizes = units.sizes.tolist()
        bundle = max(1, min(sizes) // least_bundles)
        rows = sum(size // bundle for size in sizes) + len(sizes) + 1
        strips = zero_lanes(units.sums.shape[1] // LANES * rows, np.float32).reshape(
            -1, rows, LANES
        )
        self._units = _Arranged(strips, *_arrange(*units, bundle, strips))
        self.change, self._threshold = _observe(*self._units)

    def count(self, permutations: int, seed: int) -> int:
        """How many permutations reach the observed groups."""
        return _permute(*self._units, self._threshold, permutations, seed, False)

    def first(self, permutations: int, seed: int) -> int:
        """The number, from 1, of the first permutation that reaches them; 0 if none does."""
        return _permute(*self._units, self._threshold, permutations, seed, True)


@compiled
def _arrange(
    sums: Array, uses: Array, sizes: Array, bundle: int, strips: Array
) -> tuple[Array, Array]:
    """Fill the strips of `_Arranged`, and return its scalars and bounds."""
    scalars, bounds = np.zeros((strips.shape[1], 3)), np.empty(len(sizes), np.int64)
    sum_strips, total = sums.reshape(-1, LANES), np.zeros(sums.shape[1])
    largest, start = sizes.argmax(), 0
    for step in range(len(sizes)):
        group = (largest + 1 + step) % len(sizes)
        bounds[step], first, bundles = start, sizes[:group].sum(), sizes[group] // bundle
        for unit in range(first, first + sizes[group]):
            number = (unit - first) // bundle
            row = start + number if number < bundles else _bundles(scalars, bounds) + step
            squares = zeros()
            for strip in range(len(strips)):
                lanes = load(sum_strips, unit * len(strips) + strip)
                store(strips[strip], row, add_scaled(load(strips[strip], row), 1, lanes))
                squares = add_product(squares, lanes, lanes)
            for column in range(len(total)):
                total[column] += sums[unit, column]
            for at, value in enumerate((uses[unit], uses[unit] ** 2, _added(squares))):
                scalars[row, at] += value
                scalars[-1, at] += value
        start += bundles
    for column in range(len(total)):
        strips[column // LANES, -1, column % LANES] = total[column]
    return scalars, bounds


@compiled
def _bundles(rows: Array, bounds: Array) -> int:
    """The number of bundles, which is also the row of the first group's leftovers."""
    return len(rows) - len(bounds) - 1


@compiled
def _observe(strips: Array, scalars: Array, bounds: Array) -> tuple[float, float]:
    """The change, and the statistic from which a permutation counts as reaching it."""
    order = np.arange(bounds[-1]).astype(np.uint32).reshape(1, -1)
    sums = _sum_scalars(scalars, order, bounds)
    observed = _statistics(strips, sums, order, bounds)[0]
    all_pairs = across_groups = scalars[-1, 0] ** 2
    condition = 1.0  # how much of a group's squared length cancels when pairs are left out
    for uses, same_unit_pairs, _ in sums[0]:
        across_groups -= uses**2
        condition = max(condition, uses**2 / (uses**2 - same_unit_pairs))
    # A permutation that ties with the observed groups must count, however it was rounded.
    return observed / (across_groups / 2), observed - _ROUNDING * condition * all_pairs


@compiled
def _permute(
    strips: Array,
    scalars: Array,
    bounds: Array,
    threshold: float,
    permutations: int,
    seed: int,
    stop_at_first: bool,
) -> int:
    # Unsigned indices skip a check for negative ones.
    bundles, state, reached = np.uint64(_bundles(scalars, bounds)), np.uint64(seed), 0
    order = np.arange(_bundles(scalars, bounds)).astype(np.uint32)
    batch = np.empty((_IN_CACHE, bounds[-1]), np.uint32)
    for done in range(0, permutations, _IN_CACHE):
        orders = batch[: permutations - done]
        for each in range(len(orders)):
            for place in range(np.uint64(bounds[-1])):  # Fisher and Yates's shuffle
                state = state * _MULTIPLIER + _INCREMENT
                other = place + ((state >> _HALF) * (bundles - place) >> _HALF)
                drawn = order[other]
                order[other] = order[place]
                order[place] = orders[each, place] = drawn
        statistics = _statistics(strips, _sum_scalars(scalars, orders, bounds), orders, bounds)
        for each, statistic in enumerate(statistics):
            if statistic >= threshold:
                if stop_at_first:
                    return done + each + 1
                reached += 1
    return reached


@compiled
def _sum_scalars(scalars: Array, orders: Array, bounds: Array) -> Array:
    """orders × groups × 3. An order lists the bundles of all groups but the last."""
    sums = np.empty((len(orders), len(bounds), 3))
    for each in range(len(orders)):
        for at in range(3):
            sums[each, -1, at] = scalars[-1, at]
        for group in range(len(bounds) - 1):
            row = _bundles(scalars, bounds) + group
            uses, pairs, cosines = scalars[row, 0], scalars[row, 1], scalars[row, 2]
            for place in range(np.uint64(bounds[group]), np.uint64(bounds[group + 1])):
                drawn = orders[each, place]
                uses += scalars[drawn, 0]
                pairs += scalars[drawn, 1]
                cosines += scalars[drawn, 2]
            for at, value in enumerate((uses, pairs, cosines)):
                sums[each, group, at] = value
                sums[each, -1, at] -= value
    return sums


@compiled
def _statistics(strips: Array, scalar_sums: Array, orders: Array, bounds: Array) -> Array:
    """Σ n·n'·change over the pairs of groups, with n and n' uses, for each order.

    The squared length of a sum of uses is the sum of the cosines of all their pairs.
    """
    squares = np.zeros((len(orders) * len(bounds), LANES), np.float32)
    total_squares = zeros()
    for strip in range(len(strips)):
        _add_squares(strips[strip], orders, bounds, squares)
        total = load(strips[strip], strips.shape[1] - 1)
        total_squares = add_product(total_squares, total, total)
    statistics, all_uses = np.empty(len(orders)), scalar_sums[0, :, 0].sum()
    for each in range(len(orders)):
        within, across = 0.0, _added(total_squares)
        for group in range(len(bounds)):
            uses, same_unit_pairs = scalar_sums[each, group, 0], scalar_sums[each, group, 1]
            cosines = _added(load(squares, each * len(bounds) + group))
            mean = (cosines - scalar_sums[each, group, 2]) / (uses**2 - same_unit_pairs)
            within += uses * (all_uses - uses) * mean
            across -= cosines
        statistics[each] = within - across
    return statistics


@compiled
def _added(lanes: Any) -> Any:
    return np.float64(sum_each((lanes, lanes))[0])


@compiled
def _add_squares(strip: Array, orders: Array, bounds: Array, squares: Array) -> None:
    """Add to `squares`, a row for each order and group, the square of the group's sum."""
    one, two, three, four = np.uint64(1), np.uint64(2), np.uint64(3), np.uint64(4)
    row = 0
    for each in range(len(orders)):
        left = load(strip, len(strip) - 1)
        for group in range(len(bounds) - 1):
            place, stop = np.uint64(bounds[group]), np.uint64(bounds[group + 1])
            # Four sums, so that no addition waits for the one before.
            a, b, c, d = load(strip, _bundles(strip, bounds) + group), zeros(), zeros(), zeros()
            while place + four <= stop:
                a = add_scaled(a, 1, load(strip, orders[each, place]))
                b = add_scaled(b, 1, load(strip, orders[each, place + one]))
                c = add_scaled(c, 1, load(strip, orders[each, place + two]))
                d = add_scaled(d, 1, load(strip, orders[each, place + three]))
                place += four
            while place < stop:
                a = add_scaled(a, 1, load(strip, orders[each, place]))
                place += one
            summed = add_scaled(add_scaled(a, 1, b), 1, add_scaled(c, 1, d))
            store(squares, row, add_product(load(squares, row), summed, summed))
            left = add_scaled(left, -1, summed)
            row += 1
        store(squares, row, add_product(load(squares, row), left, left))
        row += 1
