"""What a change consists of: the share of each of a named word's senses in each group.

The senses are learned from the compared uses, without their groups. So they need no store, and a
sense that the model's own text lacks can show.
"""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.special import betaincinv, stdtrit

from gramfold._base.types import Array
from gramfold._engine.stage import StageWriter
from gramfold._engine.workspace import Workspace
from gramfold._linalg.projection import normalize_rows
from gramfold._model.model import Model
from gramfold._model.senses import LEAST_USES, SAMPLED_USES, UseSpace, sense_centres
from gramfold._tools.compare.concordance import Word
from gramfold._tools.compare.contents import records
from gramfold._tools.compare.description import Subject
from gramfold._tools.compare.groups import LEFT_OUT
from gramfold._tools.compare.intervals import GroupMeans, Intervals
from gramfold._tools.compare.kernels import SIDE_PLACES, Units
from gramfold._tools.compare.ranking import Ranked

_MOST_WORDS = 100  # the head of the ranking; each takes a fifth of a second
_DISTANCES = np.tile(np.arange(1, SIDE_PLACES + 1), 2)
_TAIL = 0.025


def senses_table(
    workspace: Workspace, subject: Subject, model: Model, tested: Sequence[Ranked]
) -> list[dict[str, Any]]:
    targets, words = subject.targets, tested[:_MOST_WORDS]
    if targets.named is None or not words:
        return []
    space, ranks = model._use_space, subject.concordance.context_ranks
    lookup = model._word_layer("compare").words

    def direction(word: Ranked) -> Array:
        """That of a set is the mean of its members'."""
        runs = targets.runs(int(subject.choice.targets[word.number]))
        found = lookup.look_up([" ".join(targets.tokens(run)) for run in runs])
        return np.asarray(normalize_rows(found.vectors).mean(axis=0))

    def write(writer: StageWriter) -> dict[str, Any]:
        find = functools.partial(_senses, space.centre, space.whitening, space.weights[ranks])
        arguments = {word.number: [direction(word)] for word in words}
        found = subject.concordance.map_with(writer, "senses", find, arguments)
        return {"found": [found[word.number] for word in words]}

    parents, numbers = [subject.concordance.stage], [word.number for word in words]
    stage = workspace.stage("senses", write, parents=parents, parameters={"words": numbers})
    rows = []
    for word, senses in zip(words, stage.summary["found"], strict=True):
        for sense, (contexts, shares) in enumerate(senses, 1):
            nearest = " ".join(targets.words[ranks[context]] for context in contexts)
            rows += [
                (word.row["word"], sense, subject.design.groups[group].name, *figures, nearest)
                for group, *figures in shares
            ]
    return records("senses", rows)


def _senses(centre: Array, whitening: Array, weights: Array, word: Word, own: Array) -> list[Any]:
    """For each sense: its nearest contexts, and for each group its number, share and interval."""

    def rows_of(contexts: Array) -> Array:
        return word.table[contexts, : len(centre)]

    space = UseSpace(centre, whitening, weights, rows_of, _DISTANCES)
    contexts, has_vector = word.uses["contexts"], np.asarray(word.table.any(axis=1))
    usable = np.flatnonzero((word.owners != LEFT_OUT) & has_vector[contexts].any(axis=1))
    if len(usable) < LEAST_USES:
        return []
    around = contexts[usable].astype(np.int32)
    around[around == 0] = -1
    sample = np.random.default_rng(word.seed).permutation(len(around))[:SAMPLED_USES]
    centres = sense_centres(space.vectors(own, around[sample]))
    blocks = np.split(around, range(SAMPLED_USES, len(around), SAMPLED_USES))
    senses = np.concatenate([centres.nearest(space.vectors(own, block)) for block in blocks])

    counts = np.zeros((len(word.units.uses), senses.max() + 1), np.float32)
    np.add.at(counts, (word.owners[usable], senses), 1)
    found = np.stack(shares(word.units._replace(sums=counts)), axis=-1)
    return [
        [
            space.nearest_ranks(around[senses == sense], centres.sums[sense]).tolist(),
            [[group, *found[at, sense].tolist()] for at, group in enumerate(word.groups)],
        ]
        for sense in np.argsort(-counts.sum(axis=0), kind="stable")
    ]


def shares(units: Units) -> Intervals:
    """groups × senses, from units whose `sums` count their uses of each sense.

    An interval is Clopper and Pearson's, for as many independent uses as would vary as much as the
    units do (Korn and Graubard 1998). A normal interval would shrink to nothing at a share of 0.
    """
    means = GroupMeans(units)
    weights = means.own**2
    estimates = np.clip(means.of(means.own), 0, 1)
    variances = weights @ units.by_cell(means.residuals**2)
    # Where a group has few uses of a sense, its own variance says little. So the uses of a unit
    # are taken to agree at least as much as they do in all groups.
    overall = units.sums.sum(axis=0) / units.uses.sum()
    surplus = (means.residuals**2).sum(axis=0) / (
        overall * (1 - overall) + 1e-12
    ) - units.uses.sum()
    agreement = np.clip(surplus / max(units.uses @ (units.uses - 1), 1), 0, 1)
    pairs = units.by_cell(units.uses * (units.uses - 1))[:, None]
    pooled = weights @ (units.by_cell(units.uses)[:, None] + pairs * agreement)
    own = variances / np.maximum(estimates * (1 - estimates), 1e-6)
    doubt = stdtrit(means.freedom(means.own), _TAIL) / stdtrit(units.uses.sum(), _TAIL)
    size = 1 / (np.maximum(own, pooled) * doubt[:, None] ** 2)
    hits, misses = size * estimates, size * (1 - estimates)
    low = np.nan_to_num(betaincinv(hits, misses + 1, _TAIL), nan=0)
    high = np.nan_to_num(betaincinv(hits + 1, misses, 1 - _TAIL), nan=1)
    return Intervals(estimates, low, high)
