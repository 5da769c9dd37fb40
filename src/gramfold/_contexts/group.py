"""What every context group offers, and the two ways in which a group gets its counts."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from gramfold._contexts.kernels.neighbourhood import Neighbourhood
from gramfold._contexts.kernels.weighting import Weighting
from gramfold._engine.stage import Stage
from gramfold._recipe import GroupSettings, Recipe
from gramfold._types import Array, Sparse


class ContextGroup(ABC):
    name: str
    weighting: Weighting
    most_columns: int
    unit = 1  # the stored count of one occurrence at full weight

    @abstractmethod
    def key_fields(self) -> dict[str, Any]:
        """Every setting that changes the group's counts, and no other."""

    @abstractmethod
    def labels(self, words: Sequence[str], counts: Stage) -> list[str]:
        """What each column stands for, given the vocabulary and the group's stored counts."""

    @abstractmethod
    def expected_entries(self, tokens: int, words: int) -> float:
        """The non-zero counts that are typical of a corpus of this size."""


class NeighbourGroup(ContextGroup):
    """Counts the words that stand around each use of a word."""

    around: Neighbourhood
    subsample = 0.0
    seed = 0

    def __init__(self, recipe: Recipe) -> None:
        # Words that differ only in letter case then share one row of counts, and one column.
        self.pools_case = recipe.keep_case and recipe.pool_case

    def expected_pairs(self, tokens: int) -> float:
        """The pairs of words that are counted. Subsampling drops about half of the tokens."""
        places = np.count_nonzero(self.around.left + self.around.right)
        return float(places * tokens * (0.5 if self.subsample else 1))

    def expected_entries(self, tokens: int, words: int) -> float:
        # In English, a cell holds three pairs or more, and at most one cell in eight is filled.
        return min(self.expected_pairs(tokens) / 3, words * self.most_columns / 8)

    def _side_labels(self, words: Sequence[str], side: str) -> list[str]:
        contexts = [*words[: self.around.contexts], *["<edge>"] * self.around.edges]
        return [f"{context} ({side})" for context in contexts] if side else contexts


class StringGroup(ContextGroup):
    """Reads features off a word's string, so that an unknown word has a row too."""

    _TYPICAL_FEATURES = 4

    def __init__(self, settings: GroupSettings, recipe: Recipe, words: int) -> None:
        self.name, self.most_columns = settings.kind, settings.contexts
        self.weighting = Weighting("counts", normalized_sides=1, factor=settings.weight)

    @abstractmethod
    def features(self, word: str) -> Iterable[str]:
        """The word's distinct features."""

    def key_fields(self) -> dict[str, Any]:
        return {"group": self.name, "contexts": self.most_columns}

    def labels(self, words: Sequence[str], counts: Stage) -> list[str]:
        return list(counts.array("features")[:])

    def expected_entries(self, tokens: int, words: int) -> float:
        return self._TYPICAL_FEATURES * words

    def choose_features(self, words: Sequence[str], word_counts: Array) -> list[str]:
        """The features that the most words have, with ties in order of appearance."""
        found = Counter(feature for word in words for feature in self.features(word))
        return [feature for feature, _ in found.most_common(self.most_columns)]

    def rows(self, words: Sequence[str], features: Sequence[str]) -> Sparse:
        """Words × features, with a 1 where the word has the feature."""
        import scipy.sparse  # slow to import, and most queries never come here

        column_of = {feature: column for column, feature in enumerate(features)}
        indptr, indices = [0], []
        for word in words:
            indices += sorted(column_of[each] for each in self.features(word) if each in column_of)
            indptr.append(len(indices))
        entries = (np.ones(len(indices), np.int32), np.array(indices, np.int32), indptr)
        return scipy.sparse.csr_matrix(entries, (len(words), len(features)))
