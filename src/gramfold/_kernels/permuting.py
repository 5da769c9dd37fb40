"""How far a word's groups lie apart, and how far they would if their units were shuffled.

For two groups, the change is the mean cosine of two uses within the first group, plus that within
the second, minus twice that across them. Two uses from one unit are never paired. So it estimates
the squared distance between the groups' mean vectors without bias, however few the uses are.
For more groups it is the mean over all pairs of groups, weighted by the product of their uses.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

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
from gramfold._kernels.types import Array

_DRAWS = 2**18  # random numbers in one batch of permutations
_MOST_IN_A_BATCH = 1024
_IN_CACHE = 32  # permutations that visit one strip of the sums while it is in the cache
_ROUNDING = 2.0**-21  # of a squared length in float32, with room to spare


@dataclass(frozen=True)
class Units:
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


class PermutationTest:
    """The observed `change` of one word, and the permutations of its units that reach it."""

    def __init__(self, units: Units) -> None:
        # The largest group comes last. It is never added up, as it is what the others leave.
        groups = sorted(units.by_group(), key=lambda group: group.stop - group.start)
        order = np.concatenate([np.arange(group.start, group.stop) for group in groups])
        self._bounds = np.cumsum([0, *(group.stop - group.start for group in groups[:-1])])
        sums, uses = units.sums[order], units.uses[order]
        shape = (sums.shape[1] // LANES, len(sums), LANES)
        self._strips = zero_lanes(shape[0] * shape[1], np.float32).reshape(shape)
        self._strips[:] = sums.reshape(len(sums), -1, LANES).swapaxes(0, 1)
        total = sums.sum(axis=0, dtype=np.float64)
        self._total, self._total_square = total.astype(np.float32).reshape(-1, LANES), total @ total
        self._scalars = np.column_stack([uses, uses**2, np.einsum("ij,ij->i", sums, sums)])
        self._uses = uses.sum()

        unmoved = self._group_sums(np.zeros((1, self._bounds[-1]), np.uint32))
        observed = self._statistics(unmoved)[0]
        group_uses, same_unit = unmoved[:2, :, 0]
        self.change = float(observed / ((self._uses**2 - group_uses @ group_uses) / 2))
        # A permutation that ties with the observed groups must count, however it was rounded.
        condition = (group_uses**2 / (group_uses**2 - same_unit)).max()
        self._threshold = observed - _ROUNDING * condition * self._uses**2

    def reaching(self, permutations: int, random: np.random.Generator) -> Iterator[Array]:
        """For each permutation, whether it reaches the observed groups; in batches."""
        moved = int(self._bounds[-1])
        batch = min(_MOST_IN_A_BATCH, max(_IN_CACHE, _DRAWS // moved))
        for done in range(0, permutations, batch):
            size = min(batch, permutations - done) * moved
            draws = random.bit_generator.random_raw((size + 1) // 2).view(np.uint32)[:size]
            yield self._statistics(self._group_sums(draws.reshape(-1, moved))) >= self._threshold

    def _group_sums(self, draws: Array) -> Array:
        out = np.empty((4, len(self._bounds), len(draws)))
        _shuffle_and_sum(self._strips, self._total, self._scalars, self._bounds, draws, out)
        return out

    def _statistics(self, group_sums: Array) -> Array:
        """Σ n_g·n_h·change(g, h) over the pairs of groups, for each permutation."""
        uses, same_unit_pairs, same_unit_cosines, all_cosines = group_sums
        within = (all_cosines - same_unit_cosines) / (uses**2 - same_unit_pairs)
        across = self._total_square - all_cosines.sum(axis=0)
        statistics: Array = (uses * (self._uses - uses) * within).sum(axis=0) - across
        return statistics


@compiled
def _shuffle_and_sum(
    strips: Array, total: Array, scalars: Array, bounds: Array, draws: Array, out: Array
) -> None:
    """Fill `out`, 4 × groups × permutations, with each group's three scalars and squared length.

    strips: strips × m × LANES, the units' sums; total: strips × LANES, the sum of those.
    scalars: m × 3. bounds: where each group starts. draws: permutations × bounds[-1], uint32.
    """
    groups, units = len(bounds), np.uint64(len(scalars))
    order = np.arange(len(scalars)).astype(np.uint32)
    orders = np.empty((_IN_CACHE, draws.shape[1]), np.uint32)
    squares = np.empty((_IN_CACHE * groups, LANES), np.float32)
    scalar_totals = scalars.sum(axis=0)
    for first in range(0, len(draws), _IN_CACHE):
        count = min(_IN_CACHE, len(draws) - first)
        for each in range(count):
            row = first + each
            left_0, left_1, left_2 = scalar_totals[0], scalar_totals[1], scalar_totals[2]
            for group in range(groups - 1):
                sum_0 = sum_1 = sum_2 = 0.0
                # Fisher and Yates's shuffle. Unsigned indices skip a check for negative ones.
                for place in range(np.uint64(bounds[group]), np.uint64(bounds[group + 1])):
                    other = place + (draws[row, place] * (units - place) >> np.uint64(32))
                    unit = order[other]
                    order[other] = order[place]
                    order[place] = orders[each, place] = unit
                    sum_0 += scalars[unit, 0]
                    sum_1 += scalars[unit, 1]
                    sum_2 += scalars[unit, 2]
                out[0, group, row], out[1, group, row], out[2, group, row] = sum_0, sum_1, sum_2
                left_0, left_1, left_2 = left_0 - sum_0, left_1 - sum_1, left_2 - sum_2
            out[0, -1, row], out[1, -1, row], out[2, -1, row] = left_0, left_1, left_2
        squares[:] = 0
        for strip in range(len(strips)):
            _add_squares(strips[strip], total[strip : strip + 1], orders[:count], bounds, squares)
        for each in range(count):
            for group in range(groups):
                lanes = load(squares, each * groups + group)
                out[3, group, first + each] = sum_each((lanes, lanes))[0]


@compiled
def _add_squares(strip: Array, total: Array, orders: Array, bounds: Array, squares: Array) -> None:
    """Add to `squares`, a row for each order and group, the square of the group's sum."""
    one, two, three, four = np.uint64(1), np.uint64(2), np.uint64(3), np.uint64(4)
    row = 0
    for each in range(len(orders)):
        left = load(total, 0)
        for group in range(len(bounds) - 1):
            place, stop = np.uint64(bounds[group]), np.uint64(bounds[group + 1])
            a = b = c = d = zeros()  # four sums, so that no addition waits for the one before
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
