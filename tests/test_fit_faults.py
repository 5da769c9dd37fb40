"""The steps of a build, stopped half way or held to tighter limits than their own."""

import gzip
import shutil
import tempfile
from pathlib import Path

import dask
import numpy as np
import pytest
import reference
from helpers import SMALL, assert_same_model, blocks_of, made_up_text
from hypothesis import given, settings
from hypothesis import strategies as st

import gramfold
from gramfold import Layer, Recipe
from gramfold._engine.stage import StageWriter
from gramfold._fit import terms
from gramfold._fit.refine import stage as refine
from gramfold._linalg import lanczos
from gramfold._text import segments

PLAIN_REFINED = Recipe.load("refined").replace(dim=12, min_count=2, subsample=0.01, spelling=0)
PLANTED = {"a3": "united states", "b4": "secretary of state", "c5": "los angeles county"}
TEXT_WITH_TERMS = [
    " ".join(PLANTED.get(word, word) for word in line.split())
    for line in made_up_text(700).splitlines()
]


def test_a_sample_is_whole_even_if_few_ngrams_are_distinct(text):
    Path("repeated.txt").write_text(10 * text)
    model = gramfold.build("repeated.txt", "s.zarr", SMALL["one"])
    lines = reference.sentences(10 * text)
    expected = reference.sample(reference.to_ids(lines, reference.vocabulary(lines)), 3, 3000)
    assert (model.layers[0].word_ids.compute() == expected).all()


def test_one_compressed_file_is_tokenised_by_several_tasks(text, monkeypatch):
    Path("text.gz").write_bytes(gzip.compress(100 * text.encode(), 1))
    Path("text.txt").write_text(100 * text)
    tasks, tokenize = [], segments._tokenize
    monkeypatch.setattr(segments, "_tokenize", lambda *each: tasks.append(1) or tokenize(*each))
    with blocks_of("2MB"), dask.config.set(num_workers=2):
        model = gramfold.build("text.gz", "a.zarr", SMALL["ppmi"])
    assert len(tasks) >= 4
    assert_same_model(model, gramfold.build("text.txt", "b.zarr", SMALL["ppmi"]))


def test_an_interrupted_svd_goes_on_to_the_clean_result(corpus, monkeypatch):
    passes, apply = [], lanczos.gram_times

    def counted(*arguments):
        passes.append(1)
        if len(passes) == stop_at:
            raise KeyboardInterrupt
        return apply(*arguments)

    monkeypatch.setattr(lanczos, "gram_times", counted)
    settings = {"solver": "randomized", "dim": 40, "tolerance": 1e-9}
    stop_at = None
    clean, total = gramfold.build(corpus, "a.zarr", "ppmi", **settings), len(passes)
    stop_at = total + total // 2 + 1
    with pytest.raises(KeyboardInterrupt):
        gramfold.build(corpus, "b.zarr", "ppmi", **settings)
    resumed = gramfold.build(corpus, "b.zarr", "ppmi", **settings)
    assert total // 2 > lanczos._PASSES_BETWEEN_SAVES
    assert len(passes) <= 2 * total + lanczos._PASSES_BETWEEN_SAVES
    np.testing.assert_array_equal(resumed.vectors, clean.vectors)


def test_the_randomized_solver_says_when_it_has_not_converged(corpus, monkeypatch):
    monkeypatch.setattr(lanczos, "_MAX_PASSES", 2)
    with pytest.warns(UserWarning, match="has not converged"):
        model = gramfold.build(corpus, "s.zarr", SMALL["ppmi"], solver="randomized")
    assert model.info()["layers"][0]["residual"] > 1e-3


def test_a_stopped_build_goes_on_from_its_last_solved_block(corpus, monkeypatch):
    solve, steps = refine._solve, []

    def stopping(fixed, new, old, block, stride):
        steps.append((new.step, block))
        if steps[-1] == ("contexts-2", 1) and steps.count(steps[-1]) == 1:
            raise KeyError("stopped")
        return solve(fixed, new, old, block, stride)

    with blocks_of("100kB"):
        clean = gramfold.build(corpus, "clean.zarr", PLAIN_REFINED)
        monkeypatch.setattr(refine, "_solve", stopping)
        with pytest.raises(KeyError, match="stopped"):
            gramfold.build(corpus, "s.zarr", PLAIN_REFINED)
        before = len(steps)
        resumed = gramfold.build(corpus, "s.zarr", PLAIN_REFINED)
    assert {step for step, _ in steps[before:]} == {"contexts-2", "words-2"}
    np.testing.assert_array_equal(resumed.vectors.compute(), clean.vectors.compute())


