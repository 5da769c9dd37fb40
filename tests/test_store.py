"""The store: what others can read, damage and repair, claims, pruning and old formats."""

import contextlib
import errno
import json
import os
import shutil
import threading
import time
import zipfile
from dataclasses import replace
from pathlib import Path

import anndata
import numpy as np
import pytest
import xarray
import zarr
from helpers import ROOT, SMALL, assert_same_model, blocks_of, call, files_below, wait_until
from hypothesis import given
from hypothesis import strategies as st

import gramfold
from gramfold import GramfoldError
from gramfold._engine import claim
from gramfold._engine import stage as stages
from gramfold._engine.folder import Folder
from gramfold._engine.memory import Budget
from gramfold._engine.stage import Part
from gramfold._model.store import Store


@pytest.fixture(scope="module")
def chunked(corpus, tmp_path_factory):
    path = tmp_path_factory.mktemp("chunked") / "s.zarr"
    with blocks_of("20kB"):
        return path, gramfold.build(corpus, path, SMALL["two"])


def stages_of(model):
    return list(map(model._contents.stack.vocabulary.sibling, model.info()["stages"]))


@pytest.mark.filterwarnings("error::UserWarning")
def test_other_libraries_read_it(chunked):
    path, model = chunked
    root, info = zarr.open_group(path, mode="r"), model.info()
    assert len(root.members(max_depth=None)) > 30
    for stage in stages_of(model):
        for name in stage.record.arrays:
            theirs = root[f"stages/{stage.name}/{name}"]
            assert theirs.metadata.to_dict()["codecs"][-1]["name"] == "crc32c"
            assert theirs[:].tolist() == stage.array(name)[:].tolist()
            assert None not in theirs.metadata.dimension_names
    dataset = xarray.open_zarr(path, group=info["layers"][1]["vectors"], consolidated=False)
    np.testing.assert_array_equal(dataset["matrix"], model.vectors)
    assert (anndata.io.read_elem(root[info["counts"]]) != model.counts.compute()).nnz == 0


@given(st.slices(300) | st.integers(-300, 299), st.slices(10))
def test_slicing_stored_matrices(chunked, rows, columns):
    stack = chunked[1]._contents.stack
    for stored in (stack.layers[1].stages["inputs"].matrix(), stack.table.matrix()):
        whole, part = stored[:], stored[rows, columns]
        assert not (whole[rows, columns] != part).sum()


def delete(path):
    path.unlink()


def truncate(path):
    path.write_bytes(path.read_bytes()[:-5])


def flip(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 3] ^= 4
    path.write_bytes(content)


@pytest.mark.parametrize("harm", [delete, truncate, flip])
def test_damage_to_every_kind_of_array_is_caught(chunked, harm):
    shutil.copytree(chunked[0], "s.zarr")
    stages, harmed = stages_of(gramfold.load("s.zarr")), set()
    for stage in stages:
        for name in stage.record.arrays:
            folder = Path(stage.folder.url, name)
            chunk = max(path for path in (folder / "c").rglob("*") if path.is_file())
            original = chunk.read_bytes()
            harm(chunk)
            with pytest.raises(GramfoldError, match="damaged"):
                stage.array(name)[:]
            result = call("info", "s.zarr", "--verify")
            assert (result.returncode, str(chunk) in result.stdout) == (1, True)
            chunk.write_bytes(original)
            harmed.add(folder)
    assert harmed == {chunks.parent for chunks in Path("s.zarr").absolute().rglob("c")}
    assert call("info", "s.zarr", "--verify").returncode == 0


def test_every_read_path_refuses_damage_and_build_repairs_it(chunked, corpus):
    shutil.copytree(chunked[0], "s.zarr")
    model = gramfold.load("s.zarr")
    for stage in stages_of(model):
        if stage.record.kind in ("counts", "inputs", "svd1", "vectors"):
            delete(min(Path(stage.folder.url).rglob("c/**/0"), key=Path.is_dir))
    reads = [
        lambda: model.vectors.compute(),
        lambda: model.inputs.sum().compute(),
        lambda: model.counts.compute(),
        lambda: model.neighbors("a0"),
        lambda: model.embed(["a0"]),
        lambda: gramfold.export(model, "v.npz"),
        lambda: gramfold.focality("s.zarr"),
    ]
    for read in reads:
        with pytest.raises(GramfoldError, match="damaged"):
            read()
    untouched = files_below(model._contents.stack.table.folder.url)
    assert_same_model(gramfold.build(corpus, "s.zarr", SMALL["two"]), chunked[1])
    assert files_below(model._contents.stack.table.folder.url) == untouched
    assert call("info", "s.zarr", "--verify").returncode == 0


