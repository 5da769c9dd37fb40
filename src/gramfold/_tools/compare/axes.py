"""Where a word lies between two poles, such as war and peace, for each group.

Between periods the whole language moves, and would carry every word along any axis. So what a
group's mean use has beyond that of all groups is taken off each of its uses. That suits function
words, but is too much for words that keep to their topic. So the *drift*, the median difference
that is then left among the word's peers, is taken off as well.
"""

import functools
import hashlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse
from scipy.stats import false_discovery_control

from gramfold._base.errors import UsageError, suggestion
from gramfold._base.table import quoted
from gramfold._base.types import Array
from gramfold._engine.stage import StageWriter
from gramfold._engine.workspace import Workspace
from gramfold._linalg.projection import normalize_rows
from gramfold._model.lookup import WordLookup
from gramfold._model.model import Model
from gramfold._model.uses import USE_REACH, USE_SCALE, context_sums
from gramfold._text.tokenizers import LINE_END
from gramfold._tools.compare.concordance import HALF_WEIGHT, Contexts, Word
from gramfold._tools.compare.contents import plain, records
from gramfold._tools.compare.description import Subject
from gramfold._tools.compare.groups import LEFT_OUT, Placement, listed
from gramfold._tools.compare.intervals import GroupMeans, positions, t_test
from gramfold._tools.compare.kernels import SIDE_PLACES
from gramfold._tools.compare.problems import Problem
from gramfold._tools.compare.ranking import Ranked, among_peers, medians, of_peers
from gramfold._tools.compare.reading import Block
from gramfold._tools.compare.targets import matches

Poles = tuple[Sequence[str], Sequence[str]]
_NEAR_SLOTS = np.r_[:USE_REACH, SIDE_PLACES : SIDE_PLACES + USE_REACH]  # those that `infer` reads
# What a token weighs in the uses of so many neighbours on one side.
_WEIGHT_ON_A_SIDE = np.r_[0, np.cumsum(1 / np.arange(1, USE_REACH + 1))]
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


def axis_problems(axes: Sequence[Axis]) -> Iterator[Problem]:
    for axis in axes:
        if axis.unknown:
            lacks = f"the model lacks {listed(map(quoted, axis.unknown))}"
            yield Problem(f"{lacks}, so the axis {quoted(axis.name)} was made without")


def axes_table(
    workspace: Workspace,
    subject: Subject,
    model: Model,
    contexts: Contexts,
    axes: Sequence[Axis],
    words: Sequence[Ranked],
) -> list[dict[str, Any]]:
    if not axes or not words:
        return []
    directions, use_map = np.array([axis.direction for axis in axes]), model._use_map
    # The concordance's vectors have weights already, but not those of `infer`.
    weights = model._vocabulary.weights(USE_SCALE) / model._vocabulary.weights(HALF_WEIGHT)
    weights, own = weights[contexts.ranks], [word.number for word in words]
    numbers = [*own, *np.setdiff1d(subject.choice.peers[own], own).tolist()]

    def write(writer: StageWriter) -> dict[str, Any]:
        vectors = weights[:, None] * contexts.table[:, : len(use_map)]
        shifts = _shifts(subject, contexts.context_of, vectors)
        place = functools.partial(_place, directions, use_map, weights, shifts)
        found = subject.concordance.map(writer, "place", place, numbers)
        return {"found": [found[number] for number in numbers]}

    checksum = hashlib.sha256(directions.tobytes() + use_map.tobytes()).hexdigest()
    parameters = {"vectors": checksum, "words": numbers}
    parents = [subject.concordance.stage]
    stage = workspace.stage("axes", write, parents=parents, parameters=parameters)
    groups, places = subject.design.groups, np.zeros(len(subject.choice.targets), int)
    places[numbers] = np.arange(len(numbers))
    found = np.full((len(numbers), len(groups), len(axes), 7), np.nan)
    for at, (present, values) in enumerate(stage.summary["found"]):
        if present:
            found[at, present] = values
    peers, table = places[subject.choice.peers[own]], np.empty((len(own), *found.shape[1:3], 9))
    for group, axis in np.ndindex(*found.shape[1:3]):
        table[:, group, axis] = _net_of_drift(found[:, group, axis], peers)
    is_placed = np.isfinite(table[..., 3])
    table = np.insert(table[is_placed], 4, false_discovery_control(table[is_placed][:, 3]), axis=1)
    poles = [", ".join(axis.poles[0]) for axis in axes]
    rows = (
        (words[at].row["word"], axes[axis].name, groups[group].name, *plain(values), poles[axis])
        for (at, group, axis), values in zip(np.argwhere(is_placed).tolist(), table, strict=True)
    )
    return records("axes", rows)


