import dask
import dask.array as da
import numpy as np
import pytest
import reference
import scipy.sparse
from helpers import column_cosines
from sklearn.utils.estimator_checks import check_estimator

from gramfold import FocalSVD, GramfoldError

FORMS = {
    "numpy": np.asarray,
    "float32": np.float32,
    "csc": scipy.sparse.csc_array,
    "dask": lambda x: da.from_array(x, chunks=(170, -1)),
    "dask, split columns and short blocks": lambda x: da.from_array(x, chunks=(23, 17)),
    "dask, sparse": lambda x: da.from_array(x, chunks=(200, 25)).map_blocks(
        scipy.sparse.csr_matrix
    ),
    "dask, unknown sizes": lambda x: (rows := da.from_array(x, chunks=(99, -1)))[rows[:, 0] > -9],
}


@pytest.fixture(scope="module")
def matrix():
    random = np.random.default_rng(0)
    rows = random.random((600, 40)) * (random.random((600, 40)) < 0.4) * np.linspace(3, 1, 40)
    rows[5] = 0
    return rows


@pytest.mark.parametrize("solver", ["gram", "tsqr", "randomized"])
@pytest.mark.parametrize("form", FORMS)
def test_any_matrix_by_any_solver(matrix, form, solver):
    given = FORMS[form](matrix)
    result = np.asarray(FocalSVD(8, solver=solver).fit(given).transform(given))
    np.testing.assert_allclose(result, reference.fit_layer(matrix, 8)(matrix), atol=2e-4)
    assert not result[5].any()


def test_transform_is_lazy_on_dask_input(matrix):
    fitted = FocalSVD(40).fit(matrix)
    with dask.config.set(scheduler=lambda *_, **__: pytest.fail("computed")):
        lazy = fitted.transform(da.from_array(matrix, chunks=100))
    np.testing.assert_allclose(lazy.compute(), reference.fit_layer(matrix, 40)(matrix), atol=1e-8)


def test_an_ill_conditioned_matrix_goes_to_tsqr():
    random = np.random.default_rng(0)
    left, right = (np.linalg.qr(random.normal(size=(n, 10)))[0] for n in (500, 10))
    values = np.logspace(0, -9, 10)
    fitted = FocalSVD(10, rotation="none").fit(da.from_array(left * values @ right, (100, -1)))
    np.testing.assert_allclose(fitted.singular_values_, values, rtol=1e-5)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_wide_sparse_matrix_needs_restarts_and_gets_them(dtype):
    matrix = scipy.sparse.random(700, 4000, 0.01, "csr", dtype, random_state=0)
    values, vectors = reference.svd(matrix.toarray().astype(float), 20)
    fitted = FocalSVD(20, rotation="none").fit(matrix)
    np.testing.assert_allclose(fitted.singular_values_, values, rtol=1e-6)
    assert column_cosines(fitted.components_.T, vectors.T).min() > 0.9999


@pytest.mark.parametrize("solver", ["gram", "tsqr", "randomized"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_more_components_than_the_rank_are_refused(solver, dtype):
    random = np.random.default_rng(0)
    matrix = (random.random((300, 3)) @ random.random((3, 200))).astype(dtype)
    with pytest.raises(GramfoldError, match="above the matrix's rank, 3"):
        FocalSVD(5, solver=solver).fit(matrix)
    with pytest.raises(GramfoldError, match="rank, 0"):
        FocalSVD(5, solver=solver).fit(matrix * 0)


def test_nan_is_refused():
    with pytest.raises(GramfoldError, match="NaN"):
        FocalSVD(1).fit(da.full((9, 2), np.nan))


@pytest.mark.parametrize("rotation", ["varimax", "ica"])
def test_rotations_recover_planted_sparse_axes(rotation):
    random = np.random.default_rng(0)
    planted = random.exponential(size=(40_000, 8)) * (random.random((40_000, 8)) < 0.12)
    mixed = planted @ np.linalg.qr(random.normal(size=(30, 8)))[0].T
    mixed += 1e-3 * random.normal(size=mixed.shape) * planted.any(axis=1)[:, None]

    def recovery(kind):
        found = FocalSVD(8, kind).fit_transform(da.from_array(mixed, (7000, -1))).compute()
        return np.corrcoef(found.T, reference.normalise(planted).T)[:8, 8:].max(axis=0).min()

    assert recovery(rotation) > 0.97
    assert recovery("svd") < 0.8


def test_random_state_may_be_none_or_a_generator(matrix):
    def fitted(random_state):
        return FocalSVD(4, "varimax", random_state=random_state).fit(matrix).rotation_

    np.testing.assert_allclose(np.linalg.svdvals(fitted(None)), 1, atol=1e-6)
    generator = np.random.RandomState(1)
    np.testing.assert_array_equal(fitted(generator), fitted(np.random.RandomState(1)))
    assert generator.randint(2**30) != np.random.RandomState(1).randint(2**30)
    with pytest.raises(GramfoldError, match="random_state"):
        fitted("seed")


def test_scikit_learns_conventions():
    results = check_estimator(FocalSVD(n_components=2), on_fail=None, on_skip=None)
    assert len(results) > 30
    assert not {r["check_name"]: r["exception"] for r in results if r["status"] == "failed"}
