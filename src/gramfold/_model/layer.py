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

    def _shown(self) -> Table:
        """Without the columns of which nothing is known."""
        full = self.in_full()
        is_shown = [
            at < 2 or any(row[at] is not None for row in full) for at in range(len(full.columns))
        ]
        return Table(
            list(compress(full.columns, is_shown)), (list(compress(row, is_shown)) for row in full)
        )

    def to_records(self) -> list[dict[str, Any]]:
        return self.in_full().to_records()

    def to_pandas(self) -> Any:
        return self.in_full().to_pandas()

    def __str__(self) -> str:
        return str(self._shown())

    def _repr_html_(self) -> str:
        return self._shown()._repr_html_()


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
        return lazy(*self.rows.parts)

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
        if self.ngrams is None:
            return KeyedRows(self.words.keys(), self.dim, self.words.blocks)
        return KeyedRows(self.keys, self.dim, self.rows.blocks)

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
        report_origins(
            self.words, dict(zip(places, origins, strict=True)), strict, "zeros stand in"
        )
        return self.text_model.encode(vectors, np.array(windows, np.int32).reshape(-1, self.span))

    def vector_of(self, tokens: Tokens) -> tuple[Array, float]:
        """One phrase's vector, which the caller must not change, and its length: never zero."""
        rank = self.words.vocabulary.ranks.get(tokens[0]) if len(tokens) == 1 else None
        # A known word is the common case, and is spared the cost of a batch.
        vector = self.encode([tokens], strict=True)[0] if rank is None else self.rows.row(rank)
        if not (length := math.sqrt(vector.dot(vector))):
            raise NoVectorError(
                f"{quoted(' '.join(tokens))} has a zero vector, as it never stands near a context "
                "word; build on more text"
            )
        return vector, length

    def direction_of(self, tokens: Tokens) -> Array:
        vector, length = self.vector_of(tokens)
        return vector / length

    def nearest(
        self, direction: Array, n: int, left_out: Collection[str] = (), min_count: int | None = None
    ) -> Neighbors:
        """The `n` keys nearest to a unit vector. Terms compete with the words."""
        count, vocabulary = whole_number("n", n) + len(left_out), self.words.vocabulary
        is_rare = vocabulary.rarer_than(min_count)
        if is_rare is not None and self.ngrams is not None:
            is_rare = np.concatenate([is_rare[ids].any(axis=1) for ids in row_blocks(self.ngrams)])
        rows, cosines = self.rows.nearest(direction, count, is_rare)
        has_counts = self.span == 1 and vocabulary.has_counts
        counts = vocabulary.counts[rows].tolist() if has_counts else [None] * len(rows)
        found = list(zip(self.keys.take(rows), cosines.tolist(), counts, strict=True))
        if self.span == 1 and (terms := self.words.term_rows):
            rows, cosines = terms.nearest(direction, count, self._rare_terms(min_count))
            keys, counts = self._terms
            found += zip(keys[rows].tolist(), cosines.tolist(), counts[rows].tolist(), strict=True)
            found.sort(key=lambda row: -row[1])
        kept = [row for row in found if row[0] not in left_out]
        return Neighbors(kept[:n])

    def neighbors(self, tokens: Tokens, n: int, min_count: int | None) -> Neighbors:
        """The keys nearest to a key, with error bars if this layer has resamples."""
        key = " ".join(tokens)
        found = self.nearest(self.direction_of(tokens), n, [key], min_count)
        if not self.resamples or not found:
            return found
        is_rare = self.words.vocabulary.rarer_than(min_count)
        if is_rare is not None:
            rare_terms = self._rare_terms(min_count) if self.words.terms else np.empty(0)
            is_rare = np.r_[is_rare[: len(self._contents.words.keys)], rare_terms].astype(bool)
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

    @functools.cached_property
    def _terms(self) -> tuple[Array, Array]:
        """Their keys, and their counts or else None for each."""
        keys, stored = np.array(list(self.words.terms), object), self._contents.terms
        counts = stored.counts if stored else None
        return keys, np.full(len(keys), None) if counts is None else counts[:]

    def _rare_terms(self, min_count: int | None) -> Array | None:
        if min_count is None:
            return None
        (keys, counts), vocabulary = self._terms, self.words.vocabulary
        if counts[0] is None:  # a term is no commoner than its rarest word
            counts = np.array(
                [vocabulary.counts[vocabulary.ids(key.split())].min() for key in keys]
            )
        return np.asarray(counts < min_count)


def report_origins(words: WordLookup, origins: dict[str, int], strict: bool, outcome: str) -> None:
    """Warn of the words that are spelled, and of those without a vector and their `outcome`."""
    missing = [key for key, origin in origins.items() if origin == VectorOrigin.MISSING]
    spelled = [key for key, origin in origins.items() if origin == VectorOrigin.SPELLING]
    if strict and len(missing) == len(origins):
        raise NoVectorError("; ".join(_why_missing(words, key) for key in missing[:_NAMED_WORDS]))
    if missing:
        others = f", nor are {len(missing) - 1:,} other words" if len(missing) > 1 else ""
        warn(f"{_why_missing(words, missing[0])}{others}; {outcome}")
    if len(spelled) == 1:
        warn(f"{quoted(spelled[0])} is not in the vocabulary; its vector is from spelling alone")
    elif spelled:
        warn(
            f"{quoted(spelled[0])} and {len(spelled) - 1:,} other word(s) are not in the "
            "vocabulary; their vectors are from spelling alone"
        )


def _why_missing(words: WordLookup, word: str) -> str:
    spelling = ", and no part of its spelling is known" if words.can_spell else ""
    return words.vocabulary.unknown(word) + spelling
