"""Word and phrase vectors by counting and SVD, out of core.

Everything public is named here. Modules that start with an underscore may change.
"""

import importlib
from typing import TYPE_CHECKING, Any

__version__ = "0.3.0"

if TYPE_CHECKING:
    from gramfold import diagnostics, plots
    from gramfold._build.api import build
    from gramfold._build.update import update
    from gramfold._compare.api import compare
    from gramfold._corpus.demo import demo_text
    from gramfold._errors import GramfoldError
    from gramfold._estimator import FocalSVD
    from gramfold._evaluate.scores import evaluate
    from gramfold._export import export
    from gramfold._model.model import Model, load
    from gramfold._recipe import Layer, Recipe
    from gramfold._reports.focality import focality
    from gramfold._reports.reproduce import reproduce
    from gramfold._search.api import Index, index
    from gramfold._vectorizer import DocumentVectorizer, TextVectorizer

__all__ = [
    "DocumentVectorizer",
    "FocalSVD",
    "GramfoldError",
    "Index",
    "Layer",
    "Model",
    "Recipe",
    "TextVectorizer",
    "build",
    "compare",
    "demo_text",
    "diagnostics",
    "evaluate",
    "export",
    "focality",
    "index",
    "load",
    "plots",
    "reproduce",
    "update",
]

# Imported on first use, so that a query or --help does not pay for Dask and scikit-learn.
_HOMES = {
    "DocumentVectorizer": "_vectorizer",
    "FocalSVD": "_estimator",
    "GramfoldError": "_errors",
    "Index": "_search.api",
    "Layer": "_recipe",
    "Model": "_model.model",
    "Recipe": "_recipe",
    "TextVectorizer": "_vectorizer",
    "build": "_build.api",
    "compare": "_compare.api",
    "demo_text": "_corpus.demo",
    "evaluate": "_evaluate.scores",
    "export": "_export",
    "focality": "_reports.focality",
    "index": "_search.api",
    "load": "_model.model",
    "reproduce": "_reports.reproduce",
    "update": "_build.update",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name in _HOMES:
            return getattr(importlib.import_module(f"gramfold.{_HOMES[name]}"), name)
        if name in __all__:
            return importlib.import_module(f"gramfold.{name}")
        raise AttributeError(f"module 'gramfold' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
