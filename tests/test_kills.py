"""A command that is killed at a seeded point gives the clean result when it is repeated."""

import contextlib
import functools
import json
import os
import random
import shutil
from collections import defaultdict
from pathlib import Path

import dask
import numpy as np
import psutil
import pytest
import zarr
from helpers import (
    COMMAND,
    WORKERS,
    assert_same_model,
    background,
    call,
    made_up_text,
    run,
    wait_until,
)
from killing.sitecustomize import SIGKILL, noting_writes

import gramfold
from gramfold import GramfoldError

BLOCK = "200kB"
BUILD = "build ../a.txt -o s.zarr --name new"
# Each command, and the kind of stage in which its first point falls. Later points fall anywhere.
COMMANDS = {
    "2layer": (f"{BUILD} --recipe 2layer --dim 20 --samples 20000", "inputs"),
    "refined": (f"{BUILD} --recipe refined --dim 10 --min-count 2", "refined"),
    "terms": (f"{BUILD} --recipe ppmi --dim 10 --min-count 2 --terms auto", "terms"),
    "update": ("update s.zarr ../b.txt --model old --name new", "counts"),
    "compare": ("compare s.zarr ../a.txt ../b.txt -o out --permutations 19", ".gramfold"),
    "words": (f"{BUILD} --recipe words --dim 10 --min-count 2 --solver randomized", "svd"),
}
NEED_A_MODEL = ("update", "compare")
POINTS = int(os.environ.get("GRAMFOLD_FAULT_POINTS", len(COMMANDS)))


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """Two texts, and a model of the first. Every command runs in a folder below them."""
    folder = tmp_path_factory.mktemp("kills")
    with_terms = made_up_text(4000, 800).replace(" a7 ", " new york ").replace(" b7 ", " ad hoc ")
    (folder / "a.txt").write_text(with_terms * 2)
    (folder / "b.txt").write_text(made_up_text(1500, 900, seed=1))
    gramfold.build(folder / "a.txt", folder / "old.zarr", "words", name="old", dim=10, min_count=2)
    return folder


def prepare(home, name, place):
    (home / place).mkdir()
    if name in NEED_A_MODEL:
        shutil.copytree(home / "old.zarr", home / place / "s.zarr")
    return home / place


def call_on_threads(name):
    """The command in this process, with the blocks that two workers would get."""
    with dask.config.set({"num_workers": 2, "gramfold.block-size": BLOCK}):
        return call(*COMMANDS[name][0].split())


@functools.cache
def clean_run(home, name):
    """Where the clean result is, and the paths that were written for it, in order."""
    folder = prepare(home, name, f"clean-{name}")
    with contextlib.chdir(folder), noting_writes() as written:
        result = call_on_threads(name)
    assert result.returncode == 0, result.stderr
    return folder, [path for path in written if "/claims/" not in path]


def choose_write(written, point, kind):
    """A write's path, and how many writes to it come first. All stages are equally likely."""
    by_stage = defaultdict(list)
    for index, path in enumerate(written):
        parts = path.split("/")
        by_stage[parts[2] if parts[1] in ("stages", "scratch") else parts[1]].append(index)
    chance, stages = random.Random(point), sorted(by_stage)
    if point < len(COMMANDS):
        stages = [stage for stage in stages if stage.startswith(kind)]
    indices = by_stage[chance.choice(stages)]
    # Threads write in any order, so the choice is made among sorted paths.
    path, earlier = chance.choice(
        sorted((written[at], written[:at].count(written[at])) for at in indices)
    )
    return {"KILL_AT": path, "KILL_AFTER": str(earlier)}


def kill(name, where):
    search_path = os.pathsep.join(
        [str(Path(__file__).parent / "killing"), *filter(None, [os.environ.get("PYTHONPATH")])]
    )
    listed = Path.cwd().with_suffix(".orphans")
    environment = os.environ | where | {"PYTHONPATH": search_path, "KILL_LIST": str(listed)}
    command = [*COMMAND, *COMMANDS[name][0].split(), *WORKERS]
    with background(command, env=environment) as process:
        assert abs(process.wait(600)) == SIGKILL, f"it never wrote {where}"
    wait_until(lambda: not any(is_running(int(pid)) for pid in listed.read_text().split()))


def is_running(pid):
    with contextlib.suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    return False


def finished_files():
    """The times of the files of finished stages, and of finished blocks of a stage's rows."""
    found = []
    for stage in Path("s.zarr/stages").glob("*/zarr.json"):
        if '"complete": true' in stage.read_text():
            found += [path for path in stage.parent.rglob("*") if path.is_file()]
        elif stage.parent.name.startswith("inputs"):
            marks = Path("s.zarr/scratch", stage.parent.name).glob("rows-done/[0-9]*")
            found += [stage.parent / f"matrix/c/{mark.name}/0" for mark in marks]
    return {path: path.stat().st_mtime_ns for path in found}


def assert_same_store(store, clean):
    ours, theirs = gramfold.load(store, "new"), gramfold.load(clean, "new")
    assert_same_model(ours, theirs, 1e-3)
    assert list(ours.info()["stages"]) == list(theirs.info()["stages"])
    for stage in ours.info()["stages"]:
        if stage.startswith(("terms", "spelling")):  # no part of `vectors`
            expected = zarr.open_group(clean / "stages" / stage, mode="r")
            for name, array in expected.arrays():
                values = zarr.open_array(store / "stages" / stage / name, mode="r")[:]
                assert values.size
                if values.dtype.kind == "f":
                    np.testing.assert_allclose(values, array[:], atol=1e-3)
                else:
                    np.testing.assert_array_equal(values, array[:])


def assert_same_comparison(folder, clean):
    assert sorted(os.listdir(folder)) == sorted(os.listdir(clean))
    ours, theirs = (json.loads((each / "report.json").read_bytes()) for each in (folder, clean))
    assert (ours["groups"], len(ours["words"])) == (theirs["groups"], len(theirs["words"]))
    for row, expected in zip(ours["words"], theirs["words"], strict=True):
        assert (row["word"], row["p"]) == (expected["word"], expected["p"])
        np.testing.assert_allclose(row["change"], expected["change"], atol=1e-6)


@pytest.mark.parametrize("point", range(POINTS))
def test_a_killed_command_is_repeated(home, point, monkeypatch):
    name = list(COMMANDS)[point % len(COMMANDS)]
    clean, written = clean_run(home, name)
    monkeypatch.chdir(prepare(home, name, f"point-{point}"))
    monkeypatch.setenv("DASK_GRAMFOLD__BLOCK_SIZE", BLOCK)
    monkeypatch.setenv("TMPDIR", os.getcwd())  # a killed command cannot clean up there
    kill(name, choose_write(written, point, COMMANDS[name][1]))
    with pytest.raises(GramfoldError, match=r"no finished model|no store"):
        gramfold.load("s.zarr", "new")
    if name in NEED_A_MODEL:
        assert_same_model(gramfold.load("s.zarr", "old"), gramfold.load(home / "old.zarr"), 0)
    finished = finished_files()
    if point % 5 == 0:  # with other workers than before
        repeated = run(*COMMANDS[name][0].split(), "--workers", 3 if point % 2 else 1)
    else:
        repeated = call_on_threads(name)
    assert repeated.returncode == 0, repeated.stderr
    assert {path: path.stat().st_mtime_ns for path in finished} == finished
    assert not Path("s.zarr/scratch").exists()
    if name == "compare":
        assert_same_comparison(Path("out"), clean / "out")
    else:
        assert_same_store(Path("s.zarr"), clean / "s.zarr")
