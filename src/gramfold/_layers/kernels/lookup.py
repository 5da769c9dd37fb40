"""A layer's input rows: the vectors of an n-gram's pieces, side by side."""

import numpy as np
import scipy.sparse

from gramfold._kernels.jit import bare
from gramfold._kernels.sparse import csr_arrays
from gramfold._stack.kernels.encoder import Encoder
from gramfold._types import Array, Block


def side_by_side(
    ngrams: Array, below: Block | Encoder, weights: tuple[float, ...], sparse: bool
) -> Block:
    """`below` is a table of word vectors, or the encoder of a phrase layer."""
    factors = np.array(weights, np.float32)
    if sparse and not isinstance(below, Encoder):
        slots = [below[words] * factor for words, factor in zip(ngrams.T, factors, strict=True)]
        return scipy.sparse.hstack(slots, format="csr")
    if isinstance(below, Encoder | np.ndarray):
        pieces = below(ngrams) if isinstance(below, Encoder) else below[ngrams]
        rows = pieces.reshape(len(ngrams), len(factors), -1) * factors[:, None]
    else:
        rows = np.zeros((*ngrams.shape, below.shape[1]), np.float32)
        _fill(rows, ngrams, factors, *csr_arrays(below))
    return rows.reshape(len(ngrams), -1)


@bare
def _fill(
    rows: Array, ngrams: Array, factors: Array, indptr: Array, indices: Array, data: Array
) -> None:
    for row in range(len(ngrams)):
        for slot in range(ngrams.shape[1]):
            word = ngrams[row, slot]
            for at in range(indptr[word], indptr[word + 1]):
                rows[row, slot, indices[at]] = factors[slot] * data[at]
