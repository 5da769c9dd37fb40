"""How far a word's groups would lie apart if their units were shuffled within their strata.

The statistic is the change of the centred uses, divided by its standard error. Without that
division, a few large units against many small ones give false alarms (Chung and Romano 2013).
The variance is a sum over pairs of units of their squared products (Chen and Qin 2010). Each of
those is taken to be the product of two numbers, the units' *noise*, so that a permutation takes
time in proportion to the units, and not to their pairs.
"""

import functools
import itertools
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from gramfold._base.types import Array
from gramfold._linalg.jit import bare, inner
from gramfold._linalg.lanes import LANES, add_product, add_scaled, load, store, zero_lanes, zeros
from gramfold._tools.compare.kernels import Units, added, product

LEAST_BUNDLES = 64  # in each group: so many lose no power worth having, and allow a p of 1e-37
_LEAST_IN_A_CELL = 4

# Knuth's linear congruential generator. Only the upper half of its state is random enough to use.
_MULTIPLIER, _INCREMENT = np.uint64(6364136223846793005), np.uint64(1442695040888963407)
_HALF = np.uint64(32)
_IN_CACHE = 32  # permutations that visit one strip of the sums while it is in the cache
_ALIKE = 12  # units of about one size, whose pairs show how large their products tend to be
_TIE = 1e-4  # a permutation that ties with the observed groups must count, however it was rounded
_LEAST_ERROR = 1e-7  # of a mean cosine; if all uses are equal, rounding must not pass for a change
# The columns of the scalars: sums over units of their uses, squared length and noise.
_USES, _SQUARED_USES, _SQUARES, _NOISE, _SQUARED_NOISE = range(_SCALARS := 5)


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


class _Room(NamedTuple):
    """One word's rows, and working space for a batch of orders.

    There is a row for each bundle, and then one for each cell, with the units that stay in it.
    The last cell of a stratum is what the others leave, so its scalars are the stratum's total.
    """

    strips: Array  # strips × rows × LANES: the centred sums of the uses' vectors
    scalars: Array
    deck: Array  # the bundles, as they are shuffled
    orders: Array
    statistics: Array
    squares: Array  # for each order, a row for each cell and group; its sum is a squared length
    group_sums: Array  # groups × LANES
    cell_scalars: Array
    group_scalars: Array  # sums over cells of their uses, square, spread, and squared spread


class PermutationTest:
    """The observed `statistic` of one word, and the permutations of its units that reach it."""

    def __init__(self, units: Units, least_bundles: int = LEAST_BUNDLES) -> None:
        self._dealing = plan_dealing(units.sizes, units.groups, units.strata, least_bundles)
        # Only pairs across strata need sums by group.
        cells, groups = len(units.sizes), int(units.groups.max()) + 1 if units.strata[-1] else 0
        self._room = _Room(
            *_rows(units, self._dealing),
            np.empty(self._dealing.bundles[-1], np.uint32),
            np.empty((_IN_CACHE, self._dealing.places[-1]), np.uint32),
            np.empty(_IN_CACHE),
            zero_lanes(_IN_CACHE * (cells + groups), np.float32),
            zero_lanes(groups, np.float32),
            np.empty((cells, _SCALARS)),
            np.empty((groups, 4)),
        )
        self.statistic = float(self._statistics(self._dealing.observed_order()[None])[0])
        self._threshold = self.statistic - _TIE * (1 + abs(self.statistic))
        self.regroupings = self._dealing.order_count()

    def draw(self, most: int, seed: int, enough: int) -> tuple[int, int]:
        """How many random permutations reach the observed groups, and how many were drawn.

        The drawing stops after `most`, or as soon as `enough` have reached them.
        """
        self._room.deck[:] = np.arange(len(self._room.deck))
        return _permute(self._dealing, self._room, self._threshold, most, seed, enough)

    def exact_p(self) -> float:
        """The share of all the `regroupings` that reach them."""
        return float(np.mean(self._statistics(self._dealing.all_orders()) >= self._threshold))

    def _statistics(self, orders: Array) -> Array:
        statistics = np.empty(len(orders))
        _fill_statistics(self._dealing, self._room, orders, statistics)
        return statistics