@pytest.mark.parametrize("pattern", ["models/two", "stages/svd-*", "stages/vectors-*/matrix"])
def test_altered_metadata_is_caught_and_repaired(chunked, corpus, pattern):
    shutil.copytree(chunked[0], "s.zarr")
    metadata = min(Path("s.zarr").glob(f"{pattern}/zarr.json"))
    metadata.write_text(metadata.read_text().replace("1", "2"))
    assert call("info", "s.zarr", "--verify").returncode == 1
    assert_same_model(gramfold.build(corpus, "s.zarr", SMALL["two"]), chunked[1])
    assert call("info", "s.zarr", "--verify").returncode == 0


@pytest.mark.parametrize("harm", [delete, truncate, flip])
def test_scratch_files_are_checked_too(harm):
    part, values = Part(Folder.at("."), "part", "stage"), np.arange(90_000).reshape(-1, 3)
    part.write(none=np.empty(0), values=values)
    np.testing.assert_array_equal(part.read("values", 2700, 9000), values[2700:9000])
    harm(Path("part"))
    with pytest.raises(GramfoldError, match="missing or altered"):
        part.read("values")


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


def test_a_store_in_use_is_refused(corpus):
    Store("s.zarr").create()
    with claim.Claim(Folder.at("s.zarr")):
        with pytest.raises(GramfoldError, match="in use by another command"):
            gramfold.build(corpus, "s.zarr", SMALL["one"])
        assert call("prune", "s.zarr").returncode == 2
    assert gramfold.build(corpus, "s.zarr", SMALL["one"]).name == "one"


def test_another_machines_claim_lasts_as_long_as_its_heartbeat(monkeypatch):
    monkeypatch.setattr(claim, "LEASE_SECONDS", 1.5)
    root = Folder.at("s.zarr")
    with monkeypatch.context() as elsewhere:
        elsewhere.setattr(claim, "_host", lambda: "elsewhere")
        theirs = claim.Claim(root)
    with theirs:
        with pytest.raises(GramfoldError, match="on another machine"), claim.Claim(root):
            pass
        theirs._released.set()
        theirs._heartbeat.join()
        started = time.monotonic()
        with claim.Claim(root):
            assert time.monotonic() - started >= 1.5
            with pytest.raises(GramfoldError, match="took over"):
                theirs.confirm()


@pytest.mark.parametrize("host", ["elsewhere", claim._host()], ids=["elsewhere", "here"])
def test_a_live_claim_holds_whatever_its_clock_says(monkeypatch, host):
    monkeypatch.setattr(claim, "LEASE_SECONDS", 1.5)
    theirs = claim.Claim(Folder.at("s.zarr"))
    theirs._holder = replace(theirs._holder, host=host, started=theirs._holder.started - 360)
    with theirs, pytest.raises(GramfoldError, match="in use"), claim.Claim(Folder.at("s.zarr")):
        pass


def test_no_error_ends_the_heartbeat(monkeypatch):
    monkeypatch.setattr(claim, "LEASE_SECONDS", 0.1)
    attempts = []

    def fail(*_):
        attempts.append(1)
        raise RuntimeError("no OSError, like botocore's connection errors")

    with claim.Claim(Folder.at("s.zarr")):
        monkeypatch.setattr(Folder, "write_json", fail)
        wait_until(lambda: len(attempts) >= 3, 10)


def test_a_claim_that_could_not_be_released_is_removed_later(monkeypatch):
    monkeypatch.setattr(claim, "LEASE_SECONDS", 0.1)

    def fail(_):
        raise OSError(errno.EIO, "the file server is away")

    with monkeypatch.context() as outage, claim.Claim(Folder.at("s.zarr")):
        outage.setattr(Folder, "remove", fail)
        assert os.listdir("s.zarr/scratch/claims") == ["1"]
    wait_until(lambda: not os.listdir("s.zarr/scratch/claims"), 10)


def test_the_loser_of_a_race_is_told_that_the_store_is_in_use(corpus, monkeypatch):
    with contextlib.ExitStack() as winning:

        def names_after_the_winner_came(folder):
            monkeypatch.setattr(Folder, "names", names)
            Store("s.zarr").create()
            winning.enter_context(claim.Claim(Folder.at("s.zarr")))
            return names(folder)

        names = Folder.names
        monkeypatch.setattr(Folder, "names", names_after_the_winner_came)
        with pytest.raises(GramfoldError, match="in use by another command"):
            gramfold.build(corpus, "s.zarr", SMALL["one"])


