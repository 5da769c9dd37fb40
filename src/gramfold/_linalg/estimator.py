"""The paper's two SVDs as a scikit-learn estimator."""

from dataclasses import replace
from typing import Any

import dask.array as da
import numpy as np
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted, check_random_state, validate_data

from gramfold._base.errors import UsageError, warn
from gramfold._base.recipe import ROTATIONS, SOLVERS, one_of, whole_number
from gramfold._engine.blocks import Lazy, as_rows
from gramfold._engine.execute import compute
from gramfold._linalg import svd
from gramfold._linalg.projection import Projection


class FocalSVD(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """Project by a truncated SVD, scale rows to unit length, and rotate.

    Takes any n × d Dask, NumPy or SciPy matrix, and does not centre it. `fit` reads Dask input
    block by block, and `transform` of Dask input is lazy.

    Parameters
    ----------
    n_components : k, at most the matrix's rank.
    rotation : "svd" (the paper's second SVD), "varimax", "ica" or "none".
    solver : "auto", "gram", "tsqr" or "randomized".
    random_state : seeds the sample of rows that varimax and ICA are fitted on. It is an
        integer, a `RandomState`, or None for NumPy's global generator.

    Attributes
    ----------
    components_ : k × d, the right singular vectors.
    singular_values_ : k.
    rotation_ : k × k, applied from the right.
    converged_ : whether the solver and the rotation both converged.

    Examples
    --------
    >>> X = np.random.default_rng(0).random((200, 20))
    >>> FocalSVD(n_components=5).fit(X).transform(X).shape
    (200, 5)
    """

    def __init__(
        self,
        n_components: int = 100,
        rotation: str = "svd",
        *,
        solver: str = "auto",
        random_state: int | np.random.RandomState | None = 0,
    ) -> None:
        self.n_components = n_components
        self.rotation = rotation
        self.solver = solver
        self.random_state = random_state

    def fit(self, X: Any, y: Any = None) -> "FocalSVD":
        dim = whole_number("n_components", self.n_components)
        seed = self._seed()
        one_of("rotation", self.rotation, ROTATIONS)
        rows = self._rows(X, reset=True)
        tolerance = 1e-4 if rows.dtype == np.float32 else 1e-7
        found = svd.truncated_svd(rows, dim, one_of("solver", self.solver, SOLVERS), tolerance)
        if len(found.singular_values) < dim:
            raise UsageError(
                f"n_components={dim} is above the matrix's rank, {len(found.singular_values)} "
                f"(n_samples={rows.shape[0]}, n_features={rows.shape[1]}); ask for fewer"
            )
        self.components_, self.singular_values_ = found.components, found.singular_values
        self.rotation_ = np.eye(dim)
        self.converged_ = found.solver != "randomized" or (found.residual or 0) <= tolerance
        if not self.converged_:
            warn(f"the randomized solver has not converged: its residual is {found.residual:.1e}")
        if self.rotation != "none":
            svd1 = svd.svd1(rows, self._projection())
            self.rotation_, steps, converged = svd.fit_rotation(
                svd1, self.rotation, self.solver, seed
            )
            if not converged:
                self.converged_ = False
                warn(f"{self.rotation} has not converged in {steps} iterations")
        return self

    def transform(self, X: Any) -> Any:
        """n × k rows of unit length; a zero row stays zero."""
        check_is_fitted(self)
        projection = replace(self._projection(), rotation=self.rotation_)
        result = svd.rotate(svd.svd1(self._rows(X, reset=False), projection), projection)
        return result if isinstance(X, da.Array) else compute([result])[0]

    def _seed(self) -> int:
        if self.random_state is None or isinstance(self.random_state, np.random.RandomState):
            return int(check_random_state(self.random_state).randint(np.iinfo(np.int32).max))
        return whole_number("random_state", self.random_state, 0)

    def _projection(self) -> Projection:
        return Projection(self.components_, self.singular_values_)

    def _rows(self, X: Any, reset: bool) -> Lazy:
        if isinstance(X, da.Array):
            rows = as_rows(X)
            validate_data(self, np.empty((1, rows.shape[1])), reset=reset, skip_check_array=True)
            return rows
        try:
            kinds = [np.float64, np.float32]
            return as_rows(validate_data(self, X, reset=reset, accept_sparse="csr", dtype=kinds))
        except ValueError as error:
            raise UsageError(str(error)) from None

    @property
    def _n_features_out(self) -> int:
        return len(self.components_)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags
