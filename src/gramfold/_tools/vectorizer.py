"""Text to pooled vectors, as scikit-learn transformers."""

import functools
import os
import tempfile
from collections.abc import Iterable
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from gramfold._base.errors import UsageError, warn
from gramfold._base.recipe import Recipe, one_of
from gramfold._base.types import Array
from gramfold._engine.execute import threads_only
from gramfold._fit.build import build
from gramfold._model.embedding import embed
from gramfold._model.model import Model, parts_of
from gramfold._text.readers.options import Reading
from gramfold._text.source import Source, only_column

_DOCUMENT_DIM = 100


class _Vectorizer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):  # type: ignore[misc]
    model: Any
    pool: str

    def _fit(self, X: Iterable[Any], recipe: Any, start: Any = None) -> None:
        """Keep all that `transform` needs of the model, which is built here if none was given."""
        # A cluster's workers could not see a temporary folder.
        with tempfile.TemporaryDirectory() as folder, threads_only():
            if self.model is None:
                model = build(only_column(X), folder, recipe, start=start, progress=False)
            else:
                model = self.model if isinstance(self.model, Model) else Model(self.model)
            self.embedder_ = parts_of(model).text_model_for(self.pool, None)
            self.embedder_.words.hold()

    def fit_transform(self, X: Iterable[Any], y: Any = None) -> Array:
        texts = list(only_column(X))
        # Under set_output, `transform` would label the rows by this list, and not by X.
        self.fit(texts)
        return self._embed(texts)

    def transform(self, X: Iterable[Any]) -> Array:
        return self._embed(X)

    def _embed(self, X: Iterable[Any]) -> Array:
        check_is_fitted(self)
        if self.pool == "weighted" and self.embedder_.span > 1:
            raise UsageError('pool was changed to "weighted" after fitting; call fit again')
        rows = embed(self.embedder_, Source(only_column(X), Reading()), self.pool)
        if rows.unknown_rate == 1 and rows.empty_rows == len(rows) > 1:
            warn("the model knows no word of these texts, so all their vectors are zeros")
        return np.asarray(rows)

    @property
    def _n_features_out(self) -> int:
        return self.embedder_.dim

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.string, tags.input_tags.two_d_array = True, False
        tags.transformer_tags.preserves_dtype = []  # texts go in, and float32 comes out
        return tags


class DocumentVectorizer(_Vectorizer):
    """One vector for each text, for classifying and clustering: a weighted mean of word vectors.

    Parameters
    ----------
    model : a `Model`, or anything that `load` opens, such as a file of vectors. Without it, `fit`
        builds a `refined` model on the training texts alone, so cross-validation leaks nothing.
    start : pretrained word vectors for `fit` to start from. The rows then have their dimensions.
    dim : the dimensions that `fit` learns from the texts.

    Once fitted it holds all that it needs in memory, and can be pickled.
    """

    pool = "weighted"

    def __init__(self, model: Any = None, *, start: Any = None, dim: int = _DOCUMENT_DIM) -> None:
        self.model = model
        self.start = start
        self.dim = dim

    def fit(self, X: Iterable[Any], y: Any = None) -> "DocumentVectorizer":
        if self.model is not None and (self.start is not None or self.dim != _DOCUMENT_DIM):
            raise UsageError(
                "start and dim describe a model to build; leave out either them or model"
            )
        self._fit(X, Recipe.load("refined").replace(dim=self.dim), self.start)
        return self


class TextVectorizer(_Vectorizer):
    """One vector for each text. For classifying texts, `DocumentVectorizer` has better defaults.

    Parameters
    ----------
    model : a `Model`, or anything that `load` opens. Without it, `fit` builds a model
        on the training texts alone, so that cross-validation leaks nothing.
    recipe : what `fit` builds: a preset's name, a TOML file or a `Recipe`.
    pool : "weighted" is a mean of the word vectors in which frequent words count less. "max" and
        "mean" pool the vectors of the top layer's windows.

    Once fitted it holds all that it needs in memory, and can be pickled.
    """

    def __init__(
        self,
        model: Model | str | os.PathLike[str] | None = None,
        *,
        recipe: str | os.PathLike[str] | Recipe = "2layer",
        pool: str = "max",
    ) -> None:
        self.model = model
        self.recipe = recipe
        self.pool = pool

    def fit(self, X: Iterable[Any], y: Any = None) -> "TextVectorizer":
        one_of("pool", self.pool, ("max", "mean", "weighted"))
        self._fit(X, self.recipe)
        if self.get_params() == TextVectorizer().get_params():
            _advise_once(
                "TextVectorizer() pools the paper's trigram vectors by maximum, which classifies "
                'texts poorly; DocumentVectorizer(), which is recipe="refined" with '
                'pool="weighted", does far better'
            )
        elif self.pool == "max" and self.embedder_.span == 1:
            _advise_once('word vectors lose much when pooled by maximum; try pool="weighted"')
        return self


@functools.cache  # scikit-learn resets Python's own record of the warnings that were shown
def _advise_once(advice: str) -> None:
    warn(advice)
