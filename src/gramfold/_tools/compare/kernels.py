"""One word's uses as vectors, summed by unit, and how far its groups lie apart.

A use is the weighted sum of the words around it, at unit length. A *context* is a row of a table of
weighted word vectors. Row 0 is zeros, and stands for no word.

For two groups, the change is the mean cosine of two uses within the first group, plus that within
the second, minus twice that across them. Two uses from one unit are never paired. So it estimates
the squared distance between the groups' mean vectors without bias, however few the uses are.
With strata, it is the squared length of the average difference within a stratum.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from gramfold._base.types import Array
from gramfold._linalg.jit import bare, inner
from gramfold._linalg.lanes import LANES, add_product, add_scaled, load, store, sum_each, zeros
from gramfold._text.tokenizers import LINE_END

SIDE_PLACES = 10  # places on each side of a use

# Where the cosine across groups is typical, the relative change is 1 − the cosine of their means.
_TYPICAL_COSINE = 0.05
_LEAST_COSINE = 0.01  # below it, the cosine across groups is mostly noise


@bare
def fill_contexts(
    ids: Array, places: Array, lengths: Array, context_of: Array, contexts: Array
) -> None:
    """Fill in the contexts in the line of each use, which is `lengths` tokens long.

    The left side comes first, and each side starts at its nearest place, as in `neighbourhoods`.
    A word is no context of itself, or else its frequency would leak into its vectors.
    """
    for use in range(len(places)):
        start = places[use]
        for place, step, first in ((start - 1, -1, 0), (start + lengths[use], 1, SIDE_PLACES)):
            for slot in range(first, first + SIDE_PLACES):
                if not 0 <= place < len(ids) or ids[place] == LINE_END:
                    break
                word = ids[place]
                if word >= 0 and (word != ids[start] or lengths[use] > 1):
                    contexts[use, slot] = context_of[word]
                place += step


def padded(rows: Array) -> Array:
    """n × k as float32, with zero columns up to a multiple of LANES."""
    return np.pad(rows.astype(np.float32), ((0, 0), (0, -rows.shape[1] % LANES)))


def sum_uses(contexts: Array, units: Array, size: int, table: Array) -> tuple[Array, Array]:
    """For each of `size` units, the sum of its uses' vectors and the number of those uses.

    `units` gives each use's unit, and `table` is `padded`. A use without a context is left out.
    """
    sums, uses = np.zeros((size, table.shape[1]), np.float32), np.zeros(size)
    vector = np.empty(table.shape[1], np.float32)
    _add_uses(contexts, units, np.ascontiguousarray(table), vector, sums, uses)
    return sums, uses


@bare
def _add_uses(
    contexts: Array, units: Array, table: Array, vector: Array, sums: Array, uses: Array
) -> None:
    """`vector` is room for one use."""
    strips = len(vector) // LANES
    for use in range(len(contexts)):
        squares = zeros()
        for strip in range(strips):
            total = zeros()
            for slot in range(2 * SIDE_PLACES):
                total = add_scaled(total, 1, load(table, contexts[use, slot] * strips + strip))
            store(vector, strip, total)
            squares = add_product(squares, total, total)
        length = math.sqrt(sum_each((squares, squares))[0])
        if length > 0:
            uses[units[use]] += 1
            for strip in range(strips):
                row = units[use] * strips + strip
                store(sums, row, add_scaled(load(sums, row), 1 / length, load(vector, strip)))


class Units(NamedTuple):
    """One word's m units, cell after cell. A cell holds one group's units in one stratum.

    The cells are in order of stratum, and every stratum has two or more.
    """

    sums: Array  # m × k: the sum of the vectors of each unit's uses; k is a multiple of LANES
    uses: Array  # m
    sizes: Array  # the number of units in each cell
    groups: Array  # of each cell, numbered from 0 without gaps
    strata: Array  # likewise

    @property
    def starts(self) -> Array:
        """Each cell's first unit."""
        starts: Array = self.sizes.cumsum() - self.sizes
        return starts

    def by_cell(self, values: Array) -> Array:
        """Sum an array that has a row for each unit."""
        sums: Array = np.add.reduceat(values, self.starts)
        return sums


