"""The map from a word's uses to its vector, fitted on a sample of a model's corpus.

Queries come through here, so loading it imports neither Dask nor numba.
"""

from collections.abc import Callable

import numpy as np

from gramfold._kernels.types import LINE_END, Array
from gramfold._kernels.uses import USE_SCALE, fit_use_map, frequency_weights
from gramfold._stages.stack import Stack
from gramfold._store.stage import Stage

# A million tokens from all over the corpus. Four times as many fit the map no better.
_STRETCHES, _STRETCH_TOKENS = 32, 2**15


def use_weights(stack: Stack) -> Array:
    """The weight of each word of the vocabulary when it stands near a use."""
    return frequency_weights(
        stack.tokens.array("counts")[:], stack.tokens.summary["tokens"], USE_SCALE
    )


def corpus_sample(tokens: Stage) -> Array:
    """Evenly spaced stretches of the corpus's ids, or all of them if they are few."""
    from gramfold._stages.ids import token_ids  # it needs numba

    ids = token_ids(tokens)
    if len(ids) <= _STRETCHES * _STRETCH_TOKENS:
        return ids[:]
    starts = [len(ids) * index // _STRETCHES for index in range(_STRETCHES)]
    return np.concatenate([np.r_[ids[at : at + _STRETCH_TOKENS], LINE_END] for at in starts])


def use_map_of(stack: Stack, rows_of: Callable[[Array], Array]) -> Array:
    """`rows_of` gives the word vectors of some ranks."""
    return fit_use_map(corpus_sample(stack.tokens), use_weights(stack), rows_of)
