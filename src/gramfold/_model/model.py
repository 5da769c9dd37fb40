"""A finished model.

One fitted layer of a stored model.
"""

import glob
import os
import sys
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from gramfold._base.errors import UsageError, missing_extra
from gramfold._base.recipe import Recipe
from gramfold._base.table import Table, quoted
from gramfold._base.types import Array
from gramfold._engine.arrays import StoredArray, StoredSparse
from gramfold._engine.memory import Budget
from gramfold._linalg.projection import normalize_rows
from gramfold._model import describe, queries
from gramfold._model.keys import Keys, Vocabulary
from gramfold._model.parts import ModelParts
from gramfold._model.stack import Stack
from gramfold._model.start import all_rows
from gramfold._text.readers.options import Reading
from gramfold._text.source import Source

if TYPE_CHECKING:
    from gramfold._model.embedding import Embedding

_READING = Budget(block_bytes=2**25, threads=1)

Phrase = str | Sequence[str]


def lazy_matrix(matrix: StoredArray | StoredSparse) -> Any:
    from gramfold._model.matrices import read_matrix

    return read_matrix(matrix, _READING)


def lazy_table(stack: Stack) -> Any:
    from gramfold._model.matrices import table_of

    return table_of(stack, _READING)


class FittedLayer:
    """A layer's rows and what was fitted on them. Matrices with a row per key are Dask arrays."""

    def __init__(self, stack: Stack, vocabulary: Vocabulary) -> None:
        self._stack = stack
        self._vocabulary = vocabulary

    @property
    def span(self) -> int:
        return self._stack.span

    @property
    def keys(self) -> Keys:
        """The word or phrase of each row."""
        return Keys(self._vocabulary, self._stack.ngrams)

    @property
    def word_ids(self) -> Any:
        """n × span: each row's words, as indices into `Model.words`."""
        import dask.array as da

        if (ngrams := self._stack.ngrams) is None:
            return da.arange(len(self._vocabulary), dtype=np.int32)[:, None]
        return lazy_matrix(ngrams)

    @property
    def inputs(self) -> Any:
        """n × d: the matrix that was decomposed."""
        from gramfold._model.matrices import inputs_of

        return inputs_of(self._stack.built(), _READING)

    @property
    def svd1(self) -> Any:
        """n × k: the rows before rotation."""
        from gramfold._model.matrices import svd1_of

        return svd1_of(self._stack.built(), _READING)

    @property
    def vectors(self) -> Any:
        """n × k: the finished rows."""
        return lazy_matrix(all_rows(self._stack))

    @property
    def components(self) -> Array:
        """k × d: the right singular vectors."""
        return self._stack.built().top.stages["svd"].array("components")[:]

    @property
    def singular_values(self) -> Array:
        return self._stack.built().top.stages["svd"].array("singular_values")[:]

    def __repr__(self) -> str:
        rows, dim = all_rows(self._stack).shape
        return f"<layer of span {self.span}: {rows:,} × {dim}>"


def load(store: str | os.PathLike[str] | Any, name: str | None = None) -> "Model":
    """Open a store, a .gramfold file, a file of word vectors, or gensim's KeyedVectors.

    `name` is needed only where a store has several models. A file of vectors may be in the format
    of word2vec, GloVe or fastText's .vec, or an .npz, and may be compressed.
    """
    return Model(store, name)


