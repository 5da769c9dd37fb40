"""Estimate how much of a new segment a model already holds, however it was cut or packed."""

import itertools

import numpy as np

from gramfold._engine.blocks import shared, task, tree
from gramfold._engine.execute import compute
from gramfold._engine.memory import Budget
from gramfold._engine.stage import Stage
from gramfold._text.ids import TokenIds, places_of, segment_ids, token_ids
from gramfold._tokens.sampling import HASH_RANGE, sampled_passages
from gramfold._types import Array

_PASSAGE = 32  # places; a run so long does not come twice by chance
_SAMPLE = 20_000  # passages of the new text


def held_places(segment: Stage, vocabulary: Stage, budget: Budget) -> float:
    """About how many of the segment's places start a passage that the vocabulary's text has too.

    A passage counts once, however often it is repeated.
    """
    places = len(segment.array("ids"))
    share = min(1.0, _SAMPLE / places)
    largest = int(share * HASH_RANGE) - 1

    def sample(ids: object, length: int, among: object) -> Array:
        ranges = itertools.pairwise(budget.bounds(length, 4))
        tasks = [task(_passages, *each, largest, after=[ids, among]) for each in ranges]
        return np.asarray(compute([tree(tasks, np.union1d)])[0])

    new = sample(task(segment_ids, [segment], vocabulary), places, None)
    return len(sample(task(token_ids, vocabulary), places_of(vocabulary), shared(new))) / share


def _passages(start: int, stop: int, largest: int, ids: TokenIds, among: Array | None) -> Array:
    hashes = sampled_passages(ids[start : stop + _PASSAGE - 1], _PASSAGE, np.uint64(largest))
    return np.unique(hashes if among is None else hashes[np.isin(hashes, among)])
