"""Plain versions of the oblique rotation and the report's measures. Nothing of gramfold is used."""

import itertools
from collections import Counter

import numpy as np


def unit(vector):
    return vector / np.linalg.norm(vector)


def leaning_axes(rows, axes):
    """Each column of `axes`, turned halfway towards the weighted mean of its positive rows."""
    leaning = []
    for axis in axes.T:
        members = np.average(rows, axis=0, weights=[max(row @ axis, 0) ** 2 for row in rows])
        leaning.append(unit(axis + unit(members - rows.mean(axis=0))))
    return np.array(leaning).T


def distance_ratio(vectors, coordinates, top=10):
    """With every word of a dimension's lower half as an intruder."""
    vectors, ratios = np.array([unit(vector) for vector in vectors]), []
    for column in coordinates.T:
        skew = ((column - column.mean()) ** 3).sum()
        ranked = vectors[np.argsort(-column if skew >= 0 else column)]
        within = [np.linalg.norm(a - b) for a, b in itertools.combinations(ranked[:top], 2)]
        across = [np.linalg.norm(a - b) for a in ranked[:top] for b in ranked[len(ranked) // 2 :]]
        ratios.append(np.mean(across) / np.mean(within))
    return np.mean(ratios)


def phrase_counts(text, span):
    lines = [line.split() for line in text.split("\n")]
    return Counter(
        " ".join(line[start : start + span])
        for line in lines
        for start in range(len(line) - span + 1)
    )
