"""Plots as matplotlib figures: a map of words, and those of comparisons and of the two studies."""

from gramfold.plots._comparisons import axis, frequency, leaning, trajectory
from gramfold.plots._studies import correlation_histograms, dimension_curves, pair_by_pair
from gramfold.plots._word_map import word_map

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
