"""The comparison of groups, pair by pair and in memory. It imports nothing from the package."""

import itertools

import numpy as np


def use_vectors(line, phrase, vectors, frequencies):
    """A unit vector for each use of the phrase among a line's tokens."""
    for start in range(len(line)):
        stop = start + len(phrase)
        if line[start:stop] == phrase:
            around = line[max(0, start - 10) : start] + line[stop : stop + 10]
            known = [word for word in around if word in vectors and [word] != phrase]
            total = sum(vectors[word] * 1e-3 / (1e-3 + frequencies[word]) for word in known)
            if np.any(total):
                yield total / np.linalg.norm(total)


def mean_within(units):
    """The mean cosine of two uses from different units. A unit is a list of vectors."""
    return np.mean([u @ v for a, b in itertools.combinations(units, 2) for u in a for v in b])


def summed_change(groups):
    """Σ n·n'·change over the pairs of groups, and Σ n·n'. A group is a list of units."""
    total = weight = 0
    for first, second in itertools.combinations(groups, 2):
        across = [u @ v for a in first for u in a for b in second for v in b]
        total += len(across) * (mean_within(first) + mean_within(second) - 2 * np.mean(across))
        weight += len(across)
    return total, weight


def change(groups):
    total, weight = summed_change(groups)
    return total / weight


def change_within(strata):
    """The squared length of the pooled difference, without the noise of any one stratum."""
    total = weight = 0
    for pair in itertools.combinations(range(len(strata[0])), 2):
        cells = [[stratum[at] for at in pair] for stratum in strata]
        uses = [[np.concatenate(cell) for cell in each] for each in cells]
        sizes = [sum(len(unit) for group in stratum for unit in group) for stratum in strata]
        weights = [len(a) * len(b) / size for (a, b), size in zip(uses, sizes, strict=True)]
        differences = [a.mean(axis=0) - b.mean(axis=0) for a, b in uses]
        terms = [
            (
                change(cells[s]) if s == t else differences[s] @ differences[t],
                weights[s] * weights[t],
            )
            for s, t in itertools.product(range(len(strata)), repeat=2)
            if s != t or min(map(len, cells[s])) > 1
        ]
        total += sum(weights) * np.average([x for x, _ in terms], weights=[w for _, w in terms])
        weight += sum(weights)
    return total / weight


def statistic(strata):
    """A weighted sum of the products of all pairs of centred units, over its standard error."""
    rows = [(s, g, u) for s, each in enumerate(strata) for g, own in enumerate(each) for u in own]
    stratum, group, uses = np.array([(s, g, len(unit)) for s, g, unit in rows]).T
    same_stratum, same_group = stratum[:, None] == stratum, group[:, None] == group
    in_stratum, same_cell = same_stratum @ uses, same_stratum & same_group
    sums = np.array([np.sum(unit, axis=0) for _, _, unit in rows])
    centred = sums - (uses / in_stratum)[:, None] * (same_stratum @ sums)
    products, is_pair = centred @ centred.T, ~np.eye(len(rows), dtype=bool)

    squares = products.diagonal()
    noise = squares / (1 - uses / in_stratum)
    by_size, classes = np.lexsort((-squares, -uses)), max(1, len(rows) // 12)
    for alike in np.split(by_size, len(rows) * np.arange(1, classes) // classes):
        block = np.ix_(alike, alike)
        lengths = (np.outer(squares, squares) * is_pair)[block].sum()
        noise[alike] *= np.sqrt((products**2 * is_pair)[block].sum() / lengths)

    in_cell = same_cell @ uses
    partners = np.maximum(in_cell**2 - same_cell @ uses**2, 1)
    has_pairs = np.array([min(map(len, strata[s])) > 1 for s in stratum])
    weights = np.where(same_cell, in_cell * (in_stratum - in_cell) / partners, -1)
    weights *= same_stratum & is_pair & has_pairs
    total = (weights * products).sum()
    variance = noise @ weights**2 @ noise
    for at in range(len(strata[0])):
        share, is_own = uses[group == at].sum() / uses.sum(), group == at
        total += is_own @ (products * ~same_stratum) @ is_own / share
        spread = (is_own - same_stratum @ (uses * is_own) / in_stratum) ** 2 * noise
        variance += spread @ ~same_stratum @ spread / (share**2 * (1 - share))
    return total / np.sqrt(2 * variance)


def regroupings(groups):
    units = [unit for group in groups for unit in group]
    labels = [at for at, group in enumerate(groups) for _ in group]
    for shuffled in set(itertools.permutations(labels)):
        yield [
            [unit for unit, label in zip(units, shuffled, strict=True) if label == at]
            for at in range(len(groups))
        ]


def exact_p(strata):
    """The share of all regroupings of the units in their strata that separate at least as well."""
    observed = statistic(strata)
    others = itertools.product(*map(regroupings, strata))
    return np.mean([statistic(other) >= observed - 1e-9 for other in others])


def lean(groups, at, neighbor):
    """How much closer one group's uses lie to a vector than all other uses do."""
    cosines = [[use @ neighbor / np.linalg.norm(neighbor) for u in g for use in u] for g in groups]
    return np.mean(cosines[at]) - np.mean(np.concatenate(cosines[:at] + cosines[at + 1 :]))