class PairChanges(NamedTuple):
    """groups × groups. A pair that no stratum lets us compare has the weight 0."""

    change: Array
    across: Array  # the mean cosine of a use of one group with a use of the other
    weight: Array

    def overall(self) -> tuple[float, float] | None:
        """The change and the relative change, over all pairs."""
        if not (weight := self.weight.sum()):
            return None
        change = np.vdot(self.change, self.weight) / weight
        return float(change), float(self.relative(change))

    def relative(self, changes: Array) -> Array:
        """Any of this word's changes on the scale from −1 to 1 on which all words are compared.

        A word with narrow uses has high cosines, and so a high change from a small shift. The
        relative change sets it against the cosine across groups. That cosine's square agrees
        better with human judgements than the cosine itself; see docs/comparing-method.md.
        """
        across = max(np.vdot(self.across, self.weight) / (self.weight.sum() or 1), _LEAST_COSINE)
        relative: Array = changes / (abs(changes) + 2 * across**2 / _TYPICAL_COSINE)
        return relative


def pair_changes(units: Units) -> PairChanges:
    groups, strata, cells = units.groups.max() + 1, units.strata[-1] + 1, len(units.sizes)
    means, uses, within = np.zeros((cells, units.sums.shape[1])), np.zeros(cells), np.zeros(cells)
    _summarise_cells(units.sums, units.uses, units.sizes, means, uses, within)
    cell_at = np.full((groups, strata), -1)
    cell_at[units.groups, units.strata] = np.arange(cells)
    shares = uses / np.bincount(units.strata, uses)[units.strata]
    found, pooled = np.zeros((3, groups, groups)), np.empty(means.shape[1])
    _compare_cells(means, uses, shares, within, units.sizes, cell_at, pooled, found)
    return PairChanges(*found)


@bare
def _summarise_cells(
    sums: Array, unit_uses: Array, sizes: Array, means: Array, uses: Array, within: Array
) -> None:
    """Fill in each cell's mean, its uses, and the mean cosine of two uses from different units."""
    stop = 0
    for cell in range(len(sizes)):
        start, stop = stop, stop + sizes[cell]
        same_unit_pairs = cosines = 0.0
        for unit in range(start, stop):
            uses[cell] += unit_uses[unit]
            same_unit_pairs += unit_uses[unit] ** 2
            cosines -= product(sums, unit, unit)
            for column in range(sums.shape[1]):
                means[cell, column] += sums[unit, column]
        for column in range(sums.shape[1]):
            cosines += means[cell, column] ** 2
            means[cell, column] /= uses[cell]
        if sizes[cell] > 1:
            within[cell] = cosines / (uses[cell] ** 2 - same_unit_pairs)


@bare
def _compare_cells(
    means: Array,
    uses: Array,
    shares: Array,
    within: Array,
    sizes: Array,
    cell_at: Array,
    pooled: Array,
    found: Array,
) -> None:
    """Fill `found` with the three arrays of `PairChanges`.

    The squared length of the pooled difference is a sum over pairs of strata. A stratum paired
    with itself brings its noise, so its change stands in for it, or nothing if it has none.
    """
    for first in range(len(cell_at)):
        for second in range(first):
            for column in range(len(pooled)):
                pooled[column] = 0
            weights = missing = total = across = 0.0
            for stratum in range(cell_at.shape[1]):
                one, other = cell_at[first, stratum], cell_at[second, stratum]
                if one < 0 or other < 0:
                    continue
                weight, cosine, squared = uses[one] * shares[other], 0.0, 0.0
                for column in range(len(pooled)):
                    difference = means[one, column] - means[other, column]
                    pooled[column] += weight * difference
                    squared += difference**2
                    cosine += means[one, column] * means[other, column]
                weights, across = weights + weight, across + weight * cosine
                total -= weight**2 * squared
                if sizes[one] > 1 and sizes[other] > 1:
                    total += weight**2 * (within[one] + within[other] - 2 * cosine)
                else:
                    missing += weight**2
            if weights**2 - missing > 1e-9 * missing:
                for column in range(len(pooled)):
                    total += pooled[column] ** 2
                values = total / (weights**2 - missing), across / weights, weights
                for at, value in enumerate(values):
                    found[at, first, second] = found[at, second, first] = value


@inner
def product(rows: Array, first: int, second: int) -> float:
    """The dot product of two rows of float32, whose length is a multiple of LANES."""
    strips, total = rows.shape[1] // LANES, zeros()
    for strip in range(strips):
        one, other = load(rows, first * strips + strip), load(rows, second * strips + strip)
        total = add_product(total, one, other)
    return added(total)


@inner
def added(lanes: Any) -> float:
    return np.float64(sum_each((lanes, lanes))[0])
