"""The store: what Zarr wrote and others can read, what is left alone, pruning and old formats."""

import json
import os
import shutil
import zipfile
from pathlib import Path

import anndata
import numpy as np
import pytest
import xarray
import zarr
from helpers import ROOT, SMALL, blocks_of, call, files_below

import gramfold
from gramfold import GramfoldError


@pytest.fixture(scope="module")
def chunked(corpus, tmp_path_factory):
    path = tmp_path_factory.mktemp("chunked") / "s.zarr"
    with blocks_of("20kB"):
        return path, gramfold.build(corpus, path, SMALL["two"])


@pytest.mark.filterwarnings("ignore:the corpus is too small")
@pytest.mark.parametrize("preset", [path.stem for path in sorted(ROOT.glob("src/*/presets/*"))])
def test_zarr_writes_every_file_and_xarray_finds_the_words(text, preset, monkeypatch):
    written, write = set(), zarr.storage.StorePath.set

    async def noting(path, value):
        written.add(value.to_bytes())
        await write(path, value)

    monkeypatch.setattr(zarr.storage.StorePath, "set", noting)
    model = gramfold.build(text.splitlines()[:400], "s.zarr", preset, dim=4)
    files = files_below("s.zarr")
    assert len([path for path in files if path.name.isdigit()]) > 10
    assert [path for path, content in files.items() if content not in written] == []

    stage = zarr.open_group(f"s.zarr/models/{preset}").attrs["layers"][-1]["vectors"]
    vectors = xarray.open_zarr(f"s.zarr/stages/{stage}", consolidated=False)["matrix"]
    assert vectors["row"].values.tolist() == model.keys
    np.testing.assert_array_equal(vectors, model.vectors)


@pytest.mark.filterwarnings("error::UserWarning")
def test_other_libraries_read_it(chunked):
    path, model = chunked
    root, info = zarr.open_group(path, mode="r"), model.info()
    members = root.members(max_depth=None)
    assert len(members) > 30
    for array in (member for _, member in members if isinstance(member, zarr.Array)):
        assert array.metadata.to_dict()["codecs"][-1]["name"] == "crc32c"
        assert array.nchunks_initialized == array.nchunks
        assert None not in array.metadata.dimension_names
    dataset = xarray.open_zarr(path, group=info["layers"][1]["vectors"], consolidated=False)
    np.testing.assert_array_equal(dataset["matrix"], model.vectors)
    assert dataset["row"].values.tolist() == model.keys
    assert (anndata.io.read_elem(root[info["counts"]]) != model.counts.compute()).nnz == 0


@pytest.mark.parametrize("content", ["file", "folder", "zarr"])
def test_a_path_that_holds_something_else_is_left_alone(corpus, content):
    if content == "zarr":
        zarr.open_group("out", mode="w")
    else:
        Path("out/notes" if content == "folder" else "notes").parent.mkdir(exist_ok=True)
        Path("out/notes" if content == "folder" else "out").write_text("mine")
    before = files_below(".")
    with pytest.raises(GramfoldError, match="not a gramfold store"):
        gramfold.build(corpus, "out", overwrite=True)
    assert files_below(".") == before


def test_other_settings_or_text_need_overwrite(text):
    Path("a.txt").write_text(text)
    gramfold.build("a.txt", "s.zarr", SMALL["one"])
    before, status = files_below("s.zarr"), os.stat("a.txt")
    shutil.copy("a.txt", "moved.txt")
    gramfold.build("moved.txt", "s.zarr", SMALL["one"])
    with pytest.raises(GramfoldError, match="dim of layer 0 is 12, not 5"):
        gramfold.build("a.txt", "s.zarr", SMALL["one"], dim=5)
    Path("a.txt").write_text(text.replace("a0", "z0"))
    os.utime("a.txt", ns=(status.st_atime_ns, status.st_mtime_ns))
    with pytest.raises(GramfoldError, match="other text"):
        gramfold.build("a.txt", "s.zarr", SMALL["one"])
    assert files_below("s.zarr") == before
    assert "z0" in gramfold.build("a.txt", "s.zarr", SMALL["one"], overwrite=True).words


