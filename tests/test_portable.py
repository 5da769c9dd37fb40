"""The portable file."""

import json
import pickle
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest
import small_limits
import zarr
from helpers import ROOT, call

import gramfold
from gramfold import GramfoldError

PRESETS = [path.stem for path in sorted(ROOT.glob("src/gramfold/presets/*.toml"))]
TEXTS = ["a0 b1 new c0 a1x", "", "d0 e2 new f0"]


def answers(model):
    key = model.keys[3]
    return {
        "keys": list(model.keys),
        "counts": model.word_counts,
        "vectors": model.vectors.compute(),
        "singular values": model.singular_values,
        "neighbours": [*model.neighbors("a0"), *model.neighbors(key)],
        "analogy": model.analogy("a0", "b0", "c0"),
        "transform": model.transform([key]),
        "tokens": np.asarray(model.embed(TEXTS)),
        "weighted": np.asarray(model.embed(TEXTS, "weighted")),
        "search": model.search("a0", TEXTS),
        "infer": model.infer("new", TEXTS),
    }


@pytest.fixture
def file(store):
    gramfold.export(gramfold.load(store, "two"), "two.gramfold")
    return Path("two.gramfold")


@pytest.mark.parametrize("preset", PRESETS)
def test_the_file_answers_as_its_store_did(corpus, preset, monkeypatch):
    small_limits.lower(monkeypatch, "portable chunks")
    model = gramfold.build(corpus, "s.zarr", preset, dim=8)
    expected = answers(model)
    assert gramfold.export(model, "m.gramfold") == len(model.keys)
    shutil.rmtree("s.zarr")
    loaded = pickle.loads(pickle.dumps(gramfold.load("m.gramfold")))
    np.testing.assert_equal(answers(loaded), expected)
    assert loaded.recipe == model.recipe
    gramfold.export(loaded, "again.gramfold")
    assert Path("again.gramfold").read_bytes() == Path("m.gramfold").read_bytes()


def test_zarr_opens_it_and_finds_neither_corpus_nor_counts(store, file):
    model = gramfold.load(store, "two")
    with zarr.storage.ZipStore(file, mode="r") as zipped:
        root = zarr.open_group(zipped, mode="r")
        arrays = {
            (path.split("/")[1], node.basename): node[:]
            for path, node in root.members(max_depth=None)
            if isinstance(node, zarr.Array)
        }
    assert set(arrays) == {
        *[("tokens", "words"), ("tokens", "counts")],
        *[("svd-0", "singular_values"), ("svd-1", "singular_values"), ("svd-1", "components")],
        *[
            (name, "matrix")
            for name in ("vectors-0", "sample-1", "rotation-1", "vectors-1", "uses")
        ],
    }
    assert model.words == arrays["tokens", "words"].tolist()
    np.testing.assert_array_equal(arrays["vectors-1", "matrix"], model.vectors.compute())


@pytest.mark.parametrize(
    "ask",
    [
        lambda model: model.counts,
        lambda model: model.table,
        lambda model: model.inputs,
        lambda model: model.context_vectors,
        lambda model: model.reconstruct(["a0"], ["b0"]),
        lambda model: gramfold.export(model, "c.npz", context=True),
    ],
)
def test_what_it_lacks_is_named(store, ask):
    gramfold.export(gramfold.load(store, "ppmi"), "m.gramfold")
    with pytest.raises(GramfoldError, match=r"m\.gramfold has no .*open the model's store"):
        ask(gramfold.load("m.gramfold"))


@pytest.mark.parametrize("checked_at_once", [True, False])
def test_a_damaged_file_never_gives_another_answer(file, checked_at_once, monkeypatch):
    def ask():
        model = gramfold.load(file)
        return model.neighbors("a0"), model.neighbors("a0 b0 c0")

    if not checked_at_once:
        small_limits.lower(monkeypatch, "portable check")
    whole, expected, refused = file.read_bytes(), ask(), 0
    random = np.random.default_rng(0)
    ends = [*range(0, 200, 9), *range(len(whole) - 200, len(whole), 3)]
    for place in [*ends, *random.integers(len(whole), size=40)]:
        file.write_bytes(whole[:place] + bytes([whole[place] ^ 0x55]) + whole[place + 1 :])
        try:
            assert ask() == expected
        except GramfoldError as error:
            assert "truncated or altered" in str(error)  # noqa: PT017
            refused += 1
    assert refused >= 40
    for cut in (whole[:0], whole[:10], whole[:-1], whole[:5000], whole[:5000] + whole[6000:]):
        file.write_bytes(cut)
        with pytest.raises(GramfoldError, match=r"truncated or altered.*export the model again"):
            ask()