@pytest.mark.parametrize("finished", [0, 1, 2])
def test_counts_that_were_written_together_may_be_finished_apart(corpus, finished, monkeypatch):
    commit, kinds = StageWriter.commit, []

    def stopping(writer, *arguments):
        kinds.append(writer.name.partition("-")[0])
        if kinds[-1] == "counts" and kinds.count("counts") == finished + 1:
            raise KeyError("stopped")
        return commit(writer, *arguments)

    with blocks_of("100kB"):
        clean = gramfold.build(corpus, "clean.zarr", PLAIN_REFINED)
        monkeypatch.setattr(StageWriter, "commit", stopping)
        with pytest.raises(KeyError, match="stopped"):
            gramfold.build(corpus, "s.zarr", PLAIN_REFINED)
        resumed = gramfold.build(corpus, "s.zarr", PLAIN_REFINED)
    assert (resumed.table.compute() != clean.table.compute()).nnz == 0
    assert not Path("s.zarr/scratch").exists()


def test_tasks_may_run_again_after_their_scratch_is_removed(corpus):
    """A cluster repeats the finished tasks of a worker that has died."""

    def twice(graph, keys, **_):
        dask.get(graph, keys)
        return dask.get(graph, keys)

    with blocks_of("100kB"):
        clean = gramfold.build(corpus, "clean.zarr", PLAIN_REFINED)
        with dask.config.set(scheduler=twice):
            repeated = gramfold.build(corpus, "s.zarr", PLAIN_REFINED)
    assert_same_model(repeated, clean)


def test_terms_do_not_depend_on_the_blocks_and_leave_the_words_alone(monkeypatch):
    def build(store, **settings):
        return gramfold.build(TEXT_WITH_TERMS, store, SMALL["ppmi"], **settings)

    def terms_of(model):
        return model.to_pandas().iloc[len(model.words) :]

    monkeypatch.setattr(terms, "MOST_USES", 7)
    plain = build("one.zarr", name="plain")
    shutil.copytree("one.zarr", "many.zarr")
    whole = build("one.zarr", terms="auto")
    with blocks_of(12_000):
        cut = build("many.zarr", terms="auto")
    assert "united states" in whole
    assert list(terms_of(whole).index) == list(terms_of(cut).index)
    np.testing.assert_allclose(terms_of(whole), terms_of(cut), atol=1e-6)
    np.testing.assert_array_equal(whole.vectors.compute(), plain.vectors.compute())
    assert whole.keys == plain.keys


def test_blocks_of_very_tall_matrices_are_reduced_to_the_same_result(corpus, monkeypatch):
    whole = gramfold.build(corpus, "a.zarr", SMALL["two"])
    monkeypatch.setattr("gramfold._linalg.svd._MOST_UNREDUCED_ROWS", 100)
    with blocks_of("30kB"):
        assert_same_model(gramfold.build(corpus, "b.zarr", SMALL["two"]), whole)


@settings(max_examples=20)
@given(
    seed=st.integers(0, 1000),
    block=st.sampled_from([300, 700, 2500]),
    longest=st.sampled_from([5, 40, 10_000]),
    window=st.sampled_from([1, 3, 20]),
    subsample=st.sampled_from([0, 0.01, 0.0021, 0.0005]),
    options=st.tuples(
        st.sampled_from(["flat", "linear", "harmonic"]), st.booleans(), st.booleans()
    ),
)
def test_no_choice_of_cuts_changes_counts_or_samples(
    seed, block, longest, window, subsample, options
):
    distance, separate, edges = options
    random = np.random.default_rng(seed)
    ends = random.choice(
        [" ", "\n", "\r\n", " \t"], 500, p=[0.9 - 2 / longest, 1 / longest, 1 / longest, 0.1]
    )
    text = "".join(
        f"é{word % 40}{end}" for word, end in zip(random.zipf(1.4, 500), ends, strict=True)
    )
    lines = reference.sentences(text)
    vocabulary = reference.vocabulary(lines, min_count=2, max_vocab=25)
    ids = reference.to_ids(lines, vocabulary)
    kept = (
        reference.subsample(ids, list(vocabulary.values()), subsample, seed) if subsample else ids
    )
    left, right = reference.side_counts(kept, len(vocabulary), window, 15, distance, edges)
    recipe = Recipe(
        seed=seed,
        min_count=2,
        max_vocab=25,
        contexts=15,
        window=window,
        subsample=subsample,
        edges=edges,
        weighting="counts",
        distance=distance,
        sides="separate" if separate else "joined",
        layers=(Layer(span=2, dim=1, samples=60, rotation="none"),),
    )
    with (
        tempfile.TemporaryDirectory() as folder,
        blocks_of(block),
        pytest.MonkeyPatch.context() as patch,
    ):
        patch.setattr("gramfold._text.survey.HEAD_BYTES", 0)  # so that a small file is split too
        with open(f"{folder}/text", "wb") as file:
            file.write(text.encode())
        model = gramfold.build(file.name, f"{folder}/s", recipe, inputs="implicit")
        assert dict(zip(model.words, model.word_counts, strict=True)) == vocabulary
        assert model.words == list(vocabulary)
        expected = np.hstack([left, right]) if separate else left + right
        assert (model.counts.compute().toarray() == expected).all()
        assert (model.layers[0].word_ids.compute() == reference.sample(ids, 2, 60, seed)).all()