def _rows(units: Units, dealing: Dealing) -> tuple[Array, Array]:
    """The two first fields of `_Room`."""
    strata, uses = units.strata.repeat(units.sizes), units.uses
    totals = np.bincount(strata, uses)[strata]  # of each unit's stratum
    centred, squares = np.empty_like(units.sums), np.empty(len(uses))
    _centre(units, strata, totals, np.zeros((strata[-1] + 1, centred.shape[1])), centred, squares)
    # Centring takes the more of a unit's own noise away, the more of the stratum it holds.
    noise = squares / (1 - uses / totals)
    # This order must not depend on the groups, or the test would not be exact.
    _scale_noise(centred, squares, np.lexsort((-squares, -uses)), noise)

    count, strips = dealing.bundles[-1] + len(units.sizes), centred.shape[1] // LANES
    vectors = zero_lanes(strips * count, np.float32).reshape(strips, count, LANES)
    values = np.column_stack([uses, uses**2, squares, noise, noise**2])
    scalars = np.zeros((count, _SCALARS))
    _bundle(centred, values, np.append(units.starts, len(uses)), dealing, vectors, scalars)
    return vectors, scalars


@bare
def _centre(
    units: Units, strata: Array, totals: Array, means: Array, centred: Array, squares: Array
) -> None:
    """Fill in the strata's means, the units' sums around them, and those sums' squared lengths."""
    sums = units.sums
    for unit in range(len(sums)):
        mean, share = means[strata[unit]], 1 / totals[unit]
        for column in range(len(mean)):
            mean[column] += share * sums[unit, column]
    for unit in range(len(sums)):
        mean, count = means[strata[unit]], units.uses[unit]
        for column in range(len(mean)):
            centred[unit, column] = sums[unit, column] - count * mean[column]
        squares[unit] = product(centred, unit, unit)


