"""Which words are compared, and their rows in the result, in order."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from gramfold._compare.census import Census
from gramfold._compare.concordance import LEAST_UNITS, LEAST_USES
from gramfold._compare.groups import SIGNIFICANT, Group, listed, unit_name
from gramfold._compare.kernels.permuting import smallest_p
from gramfold._compare.scores import Score
from gramfold._compare.targets import Choice, Targets
from gramfold._errors import UsageError

# Unless it is named, a rarer word is not tested: it could hardly be found, but would raise every q.
LEAST_TOTAL_USES = 20


class Ranked(NamedTuple):
    number: int  # among the chosen targets
    tokens: tuple[str, ...]
    row: dict[str, Any]


def choose_words(census: Census, groups: Sequence[Group], targets: Targets) -> Choice:
    uses = scipy.sparse.vstack([census.uses[group.key] for group in groups]).T.tocsr()
    if targets.named is not None:
        return Choice(np.array(targets.named), uses[targets.named].toarray(), 0)
    totals = np.asarray(uses.sum(axis=1)).ravel()
    is_shared = np.asarray((uses >= LEAST_USES).sum(axis=1)).ravel() >= 2
    chosen = np.flatnonzero(is_shared & (totals >= LEAST_TOTAL_USES))
    if not len(chosen):
        raise UsageError(
            f"no word of the model has {LEAST_TOTAL_USES} uses, with {LEAST_USES} in each of two "
            "groups; give more text, make fewer groups, or name the words with --words"
        )
    return Choice(chosen, uses[chosen].toarray(), int(np.count_nonzero(totals)) - len(chosen))


def rank_words(
    choice: Choice, scores: Sequence[Score], targets: Targets, groups: Sequence[Group], unit: str
) -> list[Ranked]:
    """Significant words first, as a rare word's change is noisy; then by change, descending."""
    ranking = []
    for index, (target, uses) in enumerate(zip(choice.targets, choice.uses.tolist(), strict=True)):
        score, tokens = scores[index], tuple(targets.tokens(target))
        row = {
            "word": " ".join(tokens),
            "change": score.change,
            "p": score.p,
            "q": score.q,
            "uses": uses,
            "units": [score.units.get(group, 0) for group in range(len(groups))],
            "permutations": score.permutations,
            "reason": _reason(score, uses, groups, unit),
        }
        ranking.append(Ranked(index, tokens, row))

    def place(each: Ranked) -> tuple[int, float]:
        score = scores[each.number]
        if score.q is None or score.change is None:
            return 2, 0
        return int(score.q > SIGNIFICANT), -score.change

    return sorted(ranking, key=place)


def _reason(score: Score, uses: list[int], groups: Sequence[Group], unit: str) -> str | None:
    """Why a word has no score, or cannot be significant."""
    if score.p is not None:
        if (
            score.p > SIGNIFICANT
            and (least := smallest_p(list(score.units.values()))) > SIGNIFICANT
        ):
            return f"too few units to reach significance: p cannot fall below {least:.2g}"
        return None
    if not any(uses):
        return "too few uses: it does not occur in the text"
    if sum(count >= LEAST_USES for count in uses) < 2:
        counts = (f"{uses[at]:,} in {group.name}" for at, group in enumerate(groups) if uses[at])
        return f"too few uses ({listed(counts)}): two groups need {LEAST_USES} each"
    short = [
        g.name for at, g in enumerate(groups) if uses[at] >= LEAST_USES and at not in score.units
    ]
    return (
        f"too few units in {listed(short)}: a group needs {LEAST_USES} uses beside known words, "
        f"in {LEAST_UNITS} units or more, where a unit is one {unit_name(unit)}"
    )