def refuse_writes(monkeypatch, code, until=lambda: False):
    writing = Folder.writing

    def refusing(folder, *arguments):
        if not until():
            raise OSError(code, os.strerror(code))
        return writing(folder, *arguments)

    monkeypatch.setattr(Folder, "writing", refusing)


@pytest.mark.parametrize("room_returns", [True, False])
def test_prune_works_on_a_full_disk(chunked, monkeypatch, room_returns):
    shutil.copytree(chunked[0], "s.zarr")
    shutil.rmtree("s.zarr/models/two")
    stages = len(os.listdir("s.zarr/stages"))
    with claim.Claim(Folder.at("s.zarr")):
        refuse_writes(
            monkeypatch,
            errno.ENOSPC,
            until=lambda: room_returns and len(os.listdir("s.zarr/stages")) < stages,
        )
        assert "in use" in call("prune", "s.zarr").stderr
    assert call("prune", "s.zarr").returncode == 0
    assert os.listdir("s.zarr/stages") == ["zarr.json"]


@pytest.mark.parametrize("code", [errno.EROFS, errno.EACCES])
def test_a_read_only_store_serves_a_finished_build(chunked, corpus, monkeypatch, code):
    refuse_writes(monkeypatch, code)
    assert gramfold.build(corpus, chunked[0], SMALL["two"]).name == "two"
    with pytest.raises(GramfoldError, match=f"cannot write to .*{os.strerror(code)}"):
        gramfold.build(corpus, chunked[0], SMALL["one"])
    result = call("prune", chunked[0])
    assert (result.returncode, "repeat" in result.stderr) == (2, False)


def test_a_model_replaced_under_its_reader_is_not_called_damaged(chunked, corpus):
    shutil.copytree(chunked[0], "s.zarr")
    model = gramfold.load("s.zarr")
    vectors = model.vectors
    gramfold.build(corpus, "s.zarr", SMALL["two"], dim=4, overwrite=True)
    call("prune", "s.zarr")
    for read in (vectors.compute, lambda: model.neighbors("a0 b0 c0")):
        with pytest.raises(GramfoldError, match="replaced or removed after it was opened"):
            read()


def test_of_simultaneous_claims_one_wins():
    barrier, winners = threading.Barrier(6), []

    def contend():
        barrier.wait()
        try:
            with claim.Claim(Folder.at("s.zarr")):
                winners.append(1)
                barrier.wait()
        except GramfoldError:
            barrier.wait()

    threads = [threading.Thread(target=contend) for _ in range(6)]
    [thread.start() for thread in threads]
    [thread.join() for thread in threads]
    assert winners == [1]


@pytest.mark.parametrize(("version", "kept"), [(2, {}), (stages.SCRATCH_VERSION, {0: "done"})])
def test_a_stage_that_a_release_left_unfinished_is_begun_again(monkeypatch, version, kept):
    arguments = (
        Folder(os.path.abspath("s.zarr")),
        "counts-0",
        {"kind": "counts"},
        Budget(2**20, 1),
    )
    with monkeypatch.context() as patch:
        patch.setattr(stages, "SCRATCH_VERSION", version)
        stages.StageWriter(*arguments).scratch.mark("count", 0, "done")
    assert stages.StageWriter(*arguments).scratch.marked("count") == kept


def test_a_newer_format_is_refused():
    zarr.open_group("s.zarr", mode="w").attrs["gramfold_format"] = 99
    with pytest.raises(GramfoldError, match="upgrade gramfold"):
        gramfold.load("s.zarr")


def test_only_a_writer_raises_the_format():
    zarr.open_group("s.zarr", mode="w").attrs.update(gramfold_format=1, note="mine")
    store = Store.open("s.zarr")
    store.create()
    assert zarr.open_group("s.zarr").attrs["gramfold_format"] == 1
    store.raise_format()
    raised = os.stat("s.zarr/zarr.json")
    store.raise_format()
    assert os.stat("s.zarr/zarr.json").st_ino == raised.st_ino
    assert dict(zarr.open_group("s.zarr").attrs) == {"gramfold_format": 3, "note": "mine"}


@pytest.mark.parametrize("place", ["here", "memory://ranges"])
def test_reading_a_range(place):
    folder = Folder.at(place)
    with folder.writing("digits") as stream:
        stream.write(b"0123456789")
    for start, stop in [(0, 3), (4, 4), (8, 20), (15, 20)]:
        assert folder.read_range("digits", start, stop) == b"0123456789"[start:stop]
        assert folder.read_range("absent", start, stop) is None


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
