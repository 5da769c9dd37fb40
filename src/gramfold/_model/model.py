"""A finished model, and the questions that it answers."""

import functools
from collections.abc import Iterable, Mapping, Sequence
from typing import IO, Any, Unpack

import numpy as np

from gramfold._base.errors import UsageError, missing_extra
from gramfold._base.recipe import Recipe, whole_number
from gramfold._base.table import Table, quoted
from gramfold._base.types import Array
from gramfold._linalg.projection import GRAM_COLUMNS, normalize_rows
from gramfold._model import describe, resamples
from gramfold._model.concordance import StoredText
from gramfold._model.contents import Contents
from gramfold._model.embedding import Embedding, embed, labels_of, refuse_single_line, source_of
from gramfold._model.keys import KeyList, Keys
from gramfold._model.layer import (
    READING,
    FittedLayer,
    Neighbors,
    NoVectorError,
    Tokens,
    context_vectors,
    is_vector,
    lazy,
    nearest_to_vector,
    reconstruct,
)
from gramfold._model.loading import load_contents, store_at
from gramfold._model.lookup import WordLookup
from gramfold._model.pooling import TextModel
from gramfold._model.portable import write_portable
from gramfold._model.senses import (
    SAMPLED_USES,
    Senses,
    UseSpace,
    context_sum,
    nearest_first,
    shared_contexts,
)
from gramfold._model.uses import fit_use_map, vectors_from_sums
from gramfold._text.readers.options import Reading, ReadingOptions
from gramfold._text.source import only_column
from gramfold._text.tokenizers import check_breaker_version

Phrase = str | Sequence[str]


def load(store: Any, model: str | None = None, *, name: str | None = None) -> "Model":
    """Open a store, a .gramfold file, a file of word vectors, or gensim's KeyedVectors.

    `model` chooses among a store's models, if it has several; `name` means the same. A file of
    vectors may be in the format of word2vec, GloVe or fastText's .vec, or an .npz, and may be
    compressed.

    Returns
    -------
    Model
        It reads its arrays when a query first needs them. A Model is returned as it is.
    """
    if isinstance(store, Model):
        return store
    return Model(load_contents(store, name if model is None else model))


def load_all(source: Any) -> list["Model"]:
    """Every model of a store, or the one model of anything else."""
    names = store.model_names() if (store := store_at(source)) else []
    return [load(source, name) for name in names] or [load(source)]


