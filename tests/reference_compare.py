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


def exact_p(groups):
    """The share of all regroupings of the units that separate at least as well."""
    units = [unit for group in groups for unit in group]
    labels = [at for at, group in enumerate(groups) for _ in group]
    observed, reached = summed_change(groups)[0], []
    for shuffled in set(itertools.permutations(labels)):
        regrouped = [
            [unit for unit, label in zip(units, shuffled, strict=True) if label == at]
            for at in range(len(groups))
        ]
        reached.append(summed_change(regrouped)[0] >= observed - 1e-9)
    return np.mean(reached)


def lean(groups, at, neighbor):
    """How much closer one group's uses lie to a vector than all other uses do."""
    cosines = [[use @ neighbor / np.linalg.norm(neighbor) for u in g for use in u] for g in groups]
    return np.mean(cosines[at]) - np.mean(np.concatenate(cosines[:at] + cosines[at + 1 :]))
