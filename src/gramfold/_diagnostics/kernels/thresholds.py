"""Classifiers that read one dimension, or a few."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gramfold._types import Array

_SLAB_VALUES = 2**20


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


def stratified_folds(target: Array, folds: int, seed: int) -> Array:
    """A fold number for each row, with every class spread evenly."""
    shuffled = np.random.default_rng(seed).permutation(len(target))
    fold = np.empty(len(target), np.int64)
    fold[shuffled[np.argsort(target[shuffled], kind="stable")]] = np.arange(len(target)) % folds
    return fold
