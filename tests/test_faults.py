"""Faults injected into the engine: damage, full disks, rival writers and lowered limits."""

import contextlib
import errno
import json
import os
import re
import shutil
import subprocess
import sys
import threading
import time
from dataclasses import replace
from pathlib import Path

import dask
import numpy as np
import pytest
import zarr
from distributed import Client, LocalCluster
from helpers import (
    PAPER,
    SMALL,
    assert_same_model,
    blocks_of,
    call,
    files_below,
    made_up_text,
    wait_until,
)
from hypothesis import given
from hypothesis import strategies as st

import gramfold
from gramfold import GramfoldError
from gramfold._cli import cluster
from gramfold._engine import claim, local
from gramfold._engine import stage as stages
from gramfold._engine.arrays import StoredArray
from gramfold._engine.blocks import task
from gramfold._engine.execute import compute
from gramfold._engine.folder import Folder
from gramfold._engine.memory import Budget
from gramfold._engine.stage import Part
from gramfold._engine.workers import cluster_resources
from gramfold._model.store import Store
from gramfold._tools.outputs import output_file, output_folder


@pytest.fixture(scope="module")
def chunked(corpus, tmp_path_factory):
    path = tmp_path_factory.mktemp("chunked") / "s.zarr"
    with blocks_of("20kB"):
        return path, gramfold.build(corpus, path, SMALL["two"])


def stages_of(model):
    return list(map(model._contents.stack.vocabulary.sibling, model.info()["stages"]))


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
            delete(min(Path(stage.folder.url, "matrix").rglob("c/**/0"), key=Path.is_dir))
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


def test_a_full_disk_keeps_the_old_model_and_the_finished_blocks(corpus, store, monkeypatch):
    old = gramfold.build(corpus, "s.zarr", SMALL["one"], samples=100).vectors.compute()
    write, written, room = StoredArray.write, [], 20

    def write_until_full(array, start, values):
        if array.stage.startswith("inputs"):
            if len(written) >= room:
                raise OSError(errno.ENOSPC, "No space left on device")
            written.append(start)
        write(array, start, values)

    monkeypatch.setattr(StoredArray, "write", write_until_full)
    with blocks_of("40kB"), pytest.raises(OSError, match="No space"):
        gramfold.build(corpus, "s.zarr", SMALL["one"], overwrite=True)
    assert (gramfold.load("s.zarr").vectors.compute() == old).all()
    room = 1000
    model = gramfold.build(corpus, "s.zarr", SMALL["one"], overwrite=True)
    assert sorted(written) == list(range(0, 3000, 64))
    assert_same_model(model, gramfold.load(store, "one"))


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


def test_a_claimed_output_is_refused_and_others_beside_it_are_not(chunked):
    shutil.copytree(chunked[0], "s.zarr")
    with output_file("slow.txt") as slow, output_folder("slow"):
        assert "in use" in call("export", "s.zarr", "-o", "slow.txt").stderr
        assert "in use" in call("export", "s.zarr", "-o", "slow", "--format", "projector").stderr
        assert call("export", "s.zarr", "-o", "v.txt").returncode == 0
        slow.write(b"still here")
    assert Path("slow.txt").read_text() == "still here"
    assert not list(Path().rglob(".*"))


@pytest.mark.parametrize(
    ("opening", "arguments"),
    [
        ("output_file('v.txt')", ["export", "s.zarr", "-o", "v.txt"]),
        ("output_folder('v.zarr')", ["embed", "s.zarr", "texts", "-o", "v.zarr"]),
    ],
)
def test_a_repeat_clears_what_a_killed_writer_left(chunked, opening, arguments):
    shutil.copytree(chunked[0], "s.zarr")
    Path("texts").write_text("a0 b0 c0")
    script = f"from gramfold._tools.outputs import *\nwith {opening}: os._exit(0)"
    subprocess.run([sys.executable, "-c", script], check=True)
    assert list(Path().rglob(".*"))
    assert call(*arguments).returncode == 0
    assert not list(Path().rglob(".*"))


COMMANDS = [
    "build a.txt -o new.zarr --recipe ppmi --dim 8",
    "update s.zarr b.txt --name more",
    "prune s.zarr",
    "export s.zarr -o v.txt",
    "export s.zarr -o m.gramfold",
    "export s.zarr -o shown --format projector",
    "embed s.zarr b.txt -o rows.npz",
    "embed s.zarr b.txt -o rows.zarr",
    "index s.zarr b.txt -o index",
    "compare s.zarr a.txt b.txt -o out --permutations 19",
    "focality s.zarr -o out",
    "reproduce a.txt -o out --seeds 1 --dim 8 --samples 2000",
    "demo out",
]
ONLY_READ = {"neighbors", "word", "search", "evaluate", "info"}


def test_no_command_is_left_out():
    verbs = re.findall(r"^    (\w+)", call("--help").stdout, re.M)
    assert set(verbs) == {command.split()[0] for command in COMMANDS} | ONLY_READ


@pytest.fixture(scope="module")
def home(text, tmp_path_factory):
    """Two texts, and a store with a model of the first and something to prune."""
    folder = tmp_path_factory.mktemp("rivals")
    (folder / "a.txt").write_text(text)
    (folder / "b.txt").write_text(made_up_text(400, seed=1))
    for dim in (6, 15):
        gramfold.build(folder / "a.txt", folder / "s.zarr", SMALL["ppmi"], dim=dim, overwrite=True)
    return folder


