"""Measures of focality, for any Dask, NumPy or SciPy matrix whose rows are vectors."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from gramfold._diagnostics.kernels import moments, thresholds
from gramfold._diagnostics.pairs import rows_of_pairs
from gramfold._engine.blocks import as_rows, per_block, tree
from gramfold._engine.execute import compute
from gramfold._errors import UsageError, warn
from gramfold._kernels.projection import dense
from gramfold._recipe import real_number, whole_number
from gramfold._table import Table
from gramfold._types import Array

__all__ = [
    "correlations",
    "dimension_curve",
    "discrimination",
    "m_theta",
    "probe",
    "sign_test",
    "word_pairs",
]


def correlations(vectors: Any) -> Array:
    """Pearson correlations between the columns, k × k. A constant column has 0 with the others."""
    blocks = per_block(moments.of_block, as_rows(vectors))
    return moments.correlations(compute([tree(blocks, moments.combine)])[0])


def word_pairs(
    counts: Any, n: int = 100, band: tuple[int, int] = (25, 250), seed: int = 0
) -> Array:
    """`n` random pairs of indices into `counts`, among those whose count lies in the band."""
    counts = np.asarray(counts)
    eligible = np.flatnonzero((counts >= band[0]) & (counts <= band[1]))
    found = f"only {len(eligible)} usable word(s) occur between {band[0]} and {band[1]} times"
    if len(eligible) < 2:
        raise UsageError(f"{found}, so there are no word pairs to tell apart; give more text")
    if len(eligible) < 2 * whole_number("n", n):
        n = len(eligible) // 2
        warn(f"{found}, so there are only {n} word pair(s)")
    return np.random.default_rng(seed).permutation(eligible)[: 2 * n].reshape(n, 2)


def discrimination(
    vectors: Any, labels: Any, pairs: Any = None, *, folds: int | None = None, seed: int = 0
) -> Array:
    """For each pair of labels, the accuracy of the best threshold on one dimension.

    Without `folds` it is scored on the rows it was chosen on, as in the paper; with them, on
    held-out rows. `pairs` may be left out where there are just two labels. Only the rows of the
    pairs are brought into memory.

    >>> discrimination(np.array([[0.0, 1], [1, 1], [0, 2], [1, 3]]), ["a", "a", "b", "b"])
    array([1.])
    """
    if folds is not None:
        return dimension_curve(vectors, labels, pairs, dimensions=1, folds=folds, seed=seed)[:, 0]
    tasks = rows_of_pairs(vectors, labels, pairs, least=1)
    return np.array([thresholds.best_rule(rows, target).score for rows, target in tasks])


def dimension_curve(
    vectors: Any,
    labels: Any,
    pairs: Any = None,
    *,
    dimensions: int = 10,
    folds: int = 5,
    seed: int = 0,
) -> Array:
    """Held-out accuracy with 1, 2, ... dimensions: pairs × dimensions.

    One dimension is found by exhaustive search; more by greedy selection under least squares.
    """
    whole_number("folds", folds, 2)
    curves = []
    for rows, target in rows_of_pairs(vectors, labels, pairs, least=2):
        most = min(whole_number("dimensions", dimensions), rows.shape[1])
        fold = thresholds.stratified_folds(target, folds, seed)
        correct = np.zeros(most)
        for held in (fold == index for index in np.unique(fold)):
            guesses = thresholds.greedy_predictions(rows[~held], target[~held], rows[held], most)
            correct += [(guess == target[held]).sum() for guess in guesses]
        curves.append(correct / len(rows))
    return np.array(curves)


def m_theta(curves: Any, theta: float) -> Array:
    """The paper's M_θ for each curve: the fewest dimensions that reach accuracy θ, or infinity.

    A value above 1 is an upper bound, because the selection is greedy.

    >>> m_theta([[0.8, 0.9, 0.97], [0.6, 0.7, 0.8]], 0.9)
    array([ 2., inf])
    """
    reached = np.asarray(curves) >= real_number("theta", theta, 0, 1) - 1e-12
    return np.where(reached.any(axis=-1), reached.argmax(axis=-1) + 1, np.inf)


class SignTest(NamedTuple):
    wins: int
    ties: int
    losses: int
    p: float


def sign_test(first: Any, second: Any) -> SignTest:
    """How often the first scores beat the second, with a two-sided binomial p-value."""
    from scipy.stats import binomtest

    gains = np.asarray(first, float) - np.asarray(second, float)
    wins, losses = int((gains > 1e-12).sum()), int((gains < -1e-12).sum())
    p = float(binomtest(wins, wins + losses).pvalue) if wins + losses else 1.0
    return SignTest(wins, len(gains) - wins - losses, losses, p)


def probe(train: Any, train_labels: Sequence[Any], test: Any, test_labels: Sequence[Any]) -> Table:
    """For each label against the rest: the best dimension and threshold on `train`, and their
    balanced accuracy on `test`, where chance is 0.5. Both matrices are brought into memory.
    """
    rows = [dense(compute([as_rows(each)])[0]) for each in (train, test)]
    labels = [np.asarray(train_labels), np.asarray(test_labels)]
    for part, matrix, each in zip(("training", "test"), rows, labels, strict=True):
        if each.shape != (len(matrix),):
            raise UsageError(f"there are {len(matrix):,} {part} rows, but {each.size:,} labels")
        if len(np.unique(each)) < 2:
            raise UsageError(
                f"the {part} labels have only one class, {each.tolist()[0]!r}; give at least two"
            )
    classes = np.intersect1d(labels[0], labels[1])
    if not len(classes):
        raise UsageError("the training and test labels have no class in common; check the files")
    if len(alone := np.setxor1d(labels[0], labels[1])):
        warn(f"no score for {', '.join(map(repr, alone[:10].tolist()))}: not in both parts")
    rules = thresholds.best_rules(rows[0], labels[0][:, None] == classes, balanced=True)
    table = Table(("label", "dimension", "threshold", "side", "balanced accuracy"))
    for label, rule in zip(classes.tolist(), rules, strict=True):
        says_yes, is_yes = rule.predict(rows[1]), labels[1] == label
        score = float(says_yes[is_yes].mean() + (~says_yes[~is_yes]).mean()) / 2
        table.append((label, rule.dimension, rule.threshold, ">" if rule.above else "≤", score))
    return table
