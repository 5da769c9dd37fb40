"""A build goes on from its finished blocks after a lost worker or a signal."""

import os
import re
import signal
import subprocess
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
from helpers import (
    COMMAND,
    IS_WINDOWS,
    WORKERS,
    assert_same_model,
    background,
    blocks_of,
    made_up_text,
    wait_until,
)

import gramfold

BLOCK = "300kB"
OPTIONS = {"recipe": "2layer", "dim": 20, "samples": 20_000}


@pytest.fixture(scope="module")
def setting(tmp_path_factory):
    """The corpus, a clean model of it, and how many chunks that has."""
    folder = tmp_path_factory.mktemp("faults")
    (folder / "text").write_text(made_up_text(5000, 1200) * 3)
    with blocks_of(BLOCK):
        clean = gramfold.build(folder / "text", folder / "clean", **OPTIONS)
    return SimpleNamespace(
        corpus=folder / "text", clean=clean, chunks=len(chunks(folder / "clean"))
    )


def chunks(store):
    return [
        Path(folder, name)
        for folder, _, names in os.walk(f"{store}/stages")
        for name in names
        if name.isdigit()
    ]


@pytest.fixture(autouse=True)
def _small_blocks(monkeypatch):
    monkeypatch.setenv("DASK_GRAMFOLD__BLOCK_SIZE", BLOCK)


def heed_signals():
    """A shell's background job ignores Ctrl-C, and `nohup` a hang-up. Children inherit both."""
    for sign in (signal.SIGINT, signal.SIGHUP):
        signal.signal(sign, signal.SIG_DFL)


def start(setting):
    flags = [f"--{key}={value}" for key, value in OPTIONS.items()]
    command = [*COMMAND, "build", setting.corpus, "-o", "s.zarr", *flags, *WORKERS]
    own_group = {} if IS_WINDOWS else {"start_new_session": True, "preexec_fn": heed_signals}
    return background(command, stderr=subprocess.PIPE, text=True, **own_group)


def test_a_worker_is_killed(setting):
    with start(setting) as build:
        wait_until(lambda: len(chunks("s.zarr")) >= setting.chunks // 3)
        children = psutil.Process(build.pid).children(recursive=True)
        next(child for child in children if child.net_connections()).kill()
        messages = build.communicate(timeout=300)[1]
    assert build.returncode == 0
    log = Path(re.search("a worker died.* log is in (.*)", messages)[1])
    assert "Restarting worker" in log.read_text()
    log.unlink()
    assert_same_model(gramfold.load("s.zarr"), setting.clean, 1e-3)


@pytest.fixture
def temporary(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("temporary")
    monkeypatch.setenv("TMPDIR", str(folder))
    return folder


@pytest.mark.skipif(IS_WINDOWS, reason="Windows cannot send these signals to one process group")
@pytest.mark.parametrize("sign", ["SIGINT", "SIGHUP"])
def test_ctrl_c_or_a_closed_terminal(setting, sign, temporary):
    with start(setting) as build:
        wait_until(lambda: len(chunks("s.zarr")) >= setting.chunks // 2)
        os.killpg(build.pid, signal.Signals[sign])
        message = build.communicate(timeout=100)[1]
    assert build.returncode == 130
    assert "repeat the command" in message
    assert "Traceback" not in message
    assert set(os.listdir(temporary)) <= {"dask-scratch-space"}
    assert not Path("s.zarr/scratch/claims").exists()
    model = gramfold.build(setting.corpus, "s.zarr", **OPTIONS)
    assert_same_model(model, setting.clean, 1e-3)
