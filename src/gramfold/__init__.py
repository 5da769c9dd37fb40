"""Word and phrase vectors by counting and SVD, out of core.

Everything public is named here. Modules that start with an underscore may change.
"""

import importlib
from typing import TYPE_CHECKING, Any

__version__ = "0.3.0"

if TYPE_CHECKING:
    from gramfold import diagnostics, plots
    from gramfold._base.errors import GramfoldError
    from gramfold._base.recipe import Layer, Recipe
    from gramfold._fit.build import build
    from gramfold._fit.update.job import update
    from gramfold._linalg.estimator import FocalSVD
    from gramfold._model.model import Model, load
    from gramfold._text.demo import demo_text
    from gramfold._tools.compare.job import compare
    from gramfold._tools.evaluate import evaluate
    from gramfold._tools.export import export
    from gramfold._tools.focality import focality
    from gramfold._tools.reproduce import reproduce
    from gramfold._tools.search.index import Index, index
    from gramfold._tools.vectorizer import DocumentVectorizer

__all__ = [
    "DocumentVectorizer",
    "FocalSVD",
    "GramfoldError",
    "Index",
    "Layer",
    "Model",
    "Recipe",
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
_MODULES = {
    "DocumentVectorizer": "_tools.vectorizer",
    "FocalSVD": "_linalg.estimator",
    "GramfoldError": "_base.errors",
    "Index": "_tools.search.index",
    "Layer": "_base.recipe",
    "Model": "_model.model",
    "Recipe": "_base.recipe",
    "build": "_fit.build",
    "compare": "_tools.compare.job",
    "demo_text": "_text.demo",
    "evaluate": "_tools.evaluate",
    "export": "_tools.export",
    "focality": "_tools.focality",
    "index": "_tools.search.index",
    "load": "_model.model",
    "reproduce": "_tools.reproduce",
    "update": "_fit.update.job",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name in _MODULES:
            return getattr(importlib.import_module(f"gramfold.{_MODULES[name]}"), name)
        if name in __all__:
            return importlib.import_module(f"gramfold.{name}")
        raise AttributeError(f"module 'gramfold' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
