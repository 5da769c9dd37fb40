"""One layer of a finished model: its rows by their keys, and the vector of any word or phrase."""

import functools
import math
import numbers
from collections.abc import Callable, Collection, Iterable, Sequence
from itertools import compress
from typing import Any, NamedTuple

import numpy as np

from gramfold._base.errors import UsageError, warn
from gramfold._base.recipe import whole_number
from gramfold._base.table import Table, quoted
from gramfold._base.types import Array
from gramfold._engine.memory import Budget
from gramfold._model.contents import Contents
from gramfold._model.keys import Keys, Vocabulary
from gramfold._model.lookup import Rows, VectorOrigin, WordLookup, row_blocks
from gramfold._model.pooling import TextModel
from gramfold._model.stack import Matrix, Stack

Tokens = Sequence[str]
READING = Budget(block_bytes=2**25, threads=1)  # for the blocks of a Dask array
NEIGHBOR_COLUMNS = ("key", "cosine", "count")
_NAMED_WORDS = 3  # in one message
_SAME_ROW = 0.9999  # a cosine that only rounding keeps below 1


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

    def __init__(self, contents: Contents, words: WordLookup) -> None:
        """The top layer of `contents`. Where that has none, the rows are the word table's."""
        self._contents = contents
        self.words = words  # the layer's own vectors, or those that its phrases are made of
        self.ngrams, self.span = contents.ngrams, contents.span
        self.rows = words.table if self.span == 1 else Rows(contents.output.matrix())
        self.dim = self.rows.shape[1]
        self.keys = Keys(words.vocabulary, self.ngrams)
        self.resamples = [each.array("codes") for each in contents.resamples if self.span == 1]

    def __repr__(self) -> str:
        return f"<layer of span {self.span}: {len(self.keys):,} × {self.dim}>"

    @property
    def vectors(self) -> Any:
        """n × k: the finished rows."""
        return lazy(*self._contents.row_parts())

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

        return for_users(inputs_of(self._contents.stages_for("input matrix"), READING))

    @property
    def svd1(self) -> Any:
        """n × k: the rows before rotation."""
        from gramfold._model.matrices import svd1_of

        return svd1_of(self._contents.stages_for("rows before rotation"), READING)

    @property
    def components(self) -> Array:
        """k × d: the right singular vectors."""
        return self._of_svd("components", "context vectors")

    @property
    def singular_values(self) -> Array:
        return self._of_svd("singular_values", "singular values")

    def _of_svd(self, name: str, meaning: str) -> Array:
        svd = self._contents.top.stages.get("svd")
        if svd is None or name not in svd:
            raise self._contents.lacking(meaning)
        return svd.array(name)[:]

    def keyed_rows(self) -> KeyedRows:
        """All the vectors. Those of a word layer include its terms."""
        return KeyedRows(
            self.words.keys if self.span == 1 else self.keys, self.dim, self.rows.blocks
        )

    @functools.cached_property
    def text_model(self) -> TextModel:
        """The function from text to this layer's vectors."""
        return TextModel(self.words, tuple(self._contents.phrase_steps()), self.span, self.dim)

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
        best = self.rows.nearest(direction, whole_number("n", n) + len(left_out), is_rare)
        rows = best.rows
        keys = self.keys.take(rows) if self.span > 1 else [self.words.keys[row] for row in rows]
        known = self.words.counts if self.span == 1 else ()
        counts = [int(known[row]) if row < len(known) else None for row in rows]
        found = zip(keys, np.minimum(best.cosines, 1).tolist(), counts, strict=True)
        return Neighbors([row for row in found if row[0] not in left_out][:n])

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


def is_vector(query: Any) -> bool:
    """Whether a query holds numbers rather than text."""
    if hasattr(query, "dtype"):
        return bool(query.dtype.kind in "fiuc")
    return isinstance(query, list | tuple) and bool(query) and isinstance(query[0], numbers.Number)


