"""Pool the vectors of a text's tokens into one row."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from gramfold._kernels.projection import normalize_rows
from gramfold._kernels.text import TextRules
from gramfold._kernels.types import LINE_END, Array
from gramfold._model.lookup import Origin, WordLookup
from gramfold._model.windows import TextModel, TokenRows, split_piece

POOLS = ("none", "max", "mean", "weighted")
_BLOCK_VALUES = 2**21  # of pooled rows at once: a piece of text may hold a million empty lines


@dataclass
class Tally:
    """What was met while a text was embedded."""

    tokens: int = 0
    unknown: int = 0  # tokens outside the vocabulary
    spelled: int = 0  # those of them that got a vector from their spelling
    empty: int = 0  # pooled rows of zeros

    def add_tokens(self, origins: Array) -> None:
        self.tokens += len(origins)
        self.unknown += int(np.count_nonzero(origins != Origin.TABLE))
        self.spelled += int(np.count_nonzero(origins == Origin.SPELLING))


def pooled_rows(
    model: TextModel, pieces: Iterable[bytes], token_lists: bool, pool: str, tally: Tally
) -> Iterator[Array]:
    """Blocks of float32 rows, one row for each line. A line without a usable word gives zeros."""
    if pool == "weighted":
        blocks = _weighted_rows(model.words, pieces, model.rules(token_lists), tally)
    else:
        pooler = _Pooler(pool, model.dim, tally)
        blocks = map(pooler.add, model.token_rows(pieces, token_lists))
    for block in blocks:
        tally.empty += len(block) - int(np.count_nonzero(block.any(axis=1)))
        yield block


def _weighted_rows(
    words: WordLookup, pieces: Iterable[bytes], rules: TextRules, tally: Tally
) -> Iterator[Array]:
    """The weighted mean of each line's word vectors, less that of the corpus, at unit length."""
    import scipy.sparse

    # The sum of w·(x − centre) has the direction of the weighted mean less the centre, so no total
    # of the weights is needed, and a line that goes on in the next piece leaves only its sum.
    open_sum = np.zeros(words.dim)
    for text in pieces:
        ids, distinct = split_piece(text, rules)
        addends, origins = words.document_addends(distinct)
        is_token = ids >= 0
        tokens = ids[is_token]
        tally.add_tokens(origins[tokens])
        bounds = np.r_[0, np.cumsum(is_token)[ids == LINE_END], len(tokens)]
        # A row for each line that the piece ends, and one for the line that it leaves open.
        lines = scipy.sparse.csr_matrix(
            (np.ones(len(tokens), np.float32), tokens, bounds), (len(bounds) - 1, len(distinct))
        )
        ended, step = len(bounds) - 2, max(1, _BLOCK_VALUES // words.dim)
        for start in range(0, ended, step):
            sums = lines[start : min(start + step, ended)] @ addends
            sums[0] += open_sum
            open_sum[:] = 0
            yield normalize_rows(sums)
        open_sum += (lines[ended] @ addends)[0]


class _Pooler:
    """Turns blocks of token rows into one row for each line; a line may span many blocks."""

    def __init__(self, pool: str, dim: int, tally: Tally) -> None:
        self._tally = tally
        self._is_max = pool == "max"
        self._line = 0
        self._open, self._open_count = np.zeros(dim), 0

    def add(self, block: TokenRows) -> Array:
        """The rows of the lines that this block ends."""
        self._tally.add_tokens(block.origins)
        combine = np.maximum if self._is_max else np.add
        lines = block.lines - self._line
        pooled = np.zeros((block.lines_ended - self._line + 1, len(self._open)))
        counts = np.bincount(lines, minlength=len(pooled))
        if len(lines):
            starts = np.flatnonzero(np.diff(lines, prepend=-1))
            pooled[lines[starts]] = combine.reduceat(block.vectors, starts, axis=0)
        if self._open_count:
            pooled[0] = combine(pooled[0], self._open) if counts[0] else self._open
            counts[0] += self._open_count
        self._line, self._open, self._open_count = block.lines_ended, pooled[-1], counts[-1]
        scale = 1 if self._is_max else np.maximum(counts[:-1, None], 1)
        return (pooled[:-1] / scale).astype(np.float32)
