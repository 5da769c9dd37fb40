import numpy as np
import pytest
import reference
import reference_paper

from gramfold import Recipe
from gramfold._linalg import rotations


def mixed_topics(seed, rows=1500, dim=8):
    """Rows that are each large on one of `dim` axes, seen through a random rotation."""
    random = np.random.default_rng(seed)
    sparse = np.eye(dim)[random.integers(dim, size=rows)] + random.normal(0, 0.15, (rows, dim))
    return reference.normalise(sparse) @ np.linalg.qr(random.normal(size=(dim, dim)))[0]


@pytest.mark.parametrize("seed", range(3))
def test_fast_varimax_finds_the_axes_of_kaisers_method(seed):
    rows = mixed_topics(seed)
    ours, theirs = rows @ rotations.fast_varimax(rows).matrix, reference.varimax(rows, sweeps=20)
    cosines = reference.normalise(ours.T) @ reference.normalise(theirs.T).T
    assert np.abs(cosines).max(axis=1).min() > 0.9999
    assert (ours.max(axis=0) > -ours.min(axis=0)).all()
    assert (np.diff((ours**2).sum(axis=0)) <= 0).all()


@pytest.mark.parametrize(
    "rows",
    [np.zeros((5, 3)), np.ones((5, 3)), np.ones((1, 1)), np.eye(4)[:2], 1e-30 * mixed_topics(0)],
    ids=["zeros", "rank one", "one value", "fewer rows than columns", "tiny"],
)
def test_degenerate_rows_lose_nothing(rows):
    matrix = rotations.fast_varimax(rows).matrix
    np.testing.assert_allclose(matrix.T @ matrix, np.eye(len(matrix)), atol=1e-12)
    assert np.linalg.cond(rotations.oblique(rows).matrix) < 20


def test_oblique_axes_lean_towards_their_rows():
    rows = mixed_topics(0, rows=300, dim=103)
    expected = rotations.fast_varimax(rows).matrix
    expected[:, :100] = reference_paper.leaning_axes(rows, expected[:, :100])
    np.testing.assert_allclose(rotations.oblique(rows).matrix, expected, atol=1e-12)


def test_topics_is_refined_with_a_rotation():
    assert Recipe.load("topics") == Recipe.load("refined").replace(rotation="fast-varimax")
