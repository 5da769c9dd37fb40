"""Text as a weighted sum of word vectors: a whole text, or the neighbourhood of a word's use.

Queries come through here, so loading it imports neither Dask nor numba.
"""

from collections.abc import Callable, Sequence

import numpy as np
import regex

from gramfold._base.types import Array, Block, dense
from gramfold._engine.stage import Stage
from gramfold._linalg.projection import normalize_rows
from gramfold._text.tokenizers import LINE_END, UNKNOWN

# The frequency at which a word counts half, in a whole text and in the neighbourhood of one word.
DOCUMENT_SCALE = 1e-3
CONTEXT_SCALE = 1e-4
USE_SCALE = 1e-2  # when a word's vector is to be found from its neighbours
LONGEST_TERM = 20  # in tokens
USE_REACH = 5  # places on each side of a use
# The map from uses to vectors is fitted on words with about as many uses as it will be given.
_LEAST_USES, _MOST_USES = 5, 30

# Whitening damps only the strongest directions. Levelling all of them clusters hardly better, and
# costs a classifier with few labels three points.
_DAMPED_DIRECTIONS, _DAMPING_POWER = 15, 0.75
_WHITENING_WORDS = 2**14  # the most frequent; they settle those directions, and queries stay quick
_CONTENT = regex.compile(r"[\p{L}\p{N}\p{So}]")  # a letter, a digit, or a symbol such as an emoji

_SAMPLED_TOKENS = 2**20  # four times as many fit the map from uses to vectors no better
_STRETCHES = 32


def frequency_weights(counts: Array, tokens: int, scale: float) -> Array:
    """a / (a + p) for words of corpus frequency p (Arora, Liang and Ma 2017), with a = `scale`."""
    weights: Array = (scale / (scale + counts / tokens)).astype(np.float32)
    return weights


class TextWeighting:
    """How word vectors make a text's: it points along whitened(Σ weight · (vector − centre)).

    That is linear, so the sums of a text's parts add up, and an export can fold it into its rows.
    """

    def __init__(
        self, table: Block, words: Array, counts: Array, weights: Array, whiten: bool
    ) -> None:
        """`table` has the vectors of `words`, and `weights` say how much their frequency allows."""
        self._whiten = whiten
        self.weights = weights * self.are_counted(words.tolist())
        masses = self.weights * counts
        masses = (masses / (masses.sum() or 1)).astype(np.float32)
        self.centre = masses @ table
        self._directions, self._losses = np.empty((len(self.centre), 0)), np.empty(0)
        if whiten:
            frequent = slice(_WHITENING_WORDS)
            rows = (dense(table[frequent]) - self.centre) * np.sqrt(masses[frequent, None])
            self._directions, self._losses = _damping(rows.T @ rows)

    def are_counted(self, words: Sequence[str]) -> Array:
        """With whitening, punctuation is not."""
        if not self._whiten:
            return np.ones(len(words), bool)
        return np.array([word.isalnum() or bool(_CONTENT.search(word)) for word in words], bool)

    def whitened(self, rows: Array) -> Array:
        # In double precision, since BLAS rounds by a row's place and equal texts must tie.
        taken = (rows @ self._directions * self._losses) @ self._directions.T
        return np.asarray(rows - taken, np.float32)


