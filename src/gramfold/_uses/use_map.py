"""The map from a word's uses to its vector, fitted on a sample of a model's corpus.

Queries come through here, so loading it imports neither Dask nor numba.
"""

from collections.abc import Callable

import numpy as np

from gramfold._engine.stage import Stage
from gramfold._stack.stack import Stack
from gramfold._tokens.marks import LINE_END
from gramfold._types import Array
from gramfold._uses.kernels import USE_SCALE, fit_use_map, frequency_weights

# A million tokens from all over the corpus. Four times as many fit the map no better.
_STRETCHES, _STRETCH_TOKENS = 32, 2**15


def use_weights(stack: Stack) -> Array:
    """The weight of each word of the vocabulary when it stands near a use."""
    return frequency_weights(
        stack.vocabulary.array("counts")[:], stack.vocabulary.summary["tokens"], USE_SCALE
    )


def corpus_sample(vocabulary: Stage) -> Array:
    """Evenly spaced stretches of the corpus's ids, or all of them if they are few."""
    from gramfold._text.ids import token_ids  # it needs numba

    ids = token_ids(vocabulary)
    if len(ids) <= _STRETCHES * _STRETCH_TOKENS:
        return ids[:]
    starts = [len(ids) * index // _STRETCHES for index in range(_STRETCHES)]
    return np.concatenate([np.r_[ids[at : at + _STRETCH_TOKENS], LINE_END] for at in starts])


def use_map_of(stack: Stack, rows_of: Callable[[Array], Array]) -> Array:
    """`rows_of` gives the word vectors of some ranks."""
    return fit_use_map(corpus_sample(stack.vocabulary), use_weights(stack), rows_of)