@pytest.mark.parametrize("name", ["v.txt", "v.bin", "v.npz"])
def test_a_file_of_vectors_is_read_as_such_under_this_name_too(store, name):
    gramfold.export(gramfold.load(store, "ppmi"), name)
    shutil.copy(name, "renamed.gramfold")
    result = call("neighbors", "renamed.gramfold", "a0")
    assert (result.returncode, result.stdout) == (0, call("neighbors", name, "a0").stdout)


def test_other_things_in_place_of_the_file(file, corpus):
    with zipfile.ZipFile("newer.gramfold", "w") as archive:
        archive.writestr("zarr.json", json.dumps({"attributes": {"gramfold_portable": 99}}))
    for path, message in (
        ("newer.gramfold", "upgrade gramfold"),
        ("absent.gramfold", "there is no file"),
        (corpus, "not a gramfold store"),
    ):
        with pytest.raises(GramfoldError, match=message):
            gramfold.load(path)
    with pytest.raises(GramfoldError, match="holds the whole model"):
        gramfold.export(gramfold.load(file), "m.gramfold", layer=0)
    with pytest.raises(GramfoldError, match="is an input"):
        gramfold.export(gramfold.load(file), file)


def test_the_commands_take_it(store, file):
    Path("t.txt").write_text("\n".join(TEXTS))
    Path("pairs.txt").write_text("a0 b0 1\na0 c0 2\na1 b0 3\nd0 b0 5\n")
    assert "passes its checksum" in call("info", file, "--verify").stdout
    for verb, *rest in (
        ("neighbors", "a0"),
        ("search", "t.txt", "--query", "a0"),
        ("embed", "t.txt", "-o", "e.npz", "--pool", "weighted"),
        ("export", "-o", "v.txt"),
        ("evaluate", "pairs.txt"),
    ):
        ours, theirs = call(verb, file, *rest), call(verb, store, *rest, "--model", "two")
        assert (ours.returncode, ours.stdout) == (0, theirs.stdout)


def test_it_is_written_to_and_read_from_a_url(store):
    model = gramfold.load(store, "two")
    gramfold.export(model, "memory://portable/m.gramfold")
    assert gramfold.load("memory://portable/m.gramfold").neighbors("a0") == model.neighbors("a0")


def test_the_frozen_file_of_version_1_gives_its_old_answers():
    model = gramfold.load(ROOT / "tests/frozen/portable-1.gramfold")
    frozen = json.loads((ROOT / "tests/frozen/portable-1.json").read_text())
    with pytest.warns(UserWarning, match="spelling alone"):
        vectors = [model[key] for key in frozen["vectors"]]
    np.testing.assert_allclose(
        np.hstack(vectors), np.hstack([*frozen["vectors"].values()]), atol=1e-5
    )
    texts = frozen["texts"]
    np.testing.assert_allclose(model.embed(texts, "weighted"), frozen["weighted"], atol=1e-5)
    np.testing.assert_allclose(model.infer("new", texts), frozen["inferred"], atol=1e-5)
    assert [key for key, _ in model.neighbors("a0 b0 c0")] == frozen["neighbours"]
    assert model.info()["terms"] == 1


def test_a_store_of_format_1_infers_and_exports():
    shutil.unpack_archive(ROOT / "tests/frozen/format-1.zip", "old")
    store = next(Path("old").rglob("models")).parent
    model = gramfold.load(store, min(path.name for path in (store / "models").glob("*/")))
    texts = [[*model.words[:3], "new", *model.words[3:6]]]
    gramfold.export(model, "m.gramfold")
    inferred = gramfold.load("m.gramfold").infer("new", texts)
    np.testing.assert_array_equal(inferred, model.infer("new", texts))
    assert np.linalg.norm(inferred) == pytest.approx(1)


def test_a_file_states_a_format_that_earlier_releases_refuse():
    gramfold.export(gramfold.load(ROOT / "tests/frozen/portable-1.gramfold"), "again.gramfold")
    with zipfile.ZipFile("again.gramfold") as archive:
        assert json.loads(archive.read("zarr.json"))["attributes"] == {"gramfold_portable": 3}