def _net_of_drift(found: Array, peers: Array) -> Array:
    """From what `_place` found for one group and axis to the numbers of the table, but for q."""
    *position, difference, error, freedom, share = found[: len(peers)].T
    others = of_peers(found[:, 3], peers)
    counts = np.isfinite(others).sum(axis=1)
    drift = np.where(counts >= _LEAST_PEERS, medians(others), 0)
    baseline, percentile = among_peers(abs(difference - drift), abs(others - drift[:, None]))
    doubt = np.where(counts >= _LEAST_PEERS, _MEDIAN_ERROR * baseline / counts.clip(1) ** 0.5, 0)
    net, p = t_test(difference - drift, np.hypot(error, doubt), freedom)
    position = np.clip(position - (1 - share) * drift, -1, 1)
    return np.column_stack([*position, p, *np.clip(net, -2, 2), baseline, percentile])


def _shifts(subject: Subject, context_of: Array, vectors: Array) -> Array:
    """cells × k: the mean context sum of a use of any word, less that of the cell's stratum."""
    cells, scale = subject.design.cells, _STEPS / np.abs(vectors).max()
    whole_vectors = np.rint(vectors * scale).astype(np.int32)
    found = subject.text.total(_context_sums, (subject.design.placement, context_of, whole_vectors))
    sums = np.array([found[cell] for cell in range(len(cells.group))]) / (scale * _STEPS)
    starts = np.searchsorted(cells.stratum, np.arange(cells.stratum[-1] + 1))
    of_strata = np.add.reduceat(sums, starts) / np.add.reduceat(cells.tokens, starts)[:, None]
    shifts: Array = sums / cells.tokens[:, None] - of_strata[cells.stratum]
    return shifts.astype(np.float32)


def _context_sums(common: tuple[Placement, Array, Array], block: Block) -> dict[int, Array]:
    """For each cell, the total over all its tokens, in steps."""
    (placement, context_of, vectors), tokens = common, block.tokens()
    cell_at = placement.cells_of(tokens)[tokens.records()]
    places = np.flatnonzero((tokens.ids >= 0) & (cell_at != LEFT_OUT))
    ends = np.r_[-1, np.flatnonzero(tokens.ids == LINE_END)]
    lines = ends.searchsorted(places)
    sides = np.minimum([places - ends[lines - 1] - 1, ends[lines] - places - 1], USE_REACH)
    weights = np.rint(_STEPS * _WEIGHT_ON_A_SIDE[sides].sum(axis=0)).astype(np.int64)
    cells = np.unique(cell_at[cell_at != LEFT_OUT])
    entries = weights, (cells.searchsorted(cell_at[places]), context_of[tokens.ids[places]])
    sums = scipy.sparse.csr_matrix(entries, (len(cells), len(vectors))) @ vectors
    return dict(zip(cells.tolist(), sums, strict=True))


def _place(
    directions: Array, use_map: Array, weights: Array, shifts: Array, word: Word
) -> list[Any]:
    """The word's groups, and for each of those and each axis its `Positions` and share of uses."""
    if len(word.groups) < 2:  # as a peer may have
        return [[], []]
    units, takes_part = word.units, word.owners != LEFT_OUT
    around = word.uses["contexts"][takes_part][:, _NEAR_SLOTS].astype(np.int32)
    around[around == 0] = -1

    def rows_of(contexts: Array) -> Array:
        return word.table[contexts, : len(use_map)]

    sums = context_sums(around, word.owners[takes_part], len(units.uses), weights, rows_of)
    sums -= units.uses[:, None] * shifts[word.cells.repeat(units.sizes)]
    found = positions(GroupMeans(units._replace(sums=sums @ use_map)), directions)
    shares = np.bincount(units.groups, units.by_cell(units.uses))[:, None] / units.uses.sum()
    columns = np.broadcast_arrays(*found.position, *found[1:], shares)
    return [word.groups, np.stack(columns, axis=-1).tolist()]
