import contextlib
import io
import os
import socket
import subprocess
import sys
import time
import tomllib
from importlib.metadata import EntryPoint
from pathlib import Path
from types import SimpleNamespace

import dask
import numpy as np
import pytest

from gramfold import Layer, Recipe

ROOT = Path(__file__).resolve().parents[1]
DATA = Path(os.environ.get("GRAMFOLD_DATA", ROOT.parent / "shared" / "data")).resolve()
COMMAND = [sys.executable, "-m", "gramfold"]
# Under Wine the package is not installed, so its entry point is read from the project.
SCRIPTS = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]["scripts"]
ENTRY_POINT = EntryPoint("gramfold", SCRIPTS["gramfold"], "console_scripts")
WORKERS = ["--workers", "2", "--memory-limit", "1GB"]
PAPER = ["--recipe", "2layer"]
IS_WINDOWS = sys.platform == "win32"

TRIGRAMS = Layer(span=3, dim=12, samples=3000)
SMALL = {
    "one": Recipe(name="one", contexts=20, layers=(TRIGRAMS,)),
    "two": Recipe(name="two", contexts=20, layers=(Layer(dim=10, rotation="none"), TRIGRAMS)),
    "ppmi": Recipe.load("ppmi").replace(dim=15),
}


def made_up_text(lines=1200, words=400, seed=0):
    """Zipfian words in classes that prefer each other, in lines of every length from zero."""
    random = np.random.default_rng(seed)
    follows = random.dirichlet(np.full(8, 0.3), size=8)
    chances = 1 / np.arange(1, words // 8 + 1)
    text = []
    for length in random.integers(0, 22, lines):
        kind, line = random.integers(8), []
        for rank in random.choice(len(chances), length, p=chances / chances.sum()):
            kind = random.choice(8, p=follows[kind])
            line.append(f"{'abcdefgh'[kind]}{rank}")
        text.append(" ".join(line) + "\n")
    return "".join(text)


def blocks_of(size):
    return dask.config.set({"gramfold.block-size": size})


def column_cosines(first, second):
    first, second = np.asarray(first, float), np.asarray(second, float)
    norms = np.linalg.norm(first, axis=0) * np.linalg.norm(second, axis=0)
    return (first * second).sum(axis=0) / norms


def assert_same_model(first, second, tolerance=1e-4):
    assert first.keys == second.keys
    assert (first.counts.compute() != second.counts.compute()).nnz == 0
    np.testing.assert_allclose(first.vectors.compute(), second.vectors.compute(), atol=tolerance)


def files_below(folder):
    return {path: path.read_bytes() for path in sorted(Path(folder).rglob("*")) if path.is_file()}


def symlink(target, name):
    """Make a symbolic link, or skip the test where there can be none."""
    with contextlib.suppress(OSError):
        os.symlink(os.path.normpath(target), name)
    if not os.path.islink(name):
        pytest.skip("Wine makes no symbolic links, and Windows only in its developer mode")


def call(*arguments):
    """The command in this process, for what starts no cluster."""
    out, err = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        try:
            status = ENTRY_POINT.load()(list(map(str, arguments)))
        except SystemExit as ending:  # after --help
            status = ending.code
    return SimpleNamespace(returncode=status, stdout=out.getvalue(), stderr=err.getvalue())


def run(*arguments, **options):
    """The command as a process of its own."""
    command = [*COMMAND, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, encoding="utf-8", timeout=600, **options)


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.01)
    return result


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextlib.contextmanager
def background(command, **options):
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(list(map(str, command)), **quiet | options) as process:
        try:
            yield process
        finally:
            process.kill()
