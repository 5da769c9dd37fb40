"""How readable dimensions are: the distance ratio of word intrusion."""

import numpy as np
from scipy.spatial.distance import cdist, pdist

from gramfold._kernels.projection import normalize_rows
from gramfold._types import Array

TOP_WORDS = 10
LEAST_WORDS = 2 * TOP_WORDS  # so that a dimension's top words are not among its intruders
_INTRUDERS = 200  # for each dimension; more move the ratio only in its fourth digit


def distance_ratio(vectors: Array, coordinates: Array, seed: int) -> float | None:
    """How much further a dimension's top words are from an intruder than from each other.

    `coordinates` (n × k) ranks the words on each dimension, from the end with the longer tail.
    An intruder is a word of the lower half. Distances are those between the unit rows of
    `vectors` (n × d). The result is the mean over dimensions, or None if there is none to take.
    """
    has_direction = vectors.any(axis=1)
    units, coordinates = normalize_rows(vectors[has_direction]), coordinates[has_direction]
    if len(units) < LEAST_WORDS:
        return None
    lower_half = np.arange(len(units) // 2, len(units))
    intruders = np.random.default_rng(seed).permutation(lower_half)[:_INTRUDERS]
    ratios = []
    for column in coordinates.T.astype(np.float64):
        skew = np.sum((column - column.mean()) ** 3)
        ranking = np.argsort(-column if skew >= 0 else column, kind="stable")
        top = units[ranking[:TOP_WORDS]]
        # Words with one and the same vector, as rare words can have, say nothing of readability.
        if not np.allclose(top, top[0], atol=1e-5):
            ratios.append(cdist(top, units[ranking[intruders]]).mean() / pdist(top).mean())
    return float(np.mean(ratios)) if ratios else None
