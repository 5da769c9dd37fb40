"""Text as a weighted sum of word vectors. Queries use this, so it needs no numba."""

import numpy as np

from gramfold._kernels.types import Array

# The frequency at which a word counts half, in a whole text and in the neighbourhood of one word.
DOCUMENT_SCALE = 1e-3
CONTEXT_SCALE = 1e-4


def frequency_weights(counts: Array, tokens: int, scale: float) -> Array:
    """a / (a + p) for words of corpus frequency p (Arora, Liang and Ma 2017), with a = `scale`."""
    weights: Array = (scale / (scale + counts / tokens)).astype(np.float32)
    return weights
