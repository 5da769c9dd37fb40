"""Texts to vectors, as a scikit-learn transformer."""

import os
import tempfile
from collections.abc import Iterable
from typing import Any

import numpy as np
import scipy.sparse
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.feature_extraction.text import CountVectorizer, TfidfTransformer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import normalize
from sklearn.utils.validation import check_is_fitted

from gramfold._base.errors import UsageError, warn
from gramfold._base.recipe import Recipe, one_of
from gramfold._base.types import Array
from gramfold._engine.execute import threads_only
from gramfold._fit.build import build
from gramfold._model.embedding import embed
from gramfold._model.model import Model, load
from gramfold._model.pooling import TextModel
from gramfold._text.readers.options import Notes, Reading
from gramfold._text.source import Source, only_column
from gramfold._text.tokenizers import TextRules

_DIM = 100
# Word vectors from little text are mostly noise. Beside tf-idf, their weight therefore grows with
# the root of the number of tokens: from nothing below the first of these, to 1 at the second.
_LEAST_TOKENS, _AMPLE_TOKENS = 50_000, 5_000_000


class DocumentVectorizer(TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """One row for each text, for classifying and clustering.

    Once fitted it holds all that it needs in memory, and can be pickled.

    Parameters
    ----------
    model : a `Model`, or anything that `load` opens, such as a file of vectors. Without it, `fit`
        builds a model on the training texts alone, so cross-validation leaks nothing.
    start : pretrained word vectors for `fit` to start from. The rows then have their dimensions.
    dim : the dimensions that `fit` learns from the texts.
    recipe : what `fit` builds: a preset's name, a TOML file or a `Recipe`. By default it is
        "refined" with 100 dimensions.
    pool : "weighted", "max" or "mean", as in `Model.embed`; these give dense rows. "auto" is
        "weighted" with a `model` or a `start`. Without either, it gives sparse rows: the tf-idf
        of the words, and then the weighted vector if there is enough text to learn one.
    """

    def __init__(
        self,
        model: Any = None,
        *,
        start: Any = None,
        dim: int | None = None,
        recipe: str | os.PathLike[str] | Recipe | None = None,
        pool: str = "auto",
    ) -> None:
        self.model = model
        self.start = start
        self.dim = dim
        self.recipe = recipe
        self.pool = pool

    def fit(self, X: Iterable[Any], y: Any = None) -> "DocumentVectorizer":
        """Learn from texts or token lists, unless there is a `model`. Returns the vectorizer."""
        one_of("`pool`", self.pool, ("auto", "weighted", "max", "mean"))
        self.pool_ = "weighted" if self.pool == "auto" else self.pool
        self.tfidf_, self.vector_weight_ = None, 1.0
        self.embedder_: TextModel | None = None
        if self.model is not None:
            if any(each is not None for each in (self.start, self.dim, self.recipe)):
                raise UsageError(
                    "`start`, `dim` and `recipe` describe a model to build; "
                    "leave out either them or `model`"
                )
            self._keep(load(self.model))
            return self
        texts, recipe = list(only_column(X)), self._recipe()
        if self.pool == "auto" and self.start is None:
            tokens = self._fit_tfidf(texts, TextRules(recipe.tokenizer, recipe.keep_case))
            if tokens < _LEAST_TOKENS:
                return self
            self.vector_weight_ = min(tokens / _AMPLE_TOKENS, 1) ** 0.5
        # A cluster's workers could not see a temporary folder.
        with tempfile.TemporaryDirectory() as folder, threads_only():
            self._keep(build(iter(texts), folder, recipe, start=self.start, progress=False))
        return self

    def _recipe(self) -> Recipe:
        default = Recipe.load("refined").replace(dim=_DIM)
        recipe = default if self.recipe is None else Recipe.load(self.recipe)
        return recipe if self.dim is None else recipe.replace(dim=self.dim)

    def _keep(self, model: Model) -> None:
        self.embedder_ = model._text_model(self.pool_)
        self.embedder_.words.hold()

    def _fit_tfidf(self, texts: list[Any], rules: TextRules) -> int:
        """Returns the number of tokens."""
        self.rules_ = rules
        if not any(self._tokens(texts)):
            raise _source(texts).empty()
        counter = CountVectorizer(analyzer=list, dtype=np.float32)
        counts = counter.fit_transform(self._tokens(texts))
        self.tfidf_ = make_pipeline(counter, TfidfTransformer(sublinear_tf=True).fit(counts))
        return int(counts.data.sum(dtype=np.int64))

    def _tokens(self, texts: list[Any]) -> Iterable[list[str]]:
        source = _source(texts)
        rules = self.rules_.for_token_lists() if source.token_lists else self.rules_
        return (rules.tokenize(record.text) for record in source.records(Notes()))

    def fit_transform(self, X: Iterable[Any], y: Any = None) -> Any:
        """`fit` and then `transform`, of texts that may be readable only once."""
        texts = list(only_column(X))
        # Under set_output, `transform` would label the rows by this list, and not by X.
        return self.fit(texts)._rows(texts)

    def transform(self, X: Iterable[Any]) -> Any:
        """Vectors for texts or token lists.

        Returns
        -------
        A float32 row for each text, in a NumPy array, or with tf-idf in a CSR matrix.
        """
        return self._rows(X)

    def _rows(self, X: Iterable[Any]) -> Any:
        check_is_fitted(self)
        if self.tfidf_ is None:
            return self._pooled(X)
        texts = list(only_column(X))
        parts = [self.tfidf_.transform(self._tokens(texts))]
        if self.embedder_ is not None:
            parts.append(scipy.sparse.csr_matrix(self.vector_weight_ * self._pooled(texts)))
        return normalize(scipy.sparse.hstack(parts, format="csr"))

    def _pooled(self, X: Iterable[Any]) -> Array:
        assert self.embedder_ is not None
        rows = embed(self.embedder_, _source(X), self.pool_)
        if rows.unknown_rate == 1 and rows.empty_rows == len(rows) > 1:
            warn("the model knows no word of these texts, so all their vectors are zeros")
        return np.asarray(rows)

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        """The columns' names: any words of the tf-idf, and then the numbered dimensions."""
        check_is_fitted(self)
        words: Any = [] if self.tfidf_ is None else self.tfidf_.get_feature_names_out()
        dimensions = range(self.embedder_.dim if self.embedder_ else 0)
        return np.array([*words, *(f"documentvectorizer{at}" for at in dimensions)], object)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.string, tags.input_tags.two_d_array = True, False
        tags.transformer_tags.preserves_dtype = []  # texts go in, and float32 comes out
        return tags


def _source(texts: Any) -> Source:
    return Source(only_column(texts), Reading())
