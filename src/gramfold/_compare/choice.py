"""Which words are compared, and the words of like frequency that each is set against."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy.sparse

from gramfold._compare.census import Census
from gramfold._compare.groups import Group
from gramfold._compare.targets import Targets
from gramfold._errors import UsageError
from gramfold._types import Array

LEAST_USES, LEAST_UNITS = 5, 2  # for a group to take part in a word's test
# Unless it is named, a rarer word is not tested: it could hardly be found, but would raise every q.
LEAST_TOTAL_USES = 20
PEERS = 100


class Choice(NamedTuple):
    """The targets that are measured. A *word's number* is its place here."""

    targets: Array  # their ids: first those that are tested, and then those that are only peers
    uses: Array  # targets × groups
    peers: Array  # the numbers of each tested word's peers; it may be among them itself

    @property
    def tested(self) -> int:
        return len(self.peers)


def uses_by_group(census: Census, groups: Sequence[Group]) -> scipy.sparse.csr_matrix:
    """targets × groups"""
    return scipy.sparse.vstack([census.uses[group.key] for group in groups]).T.tocsr()


def choose_words(census: Census, groups: Sequence[Group], targets: Targets, known: int) -> Choice:
    """The first `known` targets are the words of the model, and only those can be peers."""
    uses, totals = uses_by_group(census, groups), census.totals()
    is_shared = np.asarray((uses >= LEAST_USES).sum(axis=1)).ravel() >= 2
    tested = np.array(targets.named or np.flatnonzero(is_shared & (totals >= LEAST_TOTAL_USES)))
    if not len(tested):
        raise UsageError(
            f"no word of the model has {LEAST_TOTAL_USES} uses, with {LEAST_USES} in each of two "
            "groups; give more text, make fewer groups, or name the words with --words"
        )
    pool = np.flatnonzero(is_shared[:known])
    pool = pool[np.argsort(totals[pool], kind="stable")]
    count = min(PEERS, len(pool))
    low, high = (np.searchsorted(totals[pool], totals[tested], side) for side in ("left", "right"))
    firsts = np.clip((low + high - count) // 2, 0, len(pool) - count)
    peers = pool[firsts[:, None] + np.arange(count)]
    is_peer = np.bincount(peers.ravel(), minlength=len(targets)) > 0
    is_peer[tested] = False
    chosen = np.r_[tested, np.flatnonzero(is_peer)]
    numbers = np.zeros(len(targets), np.int32)
    numbers[chosen] = np.arange(len(chosen))
    return Choice(chosen, uses[chosen].toarray(), numbers[peers])
