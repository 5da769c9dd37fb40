"""Building from pretrained vectors."""

import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
import reference_start
from helpers import SMALL, blocks_of, call, made_up_text
from reference_start import unit

import gramfold
from gramfold import DocumentVectorizer, GramfoldError, Layer

gensim = pytest.importorskip("gensim", reason="gensim has no release for this Python")
RECIPE = SMALL["ppmi"].replace(name="m", layers=[Layer(dim=12, rotation="none", spelling=0.5)])
WRONG, WITHHELD = "a3", "b2"  # a3 gets the vector of e3, whose uses differ most from its own
random = np.random.default_rng(0)
CLASSES = dict(zip("abcdefgh", random.normal(0.4, 1, (8, 20)), strict=True))
# The made-up words of one class are used alike. The corpus has only the first 50 of each.
TRUE = {f"{c}{n}": v + random.normal(0, 0.4, 20) for n in range(60) for c, v in CLASSES.items()}
START = {word: vector for word, vector in TRUE.items() if word != WITHHELD} | {WRONG: TRUE["e3"]}
LINES = made_up_text().splitlines()


def saved(path, vectors=START):
    np.savez(path, keys=list(vectors), vectors=list(vectors.values()))
    return path


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("start")


@pytest.fixture(scope="module")
def build(folder):
    start = saved(folder / "start.npz")

    def build(name, recipe=RECIPE, **options):
        options = {"name": name, "start": start} | options
        return gramfold.build(LINES, folder / "s.zarr", recipe, **options)

    return build


@pytest.fixture(scope="module")
def model(build):
    return build("m")


@pytest.mark.parametrize("size", ["20kB", "1MB"])
def test_the_blend_is_that_of_the_reference(size, monkeypatch):
    own = gramfold.build(LINES, "s.zarr", RECIPE, name="own")
    monkeypatch.setattr("gramfold._model.vector_files._BLOCK_VALUES", 2000)
    with blocks_of(size):
        model = gramfold.build(LINES, "s.zarr", RECIPE, start=saved("v.npz"))
    expected = reference_start.blend(own.words, own.word_counts, own.vectors.compute(), START)
    others = [word for word in START if word not in own]
    assert model.words == model.keys == [*own.words, *others]
    assert model.word_counts.tolist() == [*own.word_counts, *[0] * len(others)]
    expected = np.vstack([expected, unit(np.array([START[word] for word in others]))])
    np.testing.assert_allclose(model.vectors.compute(), expected, atol=3e-3)


def test_the_corpus_gives_its_own_senses(model):
    for word in (WRONG, WITHHELD):
        assert max(CLASSES, key=lambda name: model[word] @ unit(CLASSES[name])) == word[0]
    assert model[WRONG] @ unit(START[WRONG]) < 0.5
    assert WRONG in dict(model.info()["start"]["most_moved"][:4])
    with pytest.warns(UserWarning, match="spelling alone"):
        assert model["b10x"] @ unit(CLASSES["b"]) > 0.75
    assert model.infer("c1", LINES) @ unit(CLASSES["c"]) > 0.75


def test_the_weight_leads_from_the_corpus_to_the_start(build):
    models = [build(f"w{weight}", start_weight=weight) for weight in (0, 0.3, 0.5, 0.8, 1)]
    starts = unit(np.array(list(START.values())))
    cosines = [np.sum(each.transform(list(START)) * starts, axis=1) for each in models]
    assert (np.diff(np.mean(cosines, axis=1)) > 0).all()
    np.testing.assert_allclose(cosines[-1], 1, atol=1e-3)
    assert models[-1].info()["start"]["most_moved"] == []


def test_any_vectors_can_be_the_start(build, model, folder):
    keyed = gensim.models.KeyedVectors(20)
    keyed.add_vectors([*START, "A0", "a b", "zero"], [*START.values(), *np.eye(2, 20), [0] * 20])
    loaded = gramfold.load(folder / "start.npz")
    for name, start in (("keyed", keyed), ("loaded", loaded)):
        assert build(name, start=start).to_pandas().equals(model.to_pandas())
    gramfold.export(model, "m.gramfold")
    again = build("again", start="m.gramfold", start_weight=1)
    np.testing.assert_allclose(again.to_pandas(), model.to_pandas(), atol=1e-3)


def test_a_capital_takes_the_vector_of_its_lower_case():
    lines = [line.capitalize() for line in LINES]
    start = saved("v.npz", START | {"B0": TRUE["h0"]})
    model = gramfold.build(lines, "s.zarr", RECIPE, keep_case=True, start=start, start_weight=1)
    expected = unit(np.array([TRUE["a0"], TRUE["a0"], TRUE["h0"]]))
    np.testing.assert_allclose(model.transform(["a0", "A0", "B0"]), expected, atol=1e-3)


def test_max_vocab_bounds_the_words_of_the_start_too(build):
    assert len(build("few", max_vocab=410).words) == 410
    assert build("fewer", max_vocab=100).vectors.compute().shape == (100, 20)


LAYERED = {
    "phrases and terms": RECIPE.replace(
        layers=[*RECIPE.layers, Layer(span=2, dim=8)], terms=["e0 f0"]
    ),
    "refined and turned": RECIPE.replace(sweeps=1, rotation="varimax", contexts=100),
    "suffixes, in two layers": RECIPE.replace(
        layers=[Layer(dim=14), Layer(dim=10, rotation="none")], groups=[{"kind": "suffixes"}]
    ),
}


