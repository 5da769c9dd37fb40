from . import diagnostics as diagnostics
from . import plots as plots
from ._base.errors import GramfoldError as GramfoldError
from ._base.recipe import Layer as Layer
from ._base.recipe import Recipe as Recipe
from ._fit.build import build as build
from ._fit.update.job import update as update
from ._linalg.estimator import FocalSVD as FocalSVD
from ._model.model import Model as Model
from ._model.model import load as load
from ._text.demo import demo_text as demo_text
from ._tools.compare.job import compare as compare
from ._tools.evaluate import evaluate as evaluate
from ._tools.explore import explore as explore
from ._tools.export import export as export
from ._tools.focality import focality as focality
from ._tools.reproduce import reproduce as reproduce
from ._tools.search.index import Index as Index
from ._tools.search.index import index as index
from ._tools.vectorizer import DocumentVectorizer as DocumentVectorizer

__version__: str
