"""The Gram XᵀX of a phrase layer's input rows, without the rows."""

import itertools

import numpy as np
import scipy.sparse

from gramfold._base.types import Array, Block
from gramfold._linalg.jit import compiled
from gramfold._linalg.kernels import csr_arrays

_SLAB_VALUES = 2**21
PAIR_GRAM_BYTES = 20 * _SLAB_VALUES  # a slab of rows, its float64 copy, and its partners' sums


def ngram_gram(ngrams: Array, table: Block, share: int = 0, shares: int = 1) -> Array:
    """The Gram of the rows [table[w] for w in ngram], without building them.

    Its block (a, b) is Wᵀ·N·W, where N counts the word pairs at places a and b. The work can be
    dealt out in `shares`, which add up to the Gram.
    """
    width = table.shape[1]
    span = ngrams.shape[1]
    total = np.zeros((span, width, span, width))
    for a, b in itertools.combinations_with_replacement(range(span), 2):
        # Each pair is filed under its more frequent word: there are fewer of those, and the
        # partner's row, which is added once per pair, is the sparser one.
        is_own = np.minimum(ngrams[:, a], ngrams[:, b]) % shares == share
        first, second = ngrams[is_own, a], ngrams[is_own, b]
        forward = first <= second
        total[a, :, b] = _pair_product(first[forward], second[forward], table)
        if not forward.all():
            total[a, :, b] += _pair_product(second[~forward], first[~forward], table).T
        total[b, :, a] = total[a, :, b].T
    return total.reshape(span * width, span * width)


def _pair_product(leads: Array, partners: Array, table: Block) -> Array:
    """Σ table[lead]ᵀ·table[partner], in float64."""
    ones, shape = np.ones(len(leads), np.int32), (table.shape[0],) * 2
    pairs = csr_arrays(scipy.sparse.csr_matrix((ones, (leads, partners)), shape))
    out = np.zeros((table.shape[1], table.shape[1]))
    if not isinstance(table, np.ndarray):
        _sparse_pair_product(*pairs, *csr_arrays(table), out)
        return out
    indptr, partners, counts = pairs
    used = np.flatnonzero(np.diff(indptr))
    step = max(1, _SLAB_VALUES // table.shape[1])
    for start in range(0, len(used), step):
        leads = used[start : start + step]
        out += table[leads].T @ _partner_sums(leads, indptr, partners, counts, table)
    return out


@compiled
def _sparse_pair_product(
    pair_indptr: Array,
    partners: Array,
    counts: Array,
    indptr: Array,
    indices: Array,
    data: Array,
    out: Array,
) -> None:
    sums = np.zeros(len(out))
    for lead in range(len(pair_indptr) - 1):
        if pair_indptr[lead] < pair_indptr[lead + 1]:
            sums[:] = 0
            for pair in range(pair_indptr[lead], pair_indptr[lead + 1]):
                partner, count = partners[pair], counts[pair]
                for at in range(indptr[partner], indptr[partner + 1]):
                    sums[indices[at]] += count * data[at]
            for at in range(indptr[lead], indptr[lead + 1]):
                row, value = indices[at], data[at]
                for column in range(len(sums)):
                    out[row, column] += value * sums[column]


@compiled
def _partner_sums(
    leads: Array, indptr: Array, partners: Array, counts: Array, table: Array
) -> Array:
    sums = np.zeros((len(leads), table.shape[1]))
    for row, lead in enumerate(leads):
        for pair in range(indptr[lead], indptr[lead + 1]):
            partner, count = partners[pair], counts[pair]
            for column in range(table.shape[1]):
                sums[row, column] += count * table[partner, column]
    return sums