def nearest_to_vector(
    layers: Sequence[FittedLayer], query: Any, n: int, min_count: int | None
) -> Neighbors:
    """In that of the layers which has the vector's size."""
    direction = _checked_direction(query, sorted({layer.dim for layer in layers}))
    fitting = [layer for layer in layers if layer.dim == len(direction)]
    results = [layer.nearest(direction, n, (), min_count) for layer in fitting]
    # In the space of another layer, a vector is far from every row.
    closeness = [found[0][1] if found else -1.0 for found in results]
    best = int(np.argmax(closeness))
    if len(fitting) > 1 and closeness[best] < _SAME_ROW:
        warn(
            f"several layers have {len(direction)} dimensions; the vector was taken to belong to "
            f"the one of span {fitting[best].span}, where its neighbours are nearest. Give "
            "`layer` to be sure"
        )
    return results[best]


def _checked_direction(query: Any, sizes: list[int]) -> Array:
    """A user's vector at unit length. One row of a matrix, as `transform` gives it, will do."""
    try:
        vector = np.asarray(query).astype(np.float64, casting="same_kind")
    except (TypeError, ValueError):
        raise UsageError("a vector must hold real numbers and nothing else") from None
    if vector.size not in sizes or vector.shape not in ((vector.size,), (1, vector.size)):
        raise UsageError(
            f"the query has shape {vector.shape}; give one vector of "
            f"{' or '.join(map(str, sizes))} numbers"
        )
    if not np.isfinite(vector).all():
        raise UsageError("the vector holds NaN or infinity; give finite numbers")
    if not vector.any():
        raise UsageError("the vector is all zeros, so it has no direction; give another")
    vector = vector.ravel() / np.abs(vector).max()  # so that its squares cannot overflow
    direction: Array = vector / np.linalg.norm(vector)
    return direction


def _first_word_layer(contents: Contents, needed: str) -> Stack:
    stack = contents.stages_for(needed).up_to(1)
    if stack.span > 1:
        raise UsageError(
            f"for {needed}, the first layer must have span 1; use a recipe such as words"
        )
    return stack


def context_vectors(contents: Contents) -> Array:
    stack = _first_word_layer(contents, "context vectors")
    if stack.blended:
        raise UsageError(
            "the context vectors do not lie in the space of the start; build without `start`"
        )
    projection = stack.top.projection()
    contexts = projection.components.T
    if projection.rotation is not None:
        contexts = contexts @ np.linalg.inv(projection.rotation).T.astype(contexts.dtype)
    return contexts


def keyed_context_vectors(contents: Contents) -> KeyedRows:
    vectors, stack = context_vectors(contents), contents.stages_for("context vectors")
    words = stack.vocabulary.array("words")[:].tolist()
    keys = [label for each in stack.groups for label in each.group.labels(words, each.counts)]
    return KeyedRows(keys, vectors.shape[1], lambda: [vectors])


def reconstruct(contents: Contents, rows: Sequence[str], columns: Sequence[str]) -> Array:
    stack = _first_word_layer(contents, "reconstruction")
    stored, around = stack.top, stack.window.around
    components = stored.stages["svd"].array("components")[:]
    if around.separate:
        raise UsageError('reconstruct needs one column for each word: sides = "joined"')
    vocabulary = Vocabulary(contents.up_to(0))  # without the words that only a start has
    words, contexts = (
        np.array([vocabulary.id_of(word) for word in group], np.int64) for group in (rows, columns)
    )
    if (rare := contexts >= around.contexts).any():
        raise UsageError(
            f"{quoted(columns[int(rare.argmax())])} is not one of the {around.contexts} "
            'context words; build with contexts = "all"'
        )
    if stored.settings.sweeps:  # refined rows are fitted, and are no projection of the table
        factors = stored.stages["svd"].array("matrix").take(words)
    else:
        factors = stack.table.matrix().take(words) @ components.T
    return np.asarray(factors @ components[:, contexts])
