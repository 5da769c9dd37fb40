"""Where a word lies between two poles, such as war and peace, for each group.

Between periods the whole language moves, and would carry every word along any axis. So what a
group's mean use has beyond that of all groups is taken off each of its uses. That suits function
words, but is too much for words that keep to their topic. So the *drift*, the median difference
that is then left among the word's peers, is taken off as well.
"""

import functools
import itertools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import scipy.sparse
from scipy.stats import false_discovery_control

from gramfold._base.errors import UsageError, suggestion
from gramfold._base.progress import step
from gramfold._base.table import listed, quoted
from gramfold._base.types import Array, Sparse
from gramfold._linalg.projection import normalize_rows
from gramfold._model.lookup import WordLookup
from gramfold._model.model import Model
from gramfold._model.uses import USE_REACH, USE_SCALE, context_sums
from gramfold._text.tokenizers import LINE_END
from gramfold._tools.compare.concordance import HALF_WEIGHT, Concordance, Word
from gramfold._tools.compare.groups import LEFT_OUT, Counts
from gramfold._tools.compare.intervals import GroupMeans, positions, t_test
from gramfold._tools.compare.kernels import SIDE_PLACES
from gramfold._tools.compare.ranking import among_peers, medians
from gramfold._tools.compare.reading import Block
from gramfold._tools.compare.targets import matches

Poles = tuple[Sequence[str], Sequence[str]]
_NEAR_SLOTS = np.r_[:USE_REACH, SIDE_PLACES : SIDE_PLACES + USE_REACH]  # those that `infer` reads
# What a token weighs in the uses of so many neighbours on one side.
_WEIGHT_ON_A_SIDE = np.r_[0, np.cumsum(1 / np.arange(1, USE_REACH + 1))]
_PLACED = [
    "word",
    "axis",
    "group",
    "position",
    "low",
    "high",
    "difference",
    "error",
    "freedom",
    "share",
]
_LEAST_PEERS = 10  # that can show a drift
_MEDIAN_ERROR = 1.86  # for n normal values, in their median deviations over the root of n
_STEPS = 2**12  # in one; sums of whole numbers do not depend on the blocks


class Axis(NamedTuple):
    name: str
    poles: list[list[str]]  # the words that the model knows
    unknown: list[str]
    direction: Array  # towards the first pole, at unit length


def make_axes(asked: Mapping[str, Poles], lookup: WordLookup) -> list[Axis]:
    axes = []
    for name, poles in asked.items():
        keys = [_keys(pole, lookup) for pole in poles]
        known = [[key for key in pole if key in lookup] for pole in keys]
        for pole, found in zip(keys, known, strict=True):
            if not found:
                close = suggestion(pole[0], lookup.vocabulary.words[:50_000])
                raise UsageError(
                    f"the axis {quoted(name)} has a pole without a word that the model knows: "
                    f"{listed(map(quoted, pole))}{close}; name commoner words for it"
                )
        first, second = (normalize_rows(lookup.look_up(x).vectors).mean(axis=0) for x in known)
        if (length := np.linalg.norm(first - second)) < 1e-6:
            raise UsageError(f"the poles of the axis {quoted(name)} are alike; name opposites")
        unknown = [key for pole in keys for key in pole if key not in lookup]
        axes.append(Axis(name, known, unknown, (first - second) / length))
    return axes


def _keys(pole: Sequence[str], lookup: WordLookup) -> list[str]:
    found = (" ".join(tokens) for text in pole for tokens in matches(text, lookup.vocabulary))
    return list(dict.fromkeys(found))


@step("axes")
def axis_rows(concordance: Concordance, model: Model, axes: list[Axis], words: list[int]) -> Any:
    directions, use_map = np.array([axis.direction for axis in axes]), model._use_map
    # The concordance's vectors have weights already, but not those of `infer`.
    weights = model._vocabulary.weights(USE_SCALE) / model._vocabulary.weights(HALF_WEIGHT)
    weights, counts = weights[concordance.contexts.ranks], concordance.counts
    shifts = _shifts(concordance, weights[:, None] * concordance.contexts.table[:, : len(use_map)])
    place = functools.partial(_place, directions, use_map, weights, shifts)
    found = concordance.map("place", place, np.union1d(words, counts.peers(words)).tolist())
    placed = pd.DataFrame(itertools.chain(*found.values()), columns=_PLACED)
    table = pd.concat(_net_of_drift(own, counts) for _, own in placed.groupby(["group", "axis"]))
    table = table.set_index("word").loc[words].dropna(subset="p")
    table["q"] = false_discovery_control(table.p)
    return table.assign(towards=table.axis).itertuples()


