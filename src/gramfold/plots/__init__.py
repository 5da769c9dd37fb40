"""Plots as matplotlib figures: a map of words, and those of comparisons and of the two studies.

Shape and fill carry the meaning, so that the figures can be printed in grey.
"""

from gramfold.plots._comparisons import axis, frequency, leaning, trajectory
from gramfold.plots._models import correlation_histograms, dimension_curves, pair_by_pair, word_map

__all__ = [
    "axis",
    "correlation_histograms",
    "dimension_curves",
    "frequency",
    "leaning",
    "pair_by_pair",
    "trajectory",
    "word_map",
]
