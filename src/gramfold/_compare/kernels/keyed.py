"""Rows in order of a key, as the shuffle moves them."""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from gramfold._types import Array


class Keyed(NamedTuple):
    keys: Array
    rows: Array


def split_keyed(keyed: Keyed, cuts: Sequence[int]) -> Iterator[Keyed]:
    bounds = [0, *np.searchsorted(keyed.keys, cuts).tolist(), len(keyed.keys)]
    for start, stop in itertools.pairwise(bounds):
        yield Keyed(keyed.keys[start:stop], keyed.rows[start:stop])


def joined(pieces: Sequence[Keyed]) -> Keyed:
    """Rows with equal keys keep their order."""
    keys, rows = map(np.concatenate, zip(*pieces, strict=True))
    order = np.argsort(keys, kind="stable")
    return Keyed(keys[order], rows.take(order, axis=0))


def summed(pieces: Sequence[Keyed]) -> Keyed:
    """One row for each key: the sum of its rows."""
    keys, rows = joined(pieces)
    starts = np.flatnonzero(np.diff(keys, prepend=-1))
    return Keyed(keys[starts], np.add.reduceat(rows, starts))