class Model:
    """Word and phrase vectors, and queries of them. Get one from `build` or `load`.

    A query is a string, which passes through the model's text rules, or a list of tokens.
    Its length picks the layer, unless `layer` (an index into `layers`) is given.

    Attributes
    ----------
    name : what the model is called in its store.
    recipe : the settings that it was built with.
    layers : its fitted layers, from the lowest.
    """

    # The members that start with an underscore are for the rest of the package.

    def __init__(self, contents: Contents) -> None:
        check_breaker_version(contents.versions)
        self._contents = contents
        self.name: str = contents.name
        self.recipe: Recipe = contents.recipe

        words = WordLookup(contents.word_level())  # the highest; phrases are made of these
        self._vocabulary = words.vocabulary
        word_layers = len(contents.word_level().layers)
        levels = (contents.up_to(depth + 1) for depth in range(len(contents.layers)))
        self.layers: tuple[FittedLayer, ...] = tuple(
            FittedLayer(level, WordLookup(level) if len(level.layers) < word_layers else words)
            for level in levels
        )
        self._by_span = {layer.span: layer for layer in self.layers}  # the highest of each
        # Without a word layer, the table's rows serve as word vectors if they are narrow.
        if not word_layers and words.dim <= GRAM_COLUMNS:
            self._by_span = {1: FittedLayer(contents.up_to(0), words), **self._by_span}

    def __repr__(self) -> str:
        return f"<gramfold.Model {self.name!r}: {', '.join(repr(x)[1:-1] for x in self.layers)}>"

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key != "_text"}  # a cache

    def _repr_html_(self) -> str:
        return describe.summary(self._contents, self.layers[-1].words)._repr_html_()

    def info(self) -> dict[str, Any]:
        """Describe the model.

        Returns
        -------
        dict
            The recipe, corpus, versions, sizes and solver residuals, as `info --json` has them.
        """
        return describe.describe(self._contents)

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
        return Keys(self._vocabulary)

    @property
    def word_counts(self) -> Array:
        """How often each of `words` occurs in the corpus; 0 for one that only a start has."""
        self._vocabulary.warn_of_estimates()
        return self._vocabulary.counts.copy()

    @property
    def counts(self) -> Any:
        """Words × contexts, as a sparse Dask array."""
        return lazy(self._contents.stages_for("co-occurrence counts").stages["counts"].matrix())

    @property
    def table(self) -> Any:
        """The weighted counts, as a sparse Dask array."""
        from gramfold._model.matrices import for_users, table_of

        return for_users(table_of(self._contents.stages_for("weighted counts"), READING))

    @property
    def context_vectors(self) -> Array:
        """W_context = V, a row for each column of `table`, turned as the word vectors are."""
        return context_vectors(self._contents)

    def reconstruct(self, rows: Sequence[str], columns: Sequence[str]) -> Array:
        """Entries of the table's rank-k approximation, for the given words and context words.

        For a refined model these are its fitted values of pointwise mutual information.

        Returns
        -------
        ndarray
            len(rows) × len(columns).
        """
        return reconstruct(self._contents, list(only_column(rows)), list(only_column(columns)))

    def __getitem__(self, word: Phrase) -> Array:
        """The vector of a word or term. An unknown word gets one from its spelling, if it can."""
        tokens, layer = self._vocabulary.tokens(word), self._layer(None, span=1)
        if layer.span > 1 or word not in self:
            layer = self._layer_for([tokens])
        return layer.vector_of(tokens)

    def __contains__(self, word: object) -> bool:
        """Whether this is a word or term of the vocabulary. Spelling does not count."""
        words = self.layers[-1].words
        return isinstance(word, str | list | tuple) and words.key_of(word) in words

    __iter__ = None  # or Python would iterate by asking for model[0]

    def tokenize(self, text: str) -> list[str]:
        """Return the tokens that the model sees in a text."""
        if not isinstance(text, str):
            raise UsageError(f"expected one text as a string, not {text!r:.60}")
        return self._vocabulary.rules.tokenize(text)

    def transform(self, phrases: Iterable[Phrase], layer: int | None = None) -> Array:
        """Give a vector to each word or phrase, seen or not.

        An unknown word gets a vector from its spelling where the model has spelling, and is
        otherwise a zero slot. A warning says which.

        Returns
        -------
        ndarray
            float32, with a row for each phrase.
        """
        tokens = [self._vocabulary.tokens(phrase) for phrase in only_column(phrases)]
        return self._layer_for(tokens, layer).encode(tokens)

    def neighbors(
        self, query: Any, n: int = 10, layer: int | None = None, *, min_count: int | None = None
    ) -> Neighbors:
        """Find the `n` keys nearest to a word or phrase, itself left out, or to a vector.

        A vector's size picks the layer. Where several layers have that size, give `layer`.
        `min_count` leaves out words with fewer uses in the corpus, and phrases that hold one.

        Returns
        -------
        Table
            A list of (key, cosine) pairs, nearest first. Printed, and in `to_pandas()` and
            `to_records()`, it also has `count`: how often the corpus uses the word or term.
            With resamples, a word's neighbours also have `low` and `high`, a 95% interval, and
            `stability`, the share of resamples in which they are among the `n` nearest.
        """
        if is_vector(query):
            layers = list(self._by_span.values()) if layer is None else [self._layer(layer)]
            return nearest_to_vector(layers, query, n, min_count)
        tokens = self._vocabulary.tokens(query)
        chosen, key = self._layer_for([tokens], layer), " ".join(tokens)
        found = chosen.nearest(chosen.direction_of(tokens), n, [key], min_count)
        if found and chosen.resamples:
            return resamples.with_error_bars(chosen, key, found, min_count)
        return found

    def similarity(self, first: Phrase, second: Phrase) -> float:
        """Return the cosine of two words or terms, or of two phrases."""
        phrases = self._vocabulary.tokens(first), self._vocabulary.tokens(second)
        one, other = map(self._layer_for(phrases).direction_of, phrases)
        return float(one.dot(other))

    def similarities(self, pairs: Iterable[Sequence[Phrase]]) -> Table:
        """Give the cosine of each pair of words or terms, with a 95% interval.

        Returns
        -------
        Table
            Rows of (a, b, cosine, low, high). The last two are None in a model without resamples,
            and for a word that has its vector from spelling alone.
        """
        return resamples.similarities(self._word_layer("similarities"), pairs)

    def associate(self, words: Any, poles: tuple[Any, Any]) -> Table:
        """Say how much nearer each word lies to one set of words than to another.

        The score is the word's mean cosine with the first set, less that with the second. A named
        set among the `words`, as in {"tax": ["tax", "taxes"]}, gets its members' mean score.

        Returns
        -------
        Table
            Rows of (word, score, low, high), with a 95% interval as in `similarities`.
        """
        return resamples.associate(self._word_layer("associate"), words, poles)

    def analogy(self, a: str, b: str, c: str, n: int = 10) -> Neighbors:
        """a is to b as c is to what?

        Returns
        -------
        Table
            The words and terms nearest to b − a + c (3CosAdd), as `neighbors` gives them.
        """
        layer = self._word_layer("an analogy")
        keys, (first, second, third) = layer.keys_and_directions((a, b, c))
        return layer.nearest(normalize_rows((second - first + third)[None])[0], n, keys)

    def embed(
        self,
        lines: Any,
        pool: str = "none",
        *,
        layer: int | None = None,
        **reading: Unpack[ReadingOptions],
    ) -> Embedding:
        """Turn new text into vectors.

        `lines` holds strings or token lists, or is a path. "weighted" is the pool for whole texts:
        a mean of the word vectors in which frequent words count less. "max" and "mean" pool the
        top layer's windows. Other keywords say how files are read, as in `build`.

        Returns
        -------
        Embedding
            A NumPy array with a row for each token, or with a `pool` for each line. A large one is
            mapped from disk.
        """
        source = source_of(lines, Reading.of(reading))
        return embed(self._text_model(pool, layer), source, pool, labels_of(lines))

    def search(
        self,
        query: Phrase,
        texts: Any,
        n: int = 10,
        *,
        where: Mapping[str, Any] | None = None,
        **reading: Unpack[ReadingOptions],
    ) -> Table:
        """Find the `n` texts that best match a query, by their words and their meaning.

        `texts` is given as to `embed`. They are indexed anew at each call, so for more than a few
        queries make an index with `gramfold.index`. `where` filters a table's rows by their values.

        Returns
        -------
        Table
            Rows of (id, score, text), best first. An id is a text's position, its label in a
            Series, or FILE:LINE.
        """
        from gramfold._tools.search.index import search_once

        words = query if isinstance(query, str) else " ".join(self._vocabulary.tokens(query))
        refuse_single_line(texts)
        return search_once(self, [words], texts, n, where, reading)[0]

    def infer(self, word: Phrase, texts: Any, **reading: Unpack[ReadingOptions]) -> Array:
        """Give a word or term a vector, from the words around its uses in these texts.

        `texts` is given as to `embed`. About ten uses are enough. The model is not changed.

        Returns
        -------
        ndarray
            A unit vector in the space of the model's words.
        """
        source = source_of(texts, Reading.of(reading))
        total = context_sum(self._word_layer("infer"), word, source)
        vector: Array = vectors_from_sums(total, self._use_map)[0]
        return vector

    def uses(
        self, word: Phrase, n: int = 20, *, sense: int | None = None, near: Phrase | None = None
    ) -> Table:
        """Show `n` uses of a word, or of any run of words, in the text that the store holds.

        They are a random sample, the same at each call, in the order of the text. `sense` keeps
        those of one row of `senses`. `near` keeps those most like another word, the nearest first.
        Both choose among 2,000 uses, or among `n` if that is more.

        Returns
        -------
        Table
            Rows of (left, word, right, source), with up to 20 tokens on each side. The source is
            a file's name within the corpus and a line or record, or None in an older store.
        """
        text, count = self._text, whole_number("n", n)
        if sense is None and near is None:
            return text.concordance(text.uses(word, count))
        uses = text.uses(word, max(count, SAMPLED_USES))
        if sense is not None:
            uses = self.senses(word)._only(sense, uses)
        if near is None:
            return text.concordance(uses.sample(count))
        uses = nearest_first(self._word_layer("`near`"), self._use_space, uses, near)
        return text.concordance(uses.take(slice(count)))

    def senses(self, word: Phrase) -> Senses:
        """Group the uses of a word or term by what they mean. This needs 40 uses.

        Returns
        -------
        Table
            Rows of (sense, share, words, example), the commonest first: a number from 1, its share
            of the uses, its nearest words and a typical passage. `assign(texts)` sorts new texts.
        """
        uses = self._text.uses(word, SAMPLED_USES)
        return Senses(self._word_layer("senses"), self._use_space, uses)

    def shared_contexts(self, a: Phrase, b: Phrase, n: int = 10) -> Table:
        """List the `n` words that stand most tellingly within the model's window of both.

        Returns
        -------
        Table
            Rows of (context, weight), the strongest first.
        """
        return shared_contexts(self._text, (a, b), self.recipe.window, whole_number("n", n))

    def dimensions(self, n: int = 8) -> Table:
        """Show what each dimension of the top layer means. Only frequent keys compete.

        Returns
        -------
        Table
            Rows of (dimension, highest, lowest), with a list of `n` keys from each end.
        """
        from gramfold._tools.dimensions import candidates

        rows = [
            (at, KeyList(ends["highest"]), KeyList(ends["lowest"]))
            for at, ends in enumerate(candidates(self).ends(whole_number("n", n)))
        ]
        return Table(("dimension", "highest", "lowest"), rows)

    def to_pandas(self) -> Any:
        """Return the top layer's vectors as a DataFrame, indexed by key. Terms follow words."""
        import pandas

        keys, dim, blocks = self.layers[-1].keyed_rows()
        rows = np.concatenate([np.empty((0, dim), np.float32), *blocks()])
        return pandas.DataFrame(rows, pandas.Index(list(keys), name="key"), copy=False)

    def to_xarray(self) -> Any:
        """Label `vectors` with `keys`. This needs the notebook extra.

        Returns
        -------
        xarray.DataArray
            With the dimensions key and dim. The keys are read at once, and the values lazily.
        """
        try:
            import xarray
        except ModuleNotFoundError as error:
            raise UsageError(missing_extra("to_xarray", "notebook")) from error

        labels = {"key": np.asarray(self.keys), "dim": np.arange(self.layers[-1].dim)}
        return xarray.DataArray(self.vectors, labels, ("key", "dim"), name=self.name)

    def to_torch(self, layer: int | None = None, *, extra_words: Iterable[str] = ()) -> Any:
        """Make the model trainable. This needs the torch extra.

        An id is an index into `words`, and a negative id is a slot of zeros. Each of `extra_words`
        gets a further id, and starts as the model spells it, or as zeros.

        Returns
        -------
        torch.nn.Module
            From token ids to vectors. It starts out equal to `transform`.
        """
        try:
            from gramfold._model.trainable import trainable_module
        except ModuleNotFoundError as error:
            raise UsageError(missing_extra("to_torch", "torch")) from error

        return trainable_module(self._layer(layer).text_model, only_column(extra_words))

    def _layer(self, layer: int | None, span: int = 0) -> FittedLayer:
        """The layer asked for, or else the highest of this span, or else the top one."""
        if layer is None:
            return self._by_span.get(span, self.layers[-1])
        count = len(self.layers)
        if not isinstance(layer, int | np.integer) or not -count <= layer < count:
            raise UsageError(f"`layer` must be from 0 to {count - 1} in this model, not {layer!r}")
        return self.layers[layer]

    def _word_layer(self, purpose: str, layer: int | None = None) -> FittedLayer:
        """The given layer, by default the highest, whose rows are single words."""
        chosen = self._layer(layer, span=1)
        if chosen.span > 1:
            raise UsageError(
                f"{purpose} needs a layer of span 1, not {chosen.span}; choose one with `layer`, "
                "or build a recipe for words, such as refined"
            )
        return chosen

    def _layer_for(self, phrases: Sequence[Tokens], layer: int | None = None) -> FittedLayer:
        """The layer that takes all these phrases. Where none has its length, a term is a word."""
        chosen = self._layer(layer, len(phrases[0]) if phrases else 0)
        if all(map(chosen.takes, phrases)):
            return chosen
        words = self._layer(layer, span=1)
        if all(map(words.takes, phrases)):
            return words
        misfit = next(tokens for tokens in phrases if not chosen.takes(tokens))
        if layer is not None:
            taken = f"layer {layer} takes {chosen.span}"
        elif len(misfit) in self._by_span:
            taken = f"{quoted(' '.join(phrases[0]))} has {len(phrases[0])}, and they must be alike"
        else:
            taken = f"this model takes {' or '.join(map(str, self._by_span))}"
        if words.span == 1 and len(misfit) > 1 and not words.takes(misfit):
            taken += _about_terms(len(words.words.terms))
        raise NoVectorError(
            f"{quoted(' '.join(misfit))} has {len(misfit):,} token(s), but {taken}; "
            "for text of any length, use search, or embed with pooling"
        )

    def _text_model(self, pool: str, layer: int | None = None) -> TextModel:
        """What a pool works on: weighted pooling takes words, and the others take windows."""
        if pool == "weighted":
            return self._word_layer("weighted pooling", layer).text_model
        return self._layer(layer).text_model

    @functools.cached_property
    def _text(self) -> StoredText:
        return StoredText(self._contents, self._vocabulary)

    @functools.cached_property
    def _use_space(self) -> UseSpace:
        return UseSpace.of(self._word_layer("senses").words)

    @functools.cached_property
    def _use_map(self) -> Array:
        """The k × k matrix from the words around a use to a word's vector."""
        contents, words = self._contents, self._word_layer("infer").words
        if "uses" in contents.stages:
            return contents.stages["uses"].matrix()[:]
        if contents.is_imported:  # there is no corpus to fit on: drop what all contexts share
            common = normalize_rows(words.document_weighting.centre[None])
            matrix: Array = np.eye(words.dim, dtype=np.float32) - common.T @ common
            return matrix
        return fit_use_map(contents.stages_for("copy of the corpus").vocabulary, words.table.take)

    def _write_portable(self, stream: IO[bytes]) -> None:
        write_portable(self._contents, self._use_map if 1 in self._by_span else None, stream)


def _about_terms(count: int) -> str:
    if count:
        return f", and it is not one of the model's {count:,} terms"
    return " (a build with `terms` gives vectors to terms of several words)"
