"""A build that is killed, interrupted or out of disk goes on from its finished blocks."""

import errno
import os
import random
import re
import signal
import subprocess
from pathlib import Path

import psutil
import pytest
from helpers import (
    COMMAND,
    SMALL,
    WORKERS,
    assert_same_model,
    background,
    blocks_of,
    made_up_text,
    run,
    wait_until,
)

import gramfold
from gramfold import GramfoldError
from gramfold._store.arrays import StoredArray

POINTS = int(os.environ.get("GRAMFOLD_FAULT_POINTS", "4"))
BLOCK = "300kB"
PIPELINES = {
    "2layer": {"dim": 20, "samples": 20_000},
    "words": {"dim": 10, "min_count": 2, "solver": "randomized"},
}


@pytest.fixture(scope="module")
def setting(tmp_path_factory):
    """The corpus, and for each pipeline a clean model and how many chunks it has."""
    folder = tmp_path_factory.mktemp("faults")
    (folder / "text").write_text(made_up_text(5000, 1200) * 3)
    with blocks_of(BLOCK):
        clean = {
            name: gramfold.build(folder / "text", folder / name, name, **options)
            for name, options in PIPELINES.items()
        }
    return folder / "text", clean, {name: len(chunks(folder / name)) for name in clean}


def chunks(store):
    return [
        Path(folder, name)
        for folder, _, names in os.walk(f"{store}/stages")
        for name in names
        if name.isdigit()
    ]


def arguments(setting, name):
    flags = [f"--{key.replace('_', '-')}={value}" for key, value in PIPELINES[name].items()]
    return ["build", setting[0], "-o", "s.zarr", "--recipe", name, *flags]


@pytest.fixture(autouse=True)
def _small_blocks(monkeypatch):
    monkeypatch.setenv("DASK_GRAMFOLD__BLOCK_SIZE", BLOCK)


def start(setting, name):
    command = [*COMMAND, *arguments(setting, name), *WORKERS]
    return background(command, stderr=subprocess.PIPE, text=True, start_new_session=True)


def finished_chunks():
    """Chunks of finished stages, and of finished blocks of a stage's rows."""
    found = []
    for stage in Path("s.zarr/stages").glob("*/zarr.json"):
        if '"complete": true' in stage.read_text():
            found += [path for path in stage.parent.rglob("*") if path.is_file()]
        elif stage.parent.name.startswith("inputs"):
            marks = Path("s.zarr/scratch", stage.parent.name).glob("rows-done/*/zarr.json")
            found += [stage.parent / f"matrix/c/{mark.parent.name}/0" for mark in marks]
    return {path: path.stat().st_mtime_ns for path in found}


@pytest.mark.parametrize("point", range(POINTS))
def test_the_client_is_killed(setting, point):
    name = list(PIPELINES)[point % 2]
    target = random.Random(point).randrange(setting[2][name] - 1)
    with start(setting, name) as build:
        wait_until(lambda: Path("s.zarr/scratch").exists() and len(chunks("s.zarr")) >= target)
        children = psutil.Process(build.pid).children(recursive=True)
        build.kill()
        wait_until(lambda: not any(map(is_alive, children)))  # no orphan stays behind
    with pytest.raises(GramfoldError, match="no finished model"):
        gramfold.load("s.zarr")
    finished = finished_chunks()
    resumed = run(*arguments(setting, name), "--workers", 1 + 2 * (point % 3 == 0))
    assert resumed.returncode == 0, resumed.stderr
    assert {path: path.stat().st_mtime_ns for path in finished} == finished
    assert_same_model(gramfold.load("s.zarr"), setting[1][name], 1e-3)
    assert not Path("s.zarr/scratch").exists()


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_a_worker_is_killed(setting):
    with start(setting, "2layer") as build:
        wait_until(lambda: len(chunks("s.zarr")) >= setting[2]["2layer"] // 3)
        children = psutil.Process(build.pid).children(recursive=True)
        next(child for child in children if child.net_connections()).kill()
        messages = build.communicate(timeout=300)[1]
    assert build.returncode == 0
    log = Path(re.search("a worker died.* log is in (.*)", messages)[1])
    assert "Restarting worker" in log.read_text()
    log.unlink()
    assert_same_model(gramfold.load("s.zarr"), setting[1]["2layer"], 1e-3)


@pytest.mark.parametrize("sign", [signal.SIGINT, signal.SIGHUP])
def test_ctrl_c_or_a_closed_terminal(setting, sign, monkeypatch):
    Path("temporary").mkdir()
    monkeypatch.setenv("TMPDIR", os.path.abspath("temporary"))
    with start(setting, "2layer") as build:
        wait_until(lambda: len(chunks("s.zarr")) >= setting[2]["2layer"] // 2)
        os.killpg(build.pid, sign)
        message = build.communicate(timeout=100)[1]
    assert build.returncode == 130
    assert "repeat the command" in message
    assert "Traceback" not in message
    assert set(os.listdir("temporary")) <= {"dask-scratch-space"}
    assert not Path("s.zarr/scratch/claims").exists()
    model = gramfold.build(setting[0], "s.zarr", "2layer", **PIPELINES["2layer"])
    assert_same_model(model, setting[1]["2layer"], 1e-3)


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