@bare
def _scale_noise(centred: Array, squares: Array, by_size: Array, noise: Array) -> None:
    """Multiply each unit's noise by the typical cosine of two units of its size.

    Large units vary in fewer directions than small ones, such as their topic, so theirs is higher.
    """
    classes = max(1, len(by_size) // _ALIKE)
    for number in range(classes):
        start, stop = len(by_size) * number // classes, len(by_size) * (number + 1) // classes
        products = lengths = 1e-300
        for first in range(start, stop):
            for second in range(start, first):
                products += product(centred, by_size[first], by_size[second]) ** 2
                lengths += squares[by_size[first]] * squares[by_size[second]]
        for place in range(start, stop):
            noise[by_size[place]] *= math.sqrt(products / lengths)


@bare
def _bundle(
    centred: Array, values: Array, bounds: Array, dealing: Dealing, strips: Array, scalars: Array
) -> None:
    """Add each unit's centred sum and values to its row. `bounds` are those of the cells' units."""
    bundles = dealing.bundles
    for stratum in range(len(dealing.strata) - 1):
        last = dealing.strata[stratum + 1] - 1
        for cell in range(dealing.strata[stratum], last + 1):
            start, stop = bounds[dealing.cells[cell]], bounds[dealing.cells[cell] + 1]
            for unit in range(start, stop):
                for column in range(_SCALARS):
                    scalars[bundles[-1] + last, column] += values[unit, column]
                row = bundles[cell] + (unit - start) // dealing.bundle_sizes[cell]
                if row >= bundles[cell + 1]:
                    if cell == last:
                        continue
                    row = bundles[-1] + cell
                for column in range(_SCALARS):
                    scalars[row, column] += values[unit, column]
                for strip in range(len(strips)):
                    own = load(centred, unit * len(strips) + strip)
                    store(strips[strip], row, add_scaled(load(strips[strip], row), 1, own))


@bare
def _permute(
    dealing: Dealing, room: _Room, threshold: float, permutations: int, seed: int, enough: int
) -> tuple[int, int]:
    state, reached = np.uint64(seed), 0
    deck, orders = room.deck, room.orders
    for done in range(0, permutations, _IN_CACHE):
        for stratum in range(len(dealing.strata) - 1):
            first, last = dealing.strata[stratum], dealing.strata[stratum + 1] - 1
            # Unsigned indices skip a check for negative ones.
            start, stop = np.uint64(dealing.bundles[first]), np.uint64(dealing.bundles[last])
            end, shift = np.uint64(dealing.bundles[last + 1]), np.uint64(dealing.places[first])
            for each in range(_IN_CACHE):
                for place in range(start, stop):  # Fisher and Yates's shuffle
                    state = state * _MULTIPLIER + _INCREMENT
                    other = place + ((state >> _HALF) * (end - place) >> _HALF)
                    drawn = deck[other]
                    deck[other] = deck[place]
                    deck[place] = orders[each, place - start + shift] = drawn
        _fill_statistics(dealing, room, orders, room.statistics)
        for each in range(min(_IN_CACHE, permutations - done)):
            if room.statistics[each] >= threshold:
                reached += 1
                if reached == enough:
                    return reached, done + each + 1
    return reached, permutations


@bare
def _fill_statistics(dealing: Dealing, room: _Room, orders: Array, statistics: Array) -> None:
    for done in range(0, len(orders), _IN_CACHE):
        batch = orders[done : done + _IN_CACHE]
        for row in range(len(room.squares)):
            store(room.squares, row, zeros())
        for strip in range(len(room.strips)):
            _add_squares(room.strips[strip], dealing, batch, room.group_sums, room.squares)
        _studentise(dealing, room, batch, statistics[done:])


@inner
def _add_squares(
    strip: Array, dealing: Dealing, orders: Array, group_sums: Array, squares: Array
) -> None:
    """For each order, add the square of each cell's sum, and with strata that of each group's."""
    one, two, three, four = np.uint64(1), np.uint64(2), np.uint64(3), np.uint64(4)
    places, strata, groups = dealing.places, dealing.strata, dealing.groups
    staying, row = dealing.bundles[-1], 0
    for each in range(len(orders)):
        for group in range(len(group_sums)):
            store(group_sums, group, zeros())
        for stratum in range(len(strata) - 1):
            left = zeros()  # the sums are centred
            for cell in range(strata[stratum], strata[stratum + 1]):
                place, stop = np.uint64(places[cell]), np.uint64(places[cell + 1])
                # Four sums, so that no addition waits for the one before.
                a = left if place == stop else load(strip, staying + cell)
                b = c = d = zeros()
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
                left = add_scaled(left, -1, summed)
                store(squares, row, add_product(load(squares, row), summed, summed))
                row += 1
                if len(group_sums):
                    group = groups[cell]
                    store(group_sums, group, add_scaled(load(group_sums, group), 1, summed))
        for group in range(len(group_sums)):
            summed = load(group_sums, group)
            store(squares, row + group, add_product(load(squares, row + group), summed, summed))
        row += len(group_sums)


@inner
def _studentise(dealing: Dealing, room: _Room, orders: Array, statistics: Array) -> None:
    """Each order's statistic, from its squares. It sums pairs of units within and across strata.

    The squared length of a sum of uses is the sum of the products of all their pairs.
    """
    places, strata, staying = dealing.places, dealing.strata, dealing.bundles[-1]
    has_pairs, cell_groups, scalars = dealing.has_pairs, dealing.groups, room.scalars
    cells, groups, squares = room.cell_scalars, room.group_scalars, room.squares
    for each in range(len(orders)):
        first_row, all_uses = each * (len(cells) + len(groups)), 0.0
        summed = variance = 0.0
        for group in range(len(groups)):
            groups[group, 0] = groups[group, 1] = groups[group, 2] = groups[group, 3] = 0
        for stratum in range(len(strata) - 1):
            first, last = strata[stratum], strata[stratum + 1] - 1
            for column in range(_SCALARS):
                cells[last, column] = scalars[staying + last, column]
            stratum_uses, stratum_noise = cells[last, _USES], cells[last, _NOISE]
            all_uses += stratum_uses
            if has_pairs[stratum]:
                variance += stratum_noise**2 - cells[last, _SQUARED_NOISE]
            for cell in range(first, last):
                sums = _scalars_of(scalars, staying + cell)
                for place in range(np.uint64(places[cell]), np.uint64(places[cell + 1])):
                    a, b, c, d, e = _scalars_of(scalars, orders[each, place])
                    sums = sums[0] + a, sums[1] + b, sums[2] + c, sums[3] + d, sums[4] + e
                for column in range(_SCALARS):
                    cells[cell, column] = sums[column]
                    cells[last, column] -= sums[column]
            for cell in range(first, last + 1):
                uses, same_unit_pairs, own_squares, noise, squared_noise = _scalars_of(cells, cell)
                square = added(load(squares, first_row + cell))
                if has_pairs[stratum]:
                    weight = uses * (stratum_uses - uses) / (uses**2 - same_unit_pairs)
                    summed += weight * (square - own_squares) + square
                    variance += (weight**2 - 1) * (noise**2 - squared_noise)
                if len(groups):
                    share = uses / stratum_uses
                    spread = (1 - share) ** 2 * noise + share**2 * (stratum_noise - noise)
                    for column, value in enumerate((uses, square, spread, spread**2)):
                        groups[cell_groups[cell], column] += value
        for group in range(len(groups)):
            share, square = groups[group, 0] / all_uses, groups[group, 1]
            summed += (added(load(squares, first_row + len(cells) + group)) - square) / share
            variance += (groups[group, 2] ** 2 - groups[group, 3]) / (share**2 * (1 - share))
        least = (_LEAST_ERROR * all_uses**2) ** 2
        statistics[each] = summed / math.sqrt(max(2 * variance, least))


@inner
def _scalars_of(scalars: Array, row: int) -> tuple[float, float, float, float, float]:
    return scalars[row, 0], scalars[row, 1], scalars[row, 2], scalars[row, 3], scalars[row, 4]
