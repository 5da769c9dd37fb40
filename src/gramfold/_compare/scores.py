"""Each word's change, its p by permuting whole units, and its q among all the words.

With N permutations p cannot fall below 1 / (N + 1), which is too high for one changed word among
thousands. So a word that none of them reached goes on until one does. If that is the t-th, p is
1 / t (Besag and Clifford 1991). Stopping earlier can only raise p, so it is honest to stop
as soon as the word is clearly significant.
"""

import functools
import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from gramfold import _progress
from gramfold._compare.census import hashed
from gramfold._compare.concordance import Concordance, Word
from gramfold._compare.kernels.permuting import PermutationTest
from gramfold._types import Array

_CLEAR_Q = 0.025  # further permutations aim at this, so that a word is not left on the edge of 0.05


@dataclass
class Score:
    units: dict[int, int] = field(default_factory=dict)  # in each group that took part
    change: float | None = None
    p: float | None = None
    q: float | None = None
    permutations: int = 0
    is_reached: bool = True  # by some permutation


def score_words(concordance: Concordance, permutations: int) -> list[Score]:
    with _progress.step("permute"):
        test = functools.partial(_score, permutations)
        batches = concordance.map(test, np.arange(len(concordance.sizes)))
    scores = [score for batch in batches for score in batch]
    scored = [score for score in scores if score.p is not None]
    drawn = permutations
    while unreached := [at for at, score in enumerate(scores) if not score.is_reached]:
        needed = math.ceil(len(scored) / (_CLEAR_Q * len(unreached))) - 1
        if drawn >= needed:
            break
        needed = max(needed, 2 * drawn)  # so that the rounds are few
        with _progress.step(f"go on with {len(unreached):,}"):
            going_on = functools.partial(_first_reaching, drawn, needed)
            firsts = concordance.map(going_on, np.array(unreached))
        for at, first in zip(unreached, itertools.chain(*firsts), strict=True):
            score = scores[at]
            score.is_reached, score.permutations = first is not None, first or needed
            score.p = 1 / (first or needed + 1)
        drawn = needed
    for score, q in zip(scored, q_values(np.array([s.p for s in scored])).tolist(), strict=True):
        score.q = q
    return scores


def q_values(p: Array) -> Array:
    """Benjamini and Hochberg's: the lowest false discovery rate at which each word is found."""
    order = np.argsort(-p, kind="stable")
    q = np.empty(len(p))
    q[order] = np.minimum.accumulate(p[order] * (len(p) / np.arange(len(p), 0, -1)))
    return q


def _score(permutations: int, words: Iterator[Word]) -> list[Score]:
    scores = []
    for word in words:
        score = Score(dict(zip(word.groups, word.units.sizes.tolist(), strict=True)))
        if len(word.groups) >= 2:
            test = PermutationTest(word.units)
            reached = test.count(permutations, word.seed)
            score.change, score.p = test.change, (1 + reached) / (1 + permutations)
            score.permutations, score.is_reached = permutations, bool(reached)
        scores.append(score)
    return scores


def _first_reaching(drawn: int, needed: int, words: Iterator[Word]) -> list[int | None]:
    """For each word, the number of the first permutation after `drawn` that reaches it."""
    found = []
    for word in words:
        first = PermutationTest(word.units).first(needed - drawn, hashed(f"{word.seed} {drawn}"))
        found.append(drawn + first if first else None)
    return found
