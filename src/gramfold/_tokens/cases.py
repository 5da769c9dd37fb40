"""Case variants: the words of a vocabulary that differ only in letter case."""

from collections.abc import Iterator, Sequence

import numpy as np

from gramfold._tokens.marks import UNKNOWN
from gramfold._tokens.rules import TextRules
from gramfold._types import Array

lower_case = TextRules(keep_case=False).normalize


class CaseVariants:
    """The most frequent variant of a word is its head, and stands for all of them."""

    def __init__(self, words: Sequence[str]) -> None:
        """`words` is the vocabulary, most frequent first."""
        self._head_by_form: dict[str, int] = {}
        heads = (self._head_by_form.setdefault(lower_case(w), at) for at, w in enumerate(words))
        self.heads = np.fromiter(heads, np.int32, len(words))

    def heads_of(self, words: Sequence[str]) -> Array:
        """The rank of each word's head, or UNKNOWN if the vocabulary has no variant of it."""
        return np.array([self._head_by_form.get(lower_case(w), UNKNOWN) for w in words], np.int32)


def variants_of(heads: Array, wanted: Array) -> Iterator[tuple[Array, Array]]:
    """The ranks of all variants of the `wanted` heads, and each one's place in `wanted`.

    Both `wanted` and the ranks ascend. Each round that is yielded has a head at most once.
    """
    ranks = np.flatnonzero(np.isin(heads, wanted))
    while len(ranks):
        first = np.sort(np.unique(heads[ranks], return_index=True)[1])
        yield ranks[first], np.searchsorted(wanted, heads[ranks[first]])
        ranks = np.delete(ranks, first)