def _damping(covariance: Array) -> tuple[Array, Array]:
    """The strongest directions, but at most a quarter of all, and the share that each loses."""
    variances, directions = np.linalg.eigh(covariance.astype(np.float64))
    variances, directions = variances[::-1], directions[:, ::-1]
    rank = int(np.count_nonzero(variances > 1e-5 * variances[0]))
    count = min(_DAMPED_DIRECTIONS, rank // 4)
    kept = (variances[count] / variances[:count]) ** _DAMPING_POWER
    return directions[:, :count].copy(), 1 - kept


def beyond_line(is_end: Array, left: int) -> Array:
    """Whether each place is a line end or lies behind one, seen from after `left` columns."""
    before, after = is_end[:, :left][:, ::-1], is_end[:, left:]
    outwards = np.logical_or.accumulate
    return np.hstack([outwards(before, axis=1)[:, ::-1], outwards(after, axis=1)])


def neighbourhoods(ids: Array, starts: Array, length: int = 1, reach: int = USE_REACH) -> Array:
    """The words around n uses, each of `length` tokens from one of `starts`.

    `ids` holds ranks and the negative marks. The result is n × 2·reach: the left side and then
    the right, each from the nearest place. It is negative wherever a place holds no known word of
    the use's own line.
    """
    steps = np.arange(1, reach + 1)
    sides = []
    for places in (starts[:, None] - steps, starts[:, None] + length - 1 + steps):
        side = ids.take(places, mode="clip")
        is_end = (places < 0) | (places >= len(ids)) | ((side < 0) & (side != UNKNOWN))
        sides.append(np.where(np.logical_or.accumulate(is_end, axis=1), LINE_END, side))
    return np.hstack(sides)


def context_sums(
    around: Array,
    owners: Array,
    count: int,
    weights: Array,
    rows_of: Callable[[Array], Array],
    decay: float = 1,
) -> Array:
    """count × k: for each owner, the sum of the words around its uses, each times its weight and
    divided by its distance to the power `decay`.

    `around` comes from `neighbourhoods`, and `owners` has a number below `count` for each of its
    rows. `weights` has an entry for every rank, and `rows_of` gives the vectors of some ranks.
    """
    import scipy.sparse

    uses, places = np.nonzero(around >= 0)
    ranks = around[uses, places]
    is_used = np.bincount(ranks, minlength=len(weights)) > 0
    columns = (np.cumsum(is_used) - 1)[ranks]
    shape = count, np.count_nonzero(is_used)
    distances = (places % (around.shape[1] // 2) + 1).astype(np.float32)
    factors = weights[ranks] / distances**decay
    matrix = scipy.sparse.csr_matrix((factors, (owners[uses], columns)), shape)
    return np.asarray(matrix @ rows_of(np.flatnonzero(is_used)))


def fit_use_map(vocabulary: Stage, rows_of: Callable[[Array], Array]) -> Array:
    """The k × k matrix from a word's unit context sum to its vector (Khodak et al. 2018).

    It is fitted by ridge regression on the words of a sample of the corpus.
    """
    ids, weights = corpus_sample(vocabulary), use_weights(vocabulary)
    places = np.flatnonzero(ids >= 0)
    places = places[np.argsort(ids[places], kind="stable")]
    counts = np.bincount(ids[places], minlength=1)
    uses = counts[ids[places]]
    nth_use = np.arange(len(places)) - (np.cumsum(counts) - counts)[ids[places]]
    # Of a frequent word, evenly spaced uses are taken.
    is_taken = nth_use % -(-uses // _MOST_USES) == 0
    places = places[is_taken & (uses >= min(_LEAST_USES, counts.max()))]
    words, owners = np.unique(ids[places], return_inverse=True)
    around = neighbourhoods(ids, places)
    around[around == ids[places, None]] = UNKNOWN  # a new word has no vector to help itself with
    sums = normalize_rows(context_sums(around, owners, len(words), weights, rows_of))
    # The penalty pulls towards the identity, so a tiny corpus falls back on the plain sum.
    identity = np.eye(sums.shape[1])
    targets = normalize_rows(rows_of(words))
    matrix: Array = np.linalg.solve(sums.T @ sums + identity, sums.T @ targets + identity)
    return matrix.astype(np.float32)


def vectors_from_sums(sums: Array, use_map: Array) -> Array:
    """Unit vectors in the words' space, from n × k context sums. A zero row stays zero."""
    return normalize_rows(normalize_rows(sums).astype(np.float32) @ use_map)


def starts_of(ids: Array, run: Sequence[int]) -> Array:
    """The places at which these ids stand one after another."""
    starts = np.flatnonzero(ids[: max(len(ids) - len(run) + 1, 0)] == run[0])
    for step, each in enumerate(run[1:], 1):
        starts = starts[ids[starts + step] == each]
    return starts


def use_weights(vocabulary: Stage) -> Array:
    """The weight of each word when it stands near a use."""
    return frequency_weights(vocabulary.array("counts")[:], vocabulary.summary["tokens"], USE_SCALE)


def corpus_sample(vocabulary: Stage, tokens: int = _SAMPLED_TOKENS) -> Array:
    """Evenly spaced stretches of the corpus's ids, or all of them if they are few."""
    from gramfold._model.ids import token_ids  # it needs numba

    ids = token_ids(vocabulary)
    if len(ids) <= tokens:
        return ids[:]
    starts = [len(ids) * index // _STRETCHES for index in range(_STRETCHES)]
    length = tokens // _STRETCHES
    return np.concatenate([np.r_[ids[at : at + length], LINE_END] for at in starts])
