"""Each word's change, its p by permuting whole units, and its q among all the words.

With N permutations p cannot fall below 1 / (N + 1), which is too high for one changed word among
thousands. So a word that none of them reached goes on until one does. If that is the t-th, p is
1 / t (Besag and Clifford 1991). Stopping earlier can only raise p, so it is honest to stop
as soon as the word is clearly significant. Where there are few ways to regroup the units, all are
tried instead, and p is exact.
"""

import functools
import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from gramfold._compare.census import hashed
from gramfold._compare.choice import Choice
from gramfold._compare.concordance import Concordance, Word
from gramfold._compare.kernels.dealing import smallest_p
from gramfold._compare.kernels.permuting import PermutationTest
from gramfold._compare.kernels.q_values import q_values
from gramfold._compare.kernels.units import Units, pair_changes
from gramfold._engine.stage import Draft
from gramfold._engine.workspace import Kind, Workspace

SCORES = Kind("scores", 1)
_CLEAR_Q = 0.025  # further permutations aim at this, so that a word is not left on the edge of 0.05
# Where so few permutations reach a word, their luck would decide whether it is significant.
_FEW_REACHED = 10
# A word stops early once its p is sure to be above _DULL_P, and is known to about a tenth.
_DULL_P, _ENOUGH_REACHED = 0.1, 100
_QUICKLY_TRIED, _MOST_TRIED = 20_000, 200_000  # regroupings: for such a word, and for going on


@dataclass
class Score:
    groups: list[int] = field(default_factory=list)  # that took part
    units: list[int] = field(default_factory=list)  # of each of those
    change: float | None = None
    relative_change: float | None = None
    statistic: float = 0  # the change in standard errors
    p: float | None = None
    least_p: float = 0
    q: float | None = None
    permutations: int = 0
    is_settled: bool = True  # some permutation reached it, or all were tried


def score_words(
    workspace: Workspace, concordance: Concordance, choice: Choice, permutations: int
) -> list[Score]:
    """A score for each word of the choice. Those that are only peers get no p."""

    def write(draft: Draft) -> dict[str, Any]:
        counts = {at: [permutations * (at < choice.tested)] for at in range(len(choice.targets))}
        found = concordance.map_with(draft, "permute", _score, counts)
        scores = [Score(*values) for values in found.values()]
        _go_on(draft, concordance, scores, permutations)
        scored = [score for score in scores if score.p is not None]
        for score, q in zip(scored, q_values(np.array([s.p for s in scored])), strict=True):
            score.q = float(q)
        return {"scores": list(map(_values, scores))}

    stage = workspace.stage(
        SCORES,
        write,
        parents=[concordance.stage],
        parameters={"permutations": permutations},
        label="permute",
    )
    return [Score(*values) for values in stage.summary["scores"]]


def _values(score: Score) -> list[Any]:
    return list(vars(score).values())


def _go_on(draft: Draft, concordance: Concordance, scores: list[Score], drawn: int) -> None:
    scored = sum(score.p is not None for score in scores)
    while unsettled := [at for at, score in enumerate(scores) if not score.is_settled]:
        needed = math.ceil(scored / (_CLEAR_Q * len(unsettled))) - 1
        if drawn >= needed:
            return
        needed = max(needed, 2 * drawn)  # so that the rounds are few
        going_on = functools.partial(_further_p, drawn, needed)
        for at, found in concordance.map(draft, f"permute-{needed}", going_on, unsettled).items():
            score, (p, permutations, is_settled) = scores[at], found
            score.p = max(p, score.least_p)
            score.permutations, score.is_settled = permutations, is_settled
        drawn = needed


def _score(word: Word, permutations: int) -> list[Any]:
    units = word.units
    score = Score(word.groups, np.bincount(units.groups, units.sizes).astype(int).tolist())
    if len(word.groups) >= 2 and (changes := pair_changes(units).overall()):
        score.change, score.relative_change = changes
        if permutations:
            _test(score, units, permutations, word.seed)
    return _values(score)


def _test(score: Score, units: Units, permutations: int, seed: int) -> None:
    test = PermutationTest(units)
    sizes = np.zeros((units.strata[-1] + 1, len(score.groups)), int)
    sizes[units.strata, units.groups] = units.sizes
    score.statistic, score.least_p = test.statistic, smallest_p(sizes.tolist())
    tries_all = test.regroupings <= min(permutations + 1, _MOST_TRIED)
    if not tries_all:
        enough = max(_ENOUGH_REACHED, math.ceil(_DULL_P * permutations))
        reached, drawn = test.draw(permutations, seed, enough)
        tries_all = reached <= _FEW_REACHED and test.regroupings <= _QUICKLY_TRIED
    if tries_all:
        p, score.permutations = test.exact_p(), test.regroupings
    else:
        p = reached / drawn if reached == enough else (1 + reached) / (1 + drawn)
        score.permutations, score.is_settled = drawn, bool(reached)
    score.p = max(p, score.least_p)


def _further_p(drawn: int, needed: int, word: Word) -> tuple[float, int, bool]:
    """With the number of permutations that it took, and whether that settles it."""
    test = PermutationTest(word.units)
    if test.regroupings <= min(2 * needed, _MOST_TRIED):
        return test.exact_p(), test.regroupings, True
    reached, more = test.draw(needed - drawn, hashed(f"{word.seed} {drawn}"), enough=1)
    if reached:
        return 1 / (drawn + more), drawn + more, True
    return 1 / (needed + 1), needed, False