@pytest.fixture(scope="module")
def dead_process():
    with subprocess.Popen([sys.executable, "-c", ""]) as process:
        return process.pid


def claims():
    return [path for path in Path().rglob("claims/*") if path.name.isdigit()]


class Meddler:
    """Starts a rival at the command's first change to its output, and copies the folder later."""

    def __init__(self, arguments, copies):
        self.arguments, self.copies = arguments, copies
        self.changes, self.rival, self.is_busy = 0, None, False

    def around(self, change):
        def meddling(place, *others):
            path = place.url
            is_real = os.path.exists(path) and "claims" not in Path(path).parts
            if is_real and not self.is_busy:
                self.is_busy = True
                self.meddle(is_publishing=bool(others) and not path.endswith(".partial"))
                self.is_busy = False
            return change(place, *others)

        return meddling

    def meddle(self, is_publishing):
        if self.rival is None:
            if not claims():
                return
            self.rival = call(*self.arguments)
        self.changes += 1
        # Each copy replaces the one before, so that of the work is from its second half.
        if is_publishing or self.changes.bit_count() == 1:
            copy = self.copies / ("publishing" if is_publishing else "working")
            shutil.rmtree(copy, ignore_errors=True)
            # Windows lists open temporary files, which a kill would remove.
            temporary = shutil.ignore_patterns("tmp*") if local.IS_WINDOWS else None
            shutil.copytree(".", copy, ignore=temporary)


def outcome():
    """The files below this folder, with the content of those that hold no time or random name."""
    found = {}
    for path in (each for each in Path().rglob("*") if each.is_file() and each.suffix != ".lock"):
        name = re.sub("[0-9a-f]{32}", "*", path.as_posix())
        varies = path.suffix in (".json", ".html", ".gramfold") or "*" in name
        found[name] = None if varies else path.read_bytes()
    return found


@pytest.mark.parametrize("command", COMMANDS)
def test_a_rival_and_a_kill(command, home, dead_process, tmp_path, monkeypatch):
    """A copy of the folder, taken in the middle of a write, is what a kill leaves."""
    monkeypatch.chdir(shutil.copytree(home, tmp_path / "first"))
    if command.startswith("demo"):
        sentences = gramfold.demo_text()[::5]
        monkeypatch.setattr("gramfold._cli.demo.demo_text", lambda: sentences)
    meddler = Meddler(command.split(), tmp_path / "killed")
    with dask.config.set(scheduler="synchronous", num_workers=1):
        with monkeypatch.context() as patch:
            for name in ("move_to", "remove"):
                patch.setattr(Folder, name, meddler.around(getattr(Folder, name)))
            first = call(*command.split())
        assert first.returncode == 0, first.stderr
        assert (meddler.rival.returncode, "in use" in meddler.rival.stderr) == (2, True)
        whole = outcome()
        assert not [name for name in whole if re.search("partial|unfinished|scratch", name)]
        for copy in list(meddler.copies.iterdir()):
            monkeypatch.chdir(tmp_path)
            shutil.rmtree("first")
            monkeypatch.chdir(copy.rename(tmp_path / "first"))  # an index knows where its files are
            for file in claims():
                file.write_text(json.dumps(json.loads(file.read_text()) | {"pid": dead_process}))
            repeated = call(*command.split())
            assert repeated.returncode == 0, repeated.stderr
            assert outcome() == whole


def test_a_dry_run_only_warns_of_what_it_has_estimated(monkeypatch):
    monkeypatch.setattr("gramfold._fit.dry_run._SAMPLE_BYTES", 3 * 2**20)
    Path("many.txt").write_text(" ".join(f"{n:020}" for n in range(600_000)))
    result = call("build", "many.txt", "-o", "s", *PAPER, "--memory-limit=600MB", "--dry-run")
    assert (result.returncode, "as many words as estimated" in result.stderr) == (0, True)


def test_a_large_text_gets_worker_processes(corpus, monkeypatch):
    def refuse(*_):
        raise gramfold.GramfoldError("workers were started")

    monkeypatch.setattr(cluster, "_local_client", refuse)
    monkeypatch.setattr(cluster, "_MOST_TEXT_FOR_THREADS", corpus.stat().st_size - 1)
    assert "workers were started" in call("build", corpus, "-o", "s").stderr


@pytest.fixture(scope="module")
def scheduler():
    quiet = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=2, threads_per_worker=1, processes=False, **quiet) as running:
        yield running.scheduler_address


def test_what_the_workers_offer(scheduler):
    with Client(scheduler, set_as_default=False) as client:
        resources = cluster_resources(client, None)
    assert (resources.threads, resources.local_threads, resources.usable) == (2, 2, 0.8)


def test_the_warning_about_a_large_graph_goes_to_the_log(scheduler, caplog, recwarn):
    with Client(scheduler), caplog.at_level("INFO", "gramfold"):
        assert compute([task(len, bytes(2 * 10**7))]) == [2 * 10**7]
    assert ("large graph" in caplog.text, len(recwarn)) == (True, 0)


def test_zarr_alone_reads_every_array_as_the_engine_does(chunked):
    root = zarr.open_group(chunked[0], mode="r")
    for stage in stages_of(chunked[1]):
        for name in stage.record.arrays:
            assert root[f"stages/{stage.name}/{name}"][:].tolist() == stage.array(name)[:].tolist()