@pytest.mark.filterwarnings("ignore:.*spelling alone")
@pytest.mark.parametrize("name", LAYERED)
def test_everything_works_without_the_file(name):
    lines = [*LINES, "e0 f0 a0"]
    first = gramfold.build(lines, "s.zarr", LAYERED[name], start=saved("v.npz"))
    Path("v.npz").unlink()
    more = [f"{line} a55" for line in made_up_text(60, seed=1).splitlines()]
    model = gramfold.update("s.zarr", more, name="larger")
    assert model.word_counts[model.words.index("a55")] == 60
    assert list(model.words).count("a55") == 1
    np.testing.assert_array_equal(model["a59"], first["a59"])
    assert model.similarity("a59", "b58") == pytest.approx(
        unit(TRUE["a59"]) @ unit(TRUE["b58"]), abs=2e-3
    )
    assert model.info()["corpus"]["update"]["moved"]["median_cosine"] > 0.97

    gramfold.export(model, "m.gramfold")
    portable, texts = gramfold.load("m.gramfold"), ["a0 a59 b10x1 c2", "e0 f0"]
    assert call("info", "m.gramfold", "--verify").returncode == 0
    for ask in (
        lambda each: each.embed(texts),
        lambda each: each.embed(texts, "weighted"),
        lambda each: each.embed(texts, layer=0),
        lambda each: each.infer("a0", LINES),
        lambda each: each.neighbors("e0 f0" if "terms" in name else "a59"),
        lambda each: each.neighbors("a0", layer=0, min_count=1),
    ):
        np.testing.assert_array_equal(ask(portable), ask(model))
    assert all(len(layer.keys) == layer.vectors.shape[0] for layer in portable.layers)


def test_a_model_is_repaired_from_its_stored_start():
    gramfold.build(LINES, "s.zarr", RECIPE, start=saved("v.npz"), start_weight=0.7)
    before = gramfold.load("s.zarr").to_pandas()
    shutil.rmtree(*Path("s.zarr/stages").glob("blended-*"))
    assert gramfold.update("s.zarr", None).to_pandas().equals(before)
    next(Path("s.zarr/stages").glob("start-*/matrix/c/0/0")).unlink()
    with pytest.raises(GramfoldError, match=r"stored start .* the same `start`"):
        gramfold.update("s.zarr", None)
    gramfold.build(LINES[:300], "s.zarr", RECIPE, name="other", start="v.npz")
    assert gramfold.load("s.zarr", "m").to_pandas().equals(before)
    assert call("info", "s.zarr", "--verify").returncode == 0


def test_another_start_is_another_model(build, model):
    assert build("m").info() == model.info()
    for options, message in (
        ({"start": None}, "it has a start"),
        ({"start_weight": 1}, "start_weight is 0.5, not 1"),
        ({"start": saved("v.npz", TRUE)}, "it has another start"),
    ):
        with pytest.raises(GramfoldError, match=message):
            build("m", **options)


def test_a_start_that_does_not_fit_is_met_before_counting():
    foreign = {f"x{word}": vector for word, vector in START.items()}
    with pytest.raises(GramfoldError, match=r"covers 0% of the text.*lacks '\w0'.*language"):
        gramfold.build(LINES, "s.zarr", RECIPE, start=saved("v.npz", foreign))
    assert not list(Path("s.zarr/stages").glob("counts-*"))
    half = {word: vector for word, vector in START.items() if word[0] in "abcd"}
    with pytest.warns(UserWarning, match=r"covers [3-6]\d% of the text"):
        gramfold.build(LINES, "s.zarr", RECIPE, start=saved("v.npz", half))


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--start", "cut.txt"], "cut.txt, line 2: expected a word and 2 numbers"),
        (["--start", "absent.vec"], "does not exist"),
        (["--start", "text.txt"], "would also be read as text"),
        (["--start", "cut.txt", "--recipe", "1layer"], "needs a layer of single words"),
        (["--start", "cut.txt", "--start-weight", "2"], "from 0 to 1"),
        (["--start-weight", "1"], "needs --start"),
    ],
)
def test_a_bad_start_leaves_nothing(flags, message):
    Path("text.txt").write_text("a b c\n")
    Path("cut.txt").write_text("a 1 2\nb 1")
    result = call("build", "text.txt", "-o", "s.zarr", *flags)
    assert (result.returncode, message in result.stderr) == (2, True)
    assert not Path("s.zarr").exists()


def test_the_command_says_what_the_start_did(corpus):
    command = ["build", corpus, "-o", "s.zarr", "--recipe", "ppmi", "--dim", 12, "--start"]
    assert "blend with the start" in call(*command, saved("v.npz"), "--dry-run").stdout
    said = call(*command, "v.npz").stdout
    assert "480 vectors of 20 dimensions" in said
    assert "v.npz covers 9" in said
    assert f" {WRONG} (" in said.partition("moved most")[2]


@pytest.mark.filterwarnings("ignore:the corpus is too small")
def test_the_document_vectorizer(model):
    np.testing.assert_array_equal(
        DocumentVectorizer(model).fit_transform(LINES), model.embed(LINES, "weighted")
    )
    fitted = pickle.loads(pickle.dumps(DocumentVectorizer(start=saved("v.npz"), dim=10).fit(LINES)))
    built = gramfold.build(LINES, "s.zarr", "refined", dim=10, start="v.npz")
    texts = ["a0 a59", "b10x c1"]
    np.testing.assert_allclose(fitted.transform(texts), built.embed(texts, "weighted"), atol=1e-5)
    with pytest.raises(GramfoldError, match="leave out either"):
        DocumentVectorizer(model, start="v.npz").fit(LINES)


def test_no_output_replaces_the_start(build, folder):
    with pytest.raises(GramfoldError, match="would be lost"):
        gramfold.export(build("guarded"), folder / "start.npz")


def test_focality_knows_the_rotation_of_a_started_model(build, folder):
    build("turned", rotation="varimax")
    assert (
        "plain" in gramfold.focality(folder / "s.zarr", models=["turned"]).data["models"]["turned"]
    )
