"""One fitted layer of a stored model."""

from typing import Any

import numpy as np

from gramfold._engine.arrays import StoredArray, StoredSparse
from gramfold._engine.memory import Budget
from gramfold._model.keys import Keys, Vocabulary
from gramfold._pretrained.stored import all_rows
from gramfold._stack.stack import Stack
from gramfold._types import Array

_READING = Budget(block_bytes=2**25, threads=1)


def lazy_matrix(matrix: StoredArray | StoredSparse) -> Any:
    from gramfold._layers.lazy import read_matrix

    return read_matrix(matrix, _READING)


def lazy_table(stack: Stack) -> Any:
    from gramfold._layers.lazy import table_of

    return table_of(stack, _READING)


class FittedLayer:
    """A layer's rows and what was fitted on them. Matrices with a row per key are Dask arrays."""

    def __init__(self, stack: Stack, vocabulary: Vocabulary) -> None:
        self._stack = stack
        self._vocabulary = vocabulary

    @property
    def span(self) -> int:
        return self._stack.span

    @property
    def keys(self) -> Keys:
        """The word or phrase of each row."""
        return Keys(self._vocabulary, self._stack.ngrams)

    @property
    def word_ids(self) -> Any:
        """n × span: each row's words, as indices into `Model.words`."""
        import dask.array as da

        if (ngrams := self._stack.ngrams) is None:
            return da.arange(len(self._vocabulary), dtype=np.int32)[:, None]
        return lazy_matrix(ngrams)

    @property
    def inputs(self) -> Any:
        """n × d: the matrix that was decomposed."""
        from gramfold._layers.lazy import inputs_of

        return inputs_of(self._stack.built(), _READING)

    @property
    def svd1(self) -> Any:
        """n × k: the rows before rotation."""
        from gramfold._layers.lazy import svd1_of

        return svd1_of(self._stack.built(), _READING)

    @property
    def vectors(self) -> Any:
        """n × k: the finished rows."""
        return lazy_matrix(all_rows(self._stack))

    @property
    def components(self) -> Array:
        """k × d: the right singular vectors."""
        return self._stack.built().top.stages["svd"].array("components")[:]

    @property
    def singular_values(self) -> Array:
        return self._stack.built().top.stages["svd"].array("singular_values")[:]

    def __repr__(self) -> str:
        rows, dim = all_rows(self._stack).shape
        return f"<layer of span {self.span}: {rows:,} × {dim}>"