def test_prune_removes_what_no_model_needs_and_nothing_else(corpus):
    gramfold.build(corpus, "s.zarr", SMALL["two"])
    Path("s.zarr/notes.txt").write_text("mine")
    before = files_below("s.zarr")
    gramfold.build(corpus, "s.zarr", SMALL["two"], dim=4, overwrite=True)
    with pytest.raises(GramfoldError):
        gramfold.build(corpus, "s.zarr", SMALL["two"], dim=999, name="failed")
    gramfold.build(corpus, "s.zarr", SMALL["two"], overwrite=True)
    assert len(json.loads(call("prune", "s.zarr", "--json").stdout)["removed"]) == 5
    assert files_below("s.zarr") == before


def test_a_model_replaced_under_its_reader_is_not_called_damaged(chunked, corpus):
    shutil.copytree(chunked[0], "s.zarr")
    model = gramfold.load("s.zarr")
    vectors = model.vectors
    gramfold.build(corpus, "s.zarr", SMALL["two"], dim=4, overwrite=True)
    call("prune", "s.zarr")
    for read in (vectors.compute, lambda: model.neighbors("a0 b0 c0")):
        with pytest.raises(GramfoldError, match="replaced or removed after it was opened"):
            read()


def test_a_newer_format_is_refused():
    zarr.open_group("s.zarr", mode="w").attrs["gramfold_format"] = 99
    with pytest.raises(GramfoldError, match="upgrade gramfold"):
        gramfold.load("s.zarr")


def test_only_a_writer_raises_the_format():
    with zipfile.ZipFile(ROOT / "tests/frozen/format-1.zip") as archive:
        archive.extractall()
    zarr.open_group("store.zarr").attrs["note"] = "mine"
    gramfold.build("corpus.txt", "store.zarr", gramfold.load("store.zarr", "words").recipe)
    assert zarr.open_group("store.zarr").attrs["gramfold_format"] == 1
    gramfold.build("corpus.txt", "store.zarr", "ppmi", name="new", dim=2)
    raised = os.stat("store.zarr/zarr.json")
    gramfold.build("corpus.txt", "store.zarr", "ppmi", name="newer", dim=3)
    assert os.stat("store.zarr/zarr.json").st_ino == raised.st_ino
    assert dict(zarr.open_group("store.zarr").attrs) == {"gramfold_format": 3, "note": "mine"}


def test_the_frozen_store_of_format_1_opens_whole():
    """Never rebuild this fixture: it stands for what users have stored."""
    with zipfile.ZipFile(ROOT / "tests/frozen/format-1.zip") as archive:
        archive.extractall()
    assert call("info", "store.zarr", "--verify").returncode == 0
    with np.load("expected.npz") as saved:
        for name in ("phrases", "words"):
            model = gramfold.load("store.zarr", name)
            assert model.keys == saved[f"{name}_keys"].tolist()
            np.testing.assert_array_equal(model.vectors, saved[f"{name}_vectors"])
            np.testing.assert_array_equal(model.counts.compute().toarray(), saved[f"{name}_counts"])
            np.testing.assert_allclose(model.transform(model.keys), model.vectors, atol=1e-5)
            embedded = model.embed("corpus.txt", "max")
            np.testing.assert_allclose(embedded, saved[f"{name}_embedded"], atol=1e-5)
            assert gramfold.build("corpus.txt", "store.zarr", model.recipe).info() == model.info()


@pytest.mark.parametrize("name", ["s.zarr", "s.gramfold"])
def test_a_model_that_only_the_client_sees(store, name):
    shutil.copytree(store, "s.zarr")
    gramfold.export(gramfold.load("s.zarr", "ppmi"), "s.gramfold")
    vectors = gramfold.load(name, "ppmi").vectors
    os.rename(name, "elsewhere")
    with pytest.raises(gramfold.GramfoldError, match=r"cannot see .* not share the client's disk"):
        vectors.compute()
