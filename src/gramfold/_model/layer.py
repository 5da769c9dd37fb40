"""One layer of a finished model: its rows by their keys, and the vector of any word or phrase."""

import functools
import math
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace
from itertools import compress
from typing import Any, NamedTuple

import numpy as np

from gramfold._base.errors import UsageError, warn
from gramfold._base.recipe import whole_number
from gramfold._base.table import Table, quoted
from gramfold._base.types import Array
from gramfold._engine.memory import Budget
from gramfold._model.contents import Contents, Matrix
from gramfold._model.encoder import PhraseMap
from gramfold._model.keys import Keys
from gramfold._model.lookup import Rows, VectorOrigin, WordLookup, row_blocks
from gramfold._model.pooling import TextModel
from gramfold._model.resamples import Resamples

Tokens = Sequence[str]
READING = Budget(block_bytes=2**25, threads=1)  # for the blocks of a Dask array
NEIGHBOR_COLUMNS = ("key", "cosine", "count")
_NAMED_WORDS = 3  # in one message


class NoVectorError(UsageError, KeyError):
    """A word has no vector. It is also a KeyError, since a model is indexed like a dict."""

    __str__ = Exception.__str__  # KeyError would put the message in quotes


class KeyedRows(NamedTuple):
    keys: Sequence[str]  # a phrase's or term's tokens are joined by one space
    dim: int
    blocks: Callable[[], Iterable[Array]]  # each call starts again


class Neighbors(Table):
    """A list of (key, cosine) pairs. Printed, as records and as a DataFrame, it has more columns.

    `count` is how often the corpus uses a word or term, and None where that is not known.
    """

    def __init__(
        self, rows: Sequence[tuple[Any, ...]], columns: Sequence[str] = NEIGHBOR_COLUMNS
    ) -> None:
        super().__init__(columns[:2], (row[:2] for row in rows))
        self._all_columns = columns
        self._details = {row[0]: row[2:] for row in rows}  # by key, as the list may be sorted

    def in_full(self) -> Table:
        return Table(self._all_columns, (pair + self._details[pair[0]] for pair in self))

    def _cells(self) -> list[list[str]]:
        """Without the columns of which nothing is known."""
        full, details = self.in_full(), zip(*self._details.values(), strict=True)
        is_shown = [True, True, *(any(value is not None for value in each) for each in details)]
        return [list(compress(row, is_shown)) for row in full._cells()]

    def to_records(self) -> list[dict[str, Any]]:
        return self.in_full().to_records()

    def to_pandas(self) -> Any:
        return self.in_full().to_pandas()


def lazy(*parts: Matrix) -> Any:
    """These matrices, one below the other, as a Dask array of the first one's type."""
    import dask.array as da

    from gramfold._model.matrices import for_users, read_matrix

    arrays = [read_matrix(part, READING).astype(parts[0].dtype) for part in parts if len(part)]
    return da.concatenate(arrays) if len(arrays) > 1 else for_users(arrays[0])