def _net_of_drift(placed: Any, counts: Counts) -> Any:
    """From what `_place` found for one group and axis to the columns of the table."""
    own = placed.difference.to_numpy()
    others = counts.of_peers(dict(zip(placed.word, own, strict=True)), placed.word)
    peers = np.isfinite(others).sum(axis=1)
    drift = np.where(peers >= _LEAST_PEERS, medians(others), 0)
    baseline, percentile = among_peers(abs(own - drift), abs(others - drift[:, None]))
    doubt = np.where(peers >= _LEAST_PEERS, _MEDIAN_ERROR * baseline / peers.clip(1) ** 0.5, 0)
    net, p = t_test(own - drift, np.hypot(placed.error, doubt), placed.freedom)
    position = placed[["position", "low", "high"]].sub((1 - placed.share) * drift, axis=0)
    table = placed[["word", "axis", "group"]].join(position.clip(-1, 1)).assign(p=p, q=np.nan)
    table[["difference", "difference_low", "difference_high"]] = np.clip(net, -2, 2).T
    return table.assign(baseline=baseline, percentile=percentile)


def _shifts(concordance: Concordance, vectors: Array) -> Array:
    """cells × k: the mean context sum of a use of any word, less that of the cell's stratum."""
    cells, placement = concordance.design.cells, concordance.design.placement
    context_of, scale = concordance.contexts.context_of, _STEPS / np.abs(vectors).max()
    whole_vectors = np.rint(vectors * scale).astype(np.int32)

    def add_up(block: Block) -> Sparse:
        tokens = block.tokens()
        cell_at = placement.cells_of(tokens)[tokens.records()]
        places = np.flatnonzero((tokens.ids >= 0) & (cell_at != LEFT_OUT))
        ends = np.r_[-1, np.flatnonzero(tokens.ids == LINE_END)]
        lines = ends.searchsorted(places)
        sides = np.minimum([places - ends[lines - 1] - 1, ends[lines] - places - 1], USE_REACH)
        weights = np.rint(_STEPS * _WEIGHT_ON_A_SIDE[sides].sum(axis=0)).astype(np.int64)
        entries = weights, (cell_at[places], context_of[tokens.ids[places]])
        around = scipy.sparse.csr_matrix(entries, (len(cells.group), len(whole_vectors)))
        return scipy.sparse.csr_matrix(around @ whole_vectors)

    sums = concordance.text.total(add_up).toarray() / (scale * _STEPS)
    shifts = sums / cells.tokens[:, None]
    shifts -= (cells.in_stratum(sums.T) / cells.in_stratum(cells.tokens)).T
    return np.asarray(shifts, np.float32)


def _place(
    directions: Array, use_map: Array, weights: Array, shifts: Array, word: Word
) -> list[Any]:
    """A row of `_PLACED` for each of the word's groups and each axis."""
    if len(word.groups) < 2:  # as a peer may have
        return []
    units, takes_part = word.units, word.owners != LEFT_OUT
    around = word.uses["contexts"][takes_part][:, _NEAR_SLOTS].astype(np.int32)
    around[around == 0] = -1

    def rows_of(contexts: Array) -> Array:
        return word.table[contexts, : len(use_map)]

    sums = context_sums(around, word.owners[takes_part], len(units.uses), weights, rows_of)
    sums -= units.uses[:, None] * shifts[word.cells.repeat(units.sizes)]
    found = positions(GroupMeans(units._replace(sums=sums @ use_map)), directions)
    shares = np.bincount(units.groups, units.by_cell(units.uses))[:, None] / units.uses.sum()
    values = np.stack(np.broadcast_arrays(*found.position, *found[1:], shares), axis=-1)
    places = np.ndindex(len(word.groups), len(directions))
    return [(word.target, axis, word.groups[at], *values[at, axis].tolist()) for at, axis in places]
