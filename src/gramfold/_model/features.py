"""Vectors for unknown words from the context groups that read a word's string."""

from collections.abc import Sequence

import numpy as np

from gramfold._contexts.group import StringGroup
from gramfold._contexts.kernels.weighting import weigh
from gramfold._kernels.projection import dense
from gramfold._model.rows import Rows
from gramfold._stack.stack import Stack
from gramfold._tokens.cases import CaseVariants
from gramfold._tokens.marks import UNKNOWN
from gramfold._types import Array, Sparse


def has_features(stack: Stack) -> bool:
    """A refined layer is no function of the table's rows, so it cannot use a new row."""
    is_refined = any(stored.settings.sweeps for stored in stack.layers)
    return not is_refined and any(isinstance(each.group, StringGroup) for each in stack.groups)


class FeatureSpeller:
    """Gives an unknown word a row of the table, and sends it through the word layers.

    The row has the word's own suffixes and shape. Where case is pooled and a variant of the word
    is known, it also has that variant's counted contexts; otherwise it has none.
    """

    def __init__(self, stack: Stack, words: Array, vectors: Rows) -> None:
        """`stack` has only word layers and `has_features`; `vectors` are those of its `words`."""
        self._words, self._vectors = words, vectors
        self._groups = stack.groups
        self._features: list[list[str]] = [
            each.counts.array("features")[:].tolist() if isinstance(each.group, StringGroup) else []
            for each in stack.groups
        ]
        projections = (stored.projection() for stored in stack.layers)
        self._layers = [
            (each.matrix(np.float32), each.without_components()) for each in projections
        ]
        self._is_linear = not any(stored.settings.normalize for stored in stack.layers)
        self._variants = CaseVariants(words.tolist()) if stack.window.pools_case else None

    def __call__(self, words: Sequence[str]) -> tuple[Array, Array]:
        """n × k vectors, and which words have one. A word of which nothing is known gets zeros."""
        vectors = self._from_strings(words)
        heads = self._variants.heads_of(words) if self._variants else np.full(len(words), UNKNOWN)
        if len(varied := np.flatnonzero(heads >= 0)):
            # The table need not be at hand: a linear layer lets us exchange the string's part of
            # the head's vector. After normalising, that part's size is lost, and the head's stays.
            known = self._vectors.take(heads[varied])
            change = vectors[varied] - self._from_strings(self._words[heads[varied]].tolist())
            vectors[varied] = known + change if self._is_linear else known
        return vectors, np.asarray(vectors.any(axis=1))

    def _from_strings(self, words: Sequence[str]) -> Array:
        rows = self._table_rows(words)
        for matrix, projection in self._layers:
            rows = projection.rotate(projection.renormalize(rows @ matrix))
        return dense(rows)

    def _table_rows(self, words: Sequence[str]) -> Sparse:
        import scipy.sparse  # slow to import, and most queries never come here

        blocks = []
        for each, features in zip(self._groups, self._features, strict=True):
            if isinstance(each.group, StringGroup):
                unused_totals = np.ones(len(features))  # a string group weighs each row by itself
                rows = each.group.rows(words, features)
                blocks.append(weigh(rows, unused_totals, len(words), each.group.weighting))
            else:
                blocks.append(scipy.sparse.csr_matrix((len(words), each.columns), dtype=np.float32))
        return scipy.sparse.hstack(blocks, format="csr")