class FittedLayer:
    """A layer's rows and what was fitted on them. Matrices with a row per key are Dask arrays.

    Attributes
    ----------
    span : the number of words in a key.
    keys : the word or phrase of each row.
    """

    def __init__(self, contents: Contents, depth: int, words: WordLookup) -> None:
        """The top one of the first `depth` layers. At depth 0 the rows are the word table's."""
        self._contents, self._depth = contents, depth
        self._phrase_layers = contents.layers[contents.word_layers : depth]
        self.words = words  # the layer's own vectors, or those that its phrases are made of
        self.ngrams = self._phrase_layers[-1].ngrams if self._phrase_layers else None
        self.span = 1 if self.ngrams is None else self.ngrams.shape[1]
        self.rows = words.table if self.ngrams is None else Rows(*contents.row_parts(depth))
        self.dim = self.rows.shape[1]
        self.keys = Keys(words.vocabulary, self.ngrams)

    def __repr__(self) -> str:
        return f"<layer of span {self.span}: {len(self.keys):,} × {self.dim}>"

    @property
    def vectors(self) -> Any:
        """n × k: the finished rows."""
        return lazy(*self._contents.row_parts(self._depth))

    @property
    def word_ids(self) -> Any:
        """n × span: each row's words, as indices into `Model.words`."""
        if self.ngrams is None:
            return lazy(np.arange(len(self.keys), dtype=np.int32)[:, None])
        return lazy(self.ngrams)

    @property
    def inputs(self) -> Any:
        """n × d: the matrix that was decomposed."""
        from gramfold._model.matrices import for_users, inputs_of

        stack = self._contents.stages_for("input matrix")
        return for_users(inputs_of(stack.up_to(self._depth), READING))

    @property
    def svd1(self) -> Any:
        """n × k: the rows before rotation."""
        from gramfold._model.matrices import svd1_of

        stack = self._contents.stages_for("rows before rotation")
        return svd1_of(stack.up_to(self._depth), READING)

    @property
    def components(self) -> Array:
        """k × d: the right singular vectors."""
        if (components := self._contents.layers[self._depth - 1].components) is None:
            stack = self._contents.stages_for("context vectors").up_to(self._depth)
            components = stack.top.stages["svd"].array("components")
        return components[:]

    @property
    def singular_values(self) -> Array:
        if (values := self._contents.layers[self._depth - 1].singular_values) is None:
            raise self._contents.lacking("singular values")
        return values[:]

    def keyed_rows(self) -> KeyedRows:
        """All the vectors. Those of a word layer include its terms."""
        return KeyedRows(
            self.words.keys if self.span == 1 else self.keys, self.dim, self.rows.blocks
        )

    @functools.cached_property
    def text_model(self) -> TextModel:
        """The function from text to this layer's vectors."""
        steps, span = [], 1
        for layer in self._phrase_layers:
            weights = layer.settings.weights or (1.0,) * (layer.settings.span // span)
            steps.append(PhraseMap(weights, layer.projection()))
            span = layer.settings.span
        return TextModel(self.words, tuple(steps), self.span, self.dim)

    def takes(self, tokens: Tokens) -> bool:
        """Whether this is a phrase of the layer's length, or one of its terms."""
        if len(tokens) == self.span:
            return True
        return self.span == 1 and " ".join(tokens) in self.words.terms

    def encode(self, phrases: Sequence[Tokens], strict: bool = False) -> Array:
        """A row for each phrase. A word without a vector is a zero slot, with a warning.

        With `strict`, it is an error if no word has a vector.
        """
        if self.span == 1:
            phrases = [[" ".join(tokens)] for tokens in phrases]  # a term fills one slot
        places: dict[str, int] = {}
        windows = [[places.setdefault(key, len(places)) for key in keys] for keys in phrases]
        vectors, origins = self.words.look_up(list(places))
        _report_origins(self.words, dict(zip(places, origins, strict=True)), strict)
        return self.text_model.encode(vectors, np.array(windows, np.int32).reshape(-1, self.span))

    def vector_of(self, tokens: Tokens) -> Array:
        """One phrase's vector, which is never zero."""
        rank = self.words.vocabulary.ranks.get(tokens[0]) if len(tokens) == 1 else None
        # A known word is the common case, and is spared the cost of a batch.
        rows = self.encode([tokens], True) if rank is None else self.rows.take(np.array([rank]))
        vector: Array = rows[0]
        if not vector.dot(vector):
            raise NoVectorError(
                f"{quoted(' '.join(tokens))} has a zero vector, as it never stands near a context "
                "word; build on more text"
            )
        return vector

    def direction_of(self, tokens: Tokens) -> Array:
        vector = self.vector_of(tokens)
        return vector / math.sqrt(vector.dot(vector))

    def nearest(
        self, direction: Array, n: int, left_out: Collection[str] = (), min_count: int | None = None
    ) -> Neighbors:
        """The `n` keys nearest to a unit vector. Terms compete with the words."""
        is_rare = None if min_count is None else self.words.rarer_than(min_count)
        if is_rare is not None and self.ngrams is not None:
            is_rare = np.concatenate([is_rare[ids].any(axis=1) for ids in row_blocks(self.ngrams)])
        rows, cosines = self.rows.nearest(direction, whole_number("n", n) + len(left_out), is_rare)
        keys = self.keys.take(rows) if self.span > 1 else [self.words.keys[row] for row in rows]
        known = self.words.counts if self.span == 1 else ()
        counts = [int(known[row]) if row < len(known) else None for row in rows]
        found = zip(keys, cosines.tolist(), counts, strict=True)
        return Neighbors([row for row in found if row[0] not in left_out][:n])

    def neighbors(self, tokens: Tokens, n: int, min_count: int | None) -> Neighbors:
        """The keys nearest to a key, with error bars if this layer has resamples."""
        key = " ".join(tokens)
        found = self.nearest(self.direction_of(tokens), n, [key], min_count)
        if not self.resamples or not found:
            return found
        of_start = slice(len(self._contents.words.keys), len(self.keys))  # no resample has these
        is_rare = np.delete(self.words.rarer_than(min_count), of_start) if min_count else None
        bars = self.resamples.neighbors(key, found, is_rare)
        rows = [row + bar for row, bar in zip(found.in_full(), bars, strict=True)]
        return Neighbors(rows, (*NEIGHBOR_COLUMNS, "low", "high", "stability"))

    @functools.cached_property
    def resamples(self) -> Resamples:
        """Only the highest word layer can have some."""
        is_resampled = self._depth == self._contents.word_layers
        contents = self._contents if is_resampled else replace(self._contents, resamples=())
        return Resamples(contents, self.words)

    def keys_and_directions(self, phrases: Iterable[Any]) -> tuple[list[str], Array]:
        """Of words and terms, each of which must have a vector."""
        phrases = [self.words.vocabulary.tokens(phrase) for phrase in phrases]
        keys = [" ".join(tokens) for tokens in phrases]
        for key, tokens in zip(keys, phrases, strict=True):
            if not self.takes(tokens):
                raise UsageError(
                    f"expected one word or term, but {quoted(key)} has {len(tokens):,} tokens"
                )
        return keys, np.array([self.direction_of(tokens) for tokens in phrases])


def _report_origins(words: WordLookup, origins: dict[str, int], strict: bool) -> None:
    """Warn of the words that are spelled, and of those without a vector."""
    missing = [key for key, origin in origins.items() if origin == VectorOrigin.MISSING]
    spelled = [key for key, origin in origins.items() if origin == VectorOrigin.SPELLING]
    spelling = ", and no part of its spelling is known" if words.can_spell else ""
    if strict and len(missing) == len(origins):
        reasons = (words.vocabulary.unknown(key) + spelling for key in missing[:_NAMED_WORDS])
        raise NoVectorError("; ".join(reasons))
    if missing:
        warn(f"{words.vocabulary.unknown(missing[0])}{spelling}; zeros stand in{_also(missing)}")
    if spelled:
        outcome = f"its vector is from spelling alone{_also(spelled)}"
        warn(f"{quoted(spelled[0])} is not in the vocabulary; {outcome}")


def _also(words: list[str]) -> str:
    return f". The same holds for {len(words) - 1:,} other word(s)" if words[1:] else ""