class Model:
    """Vectors in a store or a .gramfold file, and queries of them. Get one from `build` or `load`.

    A query is a string, which passes through the model's text rules, or a list of tokens.
    Its length picks the layer, unless `layer` (an index into `layers`) is given.
    """

    def __init__(self, store: str | os.PathLike[str] | Any, name: str | None = None) -> None:
        self._parts = ModelParts(store, name)
        self.name: str = self._parts.name
        self.recipe: Recipe = self._parts.recipe
        stacks = map(self._parts.stack_for, range(len(self.recipe.layers)))
        self.layers: tuple[FittedLayer, ...] = tuple(
            FittedLayer(stack, self._parts.vocabulary_of(stack)) for stack in stacks
        )

    @property
    def keys(self) -> Keys:
        """The word or phrase of each row of `vectors`."""
        return self.layers[-1].keys

    @property
    def vectors(self) -> Any:
        """The top layer's rows, as a Dask array."""
        return self.layers[-1].vectors

    @property
    def inputs(self) -> Any:
        """The matrix that the top layer decomposed, as a Dask array."""
        return self.layers[-1].inputs

    @property
    def singular_values(self) -> Array:
        """The singular values of `inputs`."""
        return self.layers[-1].singular_values

    @property
    def words(self) -> Keys:
        """The vocabulary, most frequent first. The words that only a start has come last."""
        return Keys(self._parts.vocabulary, None)

    @property
    def word_counts(self) -> Array:
        """How often each of `words` occurs in the corpus; 0 for one that only a start has."""
        self._parts.vocabulary.warn_of_estimates()
        return self._parts.vocabulary.counts.copy()

    @property
    def counts(self) -> Any:
        """Words × contexts, as a Dask array of CSR blocks."""
        return lazy_matrix(self._parts.stack.built().counts.matrix())

    @property
    def table(self) -> Any:
        """The weighted counts, as a Dask array of CSR blocks."""
        return lazy_table(self._parts.stack.built())

    @property
    def context_vectors(self) -> Array:
        """W_context = V, a row for each column of `table`, turned as the word vectors are."""
        return queries.context_vectors(self._parts)

    def reconstruct(self, rows: Sequence[str], columns: Sequence[str]) -> Array:
        """Entries of the table's rank-k approximation, for the given words and context words.

        For a refined model these are its fitted values of pointwise mutual information.
        """
        return queries.reconstruct(self._parts, list(_several(rows)), list(_several(columns)))

    def __getitem__(self, word: Phrase) -> Array:
        """The vector of a word or term. An unknown word gets one from its spelling, if it can."""
        tokens = self._parts.vocabulary.tokens(word)
        stack = self._parts.stack_for(None, 1)
        if word not in self:
            stack = queries.choose_stack(self._parts, [tokens], None)
        return queries.vector_of(self._parts, stack, tokens)[0].copy()

    def __contains__(self, word: object) -> bool:
        """Whether this is a word or term of the vocabulary. Spelling does not count."""
        words = self._parts.text_model(self._parts.stack.word_level()).words
        return isinstance(word, str | list | tuple) and words.key_of(word) in words

    __iter__ = None  # or Python would iterate by asking for model[0]

    def tokenize(self, text: str) -> list[str]:
        """The tokens that the model sees in a text."""
        if not isinstance(text, str):
            raise UsageError(f"expected one text as a string, not {text!r:.60}")
        return self._parts.vocabulary.rules.tokenize(text)

    def transform(self, phrases: Iterable[Phrase], layer: int | None = None) -> Array:
        """A vector for each phrase, seen or not.

        An unknown word gets a vector from its spelling where the model has spelling, and is
        otherwise a zero slot. A warning says which.
        """
        tokens = [self._parts.vocabulary.tokens(phrase) for phrase in _several(phrases)]
        stack = queries.choose_stack(self._parts, tokens, layer)
        return queries.encode(self._parts, stack, tokens, strict=False)

    def neighbors(
        self,
        query: Phrase | Array,
        n: int = 10,
        layer: int | None = None,
        *,
        min_count: int | None = None,
    ) -> Table:
        """The `n` (key, cosine) pairs nearest to a word or phrase, itself left out, or to a vector.

        A vector's size picks the layer. Where several layers have that size, give `layer`.
        `min_count` leaves out words with fewer uses in the corpus, and phrases that hold one.
        """
        parts = self._parts
        if queries.is_vector(query):
            return queries.nearest_to_vector(parts, query, n, layer, min_count)
        tokens = parts.vocabulary.tokens(cast(Phrase, query))
        stack = queries.choose_stack(parts, [tokens], layer)
        direction = queries.direction_of(parts, stack, tokens)
        return queries.nearest(parts, stack, direction, n, [" ".join(tokens)], min_count)

    def similarity(self, first: Phrase, second: Phrase) -> float:
        """The cosine of two words or terms, or of two phrases."""
        parts = self._parts
        phrases = parts.vocabulary.tokens(first), parts.vocabulary.tokens(second)
        stack = queries.choose_stack(parts, phrases, None)
        one, one_length = queries.vector_of(parts, stack, phrases[0])
        other, other_length = queries.vector_of(parts, stack, phrases[1])
        return float(one.dot(other)) / (one_length * other_length)

    def analogy(self, a: str, b: str, c: str, n: int = 10) -> Table:
        """a is to b as c is to what? The words and terms nearest to b − a + c (3CosAdd)."""
        parts = self._parts
        words = parts.word_lookup(None, "an analogy")
        phrases = [parts.vocabulary.tokens(word) for word in (a, b, c)]
        keys = [" ".join(tokens) for tokens in phrases]
        for key, tokens in zip(keys, phrases, strict=True):
            if len(tokens) != 1 and key not in words:
                raise UsageError(
                    f"expected one word or term, but {quoted(key)} has {len(tokens):,} tokens"
                )
        stack = parts.stack_for(None, 1)
        first, second, third = (queries.direction_of(parts, stack, each) for each in phrases)
        direction = normalize_rows((second - first + third)[None])[0]
        return queries.nearest(parts, stack, direction, n, keys)

    def embed(
        self,
        lines: Any,
        pool: str = "none",
        *,
        layer: int | None = None,
        encoding: str | None = None,
        errors: str = "strict",
        text_field: str | None = None,
        exclude: str | Sequence[str] = (),
        drop: str | Sequence[str] = (),
        paragraphs: bool = False,
    ) -> "Embedding":
        """Vectors for new text: a row for each token, or with a `pool` for each line.

        `lines` holds strings or token lists, or is a path. "weighted" is the pool for whole texts:
        a mean of the word vectors in which frequent words count less. "max" and "mean" pool the
        top layer's windows. A large result is mapped from disk.
        """
        from gramfold._model.embedding import embed

        reading = Reading(encoding, errors, text_field, exclude, drop, paragraphs)
        model = self._parts.text_model_for(pool, layer)
        return embed(model, _source_of(lines, reading), pool, _labels_of(lines))

    def search(
        self,
        query: Phrase,
        texts: Any,
        n: int = 10,
        *,
        encoding: str | None = None,
        errors: str = "strict",
        text_field: str | None = None,
        exclude: str | Sequence[str] = (),
        drop: str | Sequence[str] = (),
        paragraphs: bool = False,
    ) -> Table:
        """Find the `n` texts that best match a query, by their words and their meaning.

        `texts` is given as to `embed`. They are indexed anew at each call, so for more than a few
        queries make an index with `gramfold.index`.

        Returns
        -------
        Table
            Rows of (id, score, text), best first. An id is a text's position, its label in a
            Series, or FILE:LINE.
        """
        from gramfold._tools.search.index import search_once

        reading = Reading(encoding, errors, text_field, exclude, drop, paragraphs)
        words = query if isinstance(query, str) else " ".join(self._parts.vocabulary.tokens(query))
        source = _source_of(texts, reading)
        return search_once(self._parts, [words], source, n, _labels_of(texts))[0]

    def infer(self, word: Phrase, texts: Any) -> Array:
        """A unit vector for a word or term, from the words around its uses in these texts.

        `texts` is given as to `embed`. About ten uses are enough. The model is not changed.
        """
        from gramfold._model.queries import infer

        return infer(self._parts, word, _source_of(texts, Reading()))

    def to_pandas(self) -> Any:
        """The top layer's vectors as a DataFrame in memory, indexed by key. Terms follow words."""
        import pandas

        keys, dim, blocks = self._parts.keyed_rows(None)
        rows = np.concatenate([np.empty((0, dim), np.float32), *blocks])
        return pandas.DataFrame(rows, pandas.Index(list(keys), name="key"), copy=False)

    def to_torch(self, layer: int | None = None, *, extra_words: Iterable[str] = ()) -> Any:
        """A trainable PyTorch module from token ids, which starts out equal to `transform`.

        An id is an index into `words`, and a negative id is a slot of zeros. Each of `extra_words`
        gets a further id, and starts as the model spells it, or as zeros. This needs the torch
        extra.
        """
        try:
            from gramfold._model.trainable import trainable_module
        except ModuleNotFoundError as error:
            raise UsageError(missing_extra("to_torch", "torch")) from error

        return trainable_module(self._parts, layer, _several(extra_words))

    def info(self) -> dict[str, Any]:
        """The recipe, corpus, versions, sizes and solver residuals, as `info --json` has them."""
        return describe.describe(self._parts)

    def __repr__(self) -> str:
        return f"<gramfold.Model {self.name!r}: {', '.join(repr(x)[1:-1] for x in self.layers)}>"

    def _repr_html_(self) -> str:
        return describe.overview(self.info())._repr_html_()


def parts_of(model: Model) -> ModelParts:
    """The way into a model for the rest of the package."""
    if not isinstance(model, Model):
        raise UsageError(f"expected a Model, not {model!r:.60}; open a store with gramfold.load")
    return model._parts


def _source_of(texts: Any, reading: Reading) -> Source:
    is_text = isinstance(texts, str) and " " in texts and "://" not in texts
    if is_text and not glob.glob(os.path.expanduser(texts)) and not os.path.exists(texts):
        raise UsageError(f"there is no file {quoted(texts)}; put a line of text in a list")
    return Source(texts, reading, guess_paths=False)


def _labels_of(texts: Any) -> Any:
    """The index of a pandas Series or DataFrame, and None for anything else."""
    pandas = sys.modules.get("pandas")  # if it is not loaded, `texts` is none of its kinds
    return texts.index if pandas and isinstance(texts, pandas.Series | pandas.DataFrame) else None


def _several(phrases: Iterable[Phrase]) -> Iterable[Any]:
    if isinstance(phrases, str):
        raise UsageError(f"expected a list, not the single string {phrases!r:.60}; put it in one")
    return phrases
