import dask.array as da
import numpy as np
import pytest
import reference

from gramfold import GramfoldError, diagnostics


@pytest.mark.parametrize("chunk", [7, 100, 1000])
def test_reductions_equal_numpy(chunk):
    random = np.random.default_rng(0)
    rows, labels = random.normal(1e3, 1, (300, 5)), random.integers(0, 6, 300)
    lazy, pairs = da.from_array(rows, (chunk, 3)), [(0, 1), (5, 2)]
    np.testing.assert_allclose(diagnostics.correlations(lazy), np.corrcoef(rows.T), atol=1e-10)
    expected = [
        reference.best_threshold_accuracy(rows[chosen], labels[chosen] == pair[0])
        for pair in pairs
        for chosen in [np.isin(labels, pair)]
    ]
    found = diagnostics.discrimination(lazy, da.from_array(labels, 41), pairs)
    np.testing.assert_allclose(found, expected)


def test_two_classes_need_no_pairs_with_lazy_labels():
    labels = da.from_array(np.array([0, 0, 1, 1]), 3)
    assert diagnostics.discrimination(np.arange(4)[:, None], labels) == [1]


def test_a_constant_column_gives_no_nan():
    assert (diagnostics.correlations(np.c_[np.full(9, 0.1), np.arange(9)]) == np.eye(2)).all()


def test_held_out_scores_do_not_reward_noise():
    random = np.random.default_rng(0)
    rows, labels = random.normal(size=(800, 100)), np.arange(800) % 40
    pairs = np.arange(40).reshape(-1, 2)
    assert diagnostics.discrimination(rows, labels, pairs).mean() > 0.72
    assert abs(diagnostics.discrimination(rows, labels, pairs, folds=5).mean() - 0.5) < 0.07


@pytest.mark.parametrize("needed", [1, 2, 3])
def test_m_theta_counts_the_dimensions_that_a_label_footprints(needed):
    rows = np.random.default_rng(0).normal(size=(1500, 12))
    curve = diagnostics.dimension_curve(rows, rows[:, 4 : 4 + needed].sum(axis=1) > 0)
    assert diagnostics.m_theta(curve, 0.96) == [needed]


def test_sign_test_on_the_papers_figures():
    found = diagnostics.sign_test([1] * 55 + [0] * 15 + [-1] * 30, np.zeros(100))
    assert found == (55, 15, 30, pytest.approx(0.0088, abs=1e-4))


def test_word_pairs_keep_to_the_band():
    counts = np.arange(1000)
    pairs = diagnostics.word_pairs(counts)
    assert len(set(pairs.ravel()) & set(range(25, 251))) == 200
    with pytest.warns(UserWarning, match="only 2 word pair"):
        assert len(diagnostics.word_pairs(counts[:30])) == 2
    with pytest.raises(GramfoldError, match="between 25 and 250"):
        diagnostics.word_pairs(counts[:26])


def test_probe_finds_the_dimension_of_a_rare_label():
    rows = np.random.default_rng(0).normal(size=(2000, 4))
    labels = np.where(rows[:, 2] < -2, "rare", "usual")
    rare = diagnostics.probe(rows[:1000], labels[:1000], rows[1000:], labels[1000:])[0]
    assert rare == ("rare", 2, pytest.approx(-2, abs=0.1), "≤", pytest.approx(1, abs=0.05))


def test_labels_that_allow_no_score():
    rows = np.eye(4)
    with pytest.raises(GramfoldError, match="1 class"):
        diagnostics.discrimination(rows, ["a", "a", "a", "a"])
    with pytest.raises(GramfoldError, match="only one class"):
        diagnostics.probe(rows, [1] * 4, rows, [0, 1, 0, 1])
    with pytest.raises(GramfoldError, match="'z' has 0 row"):
        diagnostics.discrimination(rows, list("aabb"), [("a", "z")])
    with pytest.raises(GramfoldError, match="as many labels"):
        diagnostics.discrimination(rows, list("ab"))


def test_scores_and_rows_that_cannot_be_compared():
    with pytest.raises(GramfoldError, match="NaN"):
        diagnostics.sign_test([1, np.nan], [0, 0])
    with pytest.raises(GramfoldError, match="training rows have 2 dimensions"):
        diagnostics.probe(np.eye(4, 2), list("aabb"), np.eye(4), list("aabb"))
