"""Measures of focality, for any Dask, NumPy or SciPy matrix whose rows are vectors.

Each is a reduction over the matrix's blocks, or gathers only the few rows that it needs.
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import dask.array as da
import numpy as np

from gramfold._base.errors import UsageError, warn
from gramfold._base.recipe import real_number, whole_number
from gramfold._base.table import Table
from gramfold._base.types import Array, Block, dense
from gramfold._engine.blocks import as_rows, shared, sum_blocks, take_rows
from gramfold._engine.execute import compute

_SLAB_VALUES = 2**20

__all__ = [
    "correlations",
    "dimension_curve",
    "discrimination",
    "m_theta",
    "probe",
    "sign_test",
    "word_pairs",
]


class Rule(NamedTuple):
    """Says yes on one side of a threshold on one dimension."""

    score: float
    dimension: int
    threshold: float
    above: bool

    def predict(self, rows: Array) -> Array:
        return np.asarray((rows[:, self.dimension] > np.float64(self.threshold)) == self.above)


def best_rules(rows: Array, targets: Array, balanced: bool = False) -> list[Rule]:
    """For each column of yes/no targets, the most accurate rule, by exhaustive search.

    Of equally good rules the first dimension wins, and a threshold lies midway between values.
    """
    best = [Rule(-1.0, 0, 0.0, True)] * targets.shape[1]
    step = max(1, _SLAB_VALUES // len(rows))
    for first in range(0, rows.shape[1], step):
        slab = rows[:, first : first + step].T.astype(np.float64, order="C")
        order = np.argsort(slab, axis=1)
        values = np.take_along_axis(slab, order, axis=1)
        following = np.column_stack([values[:, 1:], np.full(len(values), np.inf)])
        for index, target in enumerate(targets.T):
            yes, no = int(target.sum()), int((~target).sum())
            # Whole-number weights, so that equal scores are exactly equal.
            for_yes, for_no = (no, yes) if balanced else (1, 1)
            total = yes * for_yes + no * for_no
            correct = yes * for_yes + np.where(target, -for_yes, for_no)[order].cumsum(axis=1)
            either = np.where(following > values, np.maximum(correct, total - correct), -1)
            at = np.unravel_index(either.argmax(), either.shape)
            if either[at] / total > best[index].score:
                best[index] = Rule(
                    float(either[at] / total),
                    first + int(at[0]),
                    float(values[at] + following[at]) / 2,
                    bool(correct[at] == either[at]),
                )
    return best


def best_rule(rows: Array, target: Array) -> Rule:
    return best_rules(rows, target[:, None])[0]


def greedy_predictions(train: Array, target: Array, test: Array, most: int) -> Iterator[Array]:
    """Predictions for `test` from 1, 2, ... dimensions, all chosen on `train`.

    One dimension is exact. Each further one most reduces the error of a least-squares fit.
    """
    first = best_rule(train, target)
    yield first.predict(test)
    mean = train.mean(axis=0, dtype=np.float64)
    train, test = train - mean, test - mean
    scatter, moments = train.T @ train, train.T @ (target - target.mean())
    scatter += np.diag(1e-3 * scatter.diagonal() + 1e-30)  # a ridge, as rows may be few
    rest, rest_moments, chosen = scatter.copy(), moments.copy(), [first.dimension]
    while len(chosen) < most:
        pivot = rest[chosen[-1]] / rest[chosen[-1], chosen[-1]]
        rest_moments -= pivot * rest_moments[chosen[-1]]
        rest -= np.outer(pivot, rest[chosen[-1]])
        gains = rest_moments**2 / np.maximum(rest.diagonal(), 1e-30)
        gains[chosen] = -1
        chosen.append(int(gains.argmax()))
        weights = np.linalg.solve(scatter[np.ix_(chosen, chosen)], moments[chosen])[:, None]
        yield best_rule(train[:, chosen] @ weights, target).predict(test[:, chosen] @ weights)


def gather(vectors: Any, labels: Any, wanted: Array) -> tuple[Array, Array]:
    """The rows whose label is wanted, in their order, and their labels."""
    matrix = as_rows(vectors)
    labels = labels if isinstance(labels, da.Array) else np.asarray(labels)
    if labels.shape != matrix.shape[:1]:
        raise UsageError(f"{matrix.shape[0]:,} rows need as many labels, not {labels.shape}")
    if isinstance(labels, da.Array):
        is_wanted = da.isin(labels, wanted)
        rows, found = compute([da.flatnonzero(is_wanted), labels[is_wanted]])
    else:
        rows = np.flatnonzero(np.isin(labels, wanted))
        found = labels[rows]
    if isinstance(vectors, np.ndarray) and np.isfinite(taken := vectors[rows]).all():
        return np.asarray(taken), found
    return take_rows(matrix, rows) if len(rows) else np.empty((0, matrix.shape[1])), found


def rows_of_pairs(vectors: Any, labels: Any, pairs: Any, least: int) -> list[tuple[Array, Array]]:
    """For each pair of labels: its rows, and whether each has the first label."""
    if pairs is None:
        pairs = np.asarray(np.unique(labels))[None]
        if pairs.size != 2:
            remedy = "give at least two" if pairs.size < 2 else "say which with pairs="
            raise UsageError(f"the labels have {pairs.size} class(es), not two; {remedy}")
    pairs = np.asarray(pairs)
    if pairs.ndim != 2 or pairs.shape[1] != 2 or not len(pairs) or (pairs.T[0] == pairs.T[1]).any():
        raise UsageError("pairs must be a list of one or more pairs of different labels")
    rows, found = gather(vectors, labels, pairs.ravel())
    tasks = []
    for pair in pairs.tolist():
        first, second = (found == label for label in pair)
        for label, count in zip(pair, (first.sum(), second.sum()), strict=True):
            if count < least:
                raise UsageError(
                    f"the label {label!r} has {count} row(s), and needs {least}; leave out its pair"
                )
        tasks.append((rows[first | second], first[first | second]))
    return tasks


def correlations(vectors: Any) -> Array:
    """Pearson correlations between the columns, k × k. A constant column has 0 with the others."""
    matrix = as_rows(vectors)
    # Sums about zero would cancel in the tiny correlations after SVD2, so they are about a row.
    count, [origin] = matrix.shape[0], take_rows(matrix, np.array([0])).astype(np.float64)
    totals = sum_blocks(_sums_and_products, matrix, shared(origin))
    scatter = totals[1:] - np.outer(totals[0], totals[0]) / count
    spread = np.sqrt(scatter.diagonal())
    spread = np.where(spread > 1e-12 * np.abs(origin) * count**0.5, spread, np.inf)
    result: Array = scatter / np.outer(spread, spread)
    np.fill_diagonal(result, 1)
    return result


def _sums_and_products(block: Block, origin: Array) -> Array:
    rows = dense(block) - origin
    return np.vstack([rows.sum(axis=0), rows.T @ rows])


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
    return np.array([best_rule(rows, target).score for rows, target in tasks])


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
        shuffled = np.random.default_rng(seed).permutation(len(rows))
        by_class = shuffled[np.argsort(target[shuffled], kind="stable")]
        correct = np.zeros(most)
        for fold in range(min(folds, len(rows))):
            held = np.isin(np.arange(len(rows)), by_class[fold::folds])  # each class spreads evenly
            guesses = greedy_predictions(rows[~held], target[~held], rows[held], most)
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
    if np.isnan(gains).any():
        raise UsageError("a score is NaN, which is neither a win nor a tie; leave out its pair")
    wins, losses = int((gains > 1e-12).sum()), int((gains < -1e-12).sum())
    p = float(binomtest(wins, wins + losses).pvalue) if wins + losses else 1.0
    return SignTest(wins, len(gains) - wins - losses, losses, p)


def probe(train: Any, train_labels: Sequence[Any], test: Any, test_labels: Sequence[Any]) -> Table:
    """For each label against the rest: the best dimension and threshold on `train`, and their
    balanced accuracy on `test`, where chance is 0.5. Both matrices are brought into memory.
    """
    rows = [dense(compute([as_rows(each)])[0]) for each in (train, test)]
    if (width := rows[0].shape[1]) != rows[1].shape[1]:
        raise UsageError(f"only the training rows have {width} dimensions; use one model for both")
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
    rules = best_rules(rows[0], labels[0][:, None] == classes, balanced=True)
    table = Table(("label", "dimension", "threshold", "side", "balanced accuracy"))
    for label, rule in zip(classes.tolist(), rules, strict=True):
        says_yes, is_yes = rule.predict(rows[1]), labels[1] == label
        score = float(says_yes[is_yes].mean() + (~says_yes[~is_yes]).mean()) / 2
        table.append((label, rule.dimension, rule.threshold, ">" if rule.above else "≤", score))
    return table
