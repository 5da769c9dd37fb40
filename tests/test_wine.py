"""Windows, under Wine, gives Linux's results, and each opens what the other stored.

GRAMFOLD_WINDOWS_PYTHON names the `winpython` that .ci/windows-python makes.
"""

import json
import os
import re
import shutil
import subprocess
import warnings
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from helpers import ROOT, assert_same_model, call, made_up_text

import gramfold

WINPYTHON = os.environ.get("GRAMFOLD_WINDOWS_PYTHON")
pytestmark = pytest.mark.skipif(not WINPYTHON, reason="needs Wine; see .ci/windows-python")

TEXTS = "Мои тексты"
# Names whose order depends on the slash and on case, and files that are no part of the corpus.
DOCUMENTS = ["a/1.txt", "a0.txt", "aB.txt", "Zoë 文本.txt", "a/deep/2.txt"]
LEFT_OUT = ["_SUCCESS", "_temporary/0.txt", "a/drafts/3.txt", ".DS_Store"]
SETTINGS = ["--recipe", "refined", "--dim", "10", "--min-count", "2"]


def commands(store, slash):
    """What both systems run. The text lies on another drive than Windows' store."""
    pattern = slash.join([TEXTS, "a", "**", "[12].txt"])
    return {
        "build": ["build", TEXTS, "--exclude", "drafts", "-o", store, "--name", "old", *SETTINGS],
        "update": ["update", store, "new.txt", "--model", "old", "--name", "new"],
        "portable": ["export", store, "--model", "new", "-o", "m.gramfold"],
        "text": ["export", store, "--model", "new", "-o", "v.txt"],
        "embed": ["embed", store, "--model", "new", pattern, "-o", "e.npz", "--pool", "weighted"],
        "compare": ["compare", store, "--model", "new", f"{TEXTS}/a0.txt", "new.txt", "-o", "out"],
        "neighbors": ["neighbors", "m.gramfold", "слово"],
        "prune": ["prune", store],
    }


def write_texts(folder):
    for seed, name in enumerate([*(f"{TEXTS}/{each}" for each in DOCUMENTS + LEFT_OUT), "new.txt"]):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(made_up_text(400, seed=seed).replace("a0", "слово"), "utf-8")
    return folder


def windows_python(*arguments, cwd):
    def run():
        return subprocess.run(
            [WINPYTHON, *map(str, arguments)],
            cwd=cwd,
            env=os.environ | {"GRAMFOLD_CHECKOUT": str(ROOT)},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            timeout=900,
        )

    result = run()
    if result.returncode and not result.stdout + result.stderr:
        warnings.warn(f"Wine ended without a word, and is tried again: {arguments}", stacklevel=1)
        result = run()
    assert result.returncode == 0, f"{arguments}: {result.stdout}{result.stderr}"
    return result.stdout


def on_windows(*arguments, cwd):
    return json.loads(windows_python("-m", "gramfold", *arguments, "--json", cwd=cwd))


@pytest.fixture(scope="module")
def linux(tmp_path_factory):
    folder, answers = write_texts(tmp_path_factory.mktemp("linux")), {}
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        for name, command in commands("s.zarr", "/").items():
            result = call(*command, "--json")
            assert result.returncode == 0, result.stderr
            answers[name] = json.loads(result.stdout)
    return SimpleNamespace(folder=folder, store=folder / "s.zarr", answers=answers)


@pytest.fixture(scope="module")
def windows(tmp_path_factory):
    folder = write_texts(tmp_path_factory.mktemp("windows"))
    name = f"store {os.getpid()}.zarr"
    store, to_run = Path(WINPYTHON).parent / "wine/drive_c" / name, commands(f"C:\\{name}", "\\")
    to_run["update"] += ["--workers", "1"]  # the others run on threads
    try:
        answers = {name: on_windows(*command, cwd=folder) for name, command in to_run.items()}
        yield SimpleNamespace(folder=folder, store=store, answers=answers)
    finally:
        shutil.rmtree(store, ignore_errors=True)


@pytest.mark.parametrize("name", ["old", "new"])
def test_the_same_corpus_stages_and_vectors(windows, linux, name):
    theirs, ours = gramfold.load(windows.store, name), gramfold.load(linux.store, name)
    assert theirs.info()["corpus"]["fingerprint"] == ours.info()["corpus"]["fingerprint"]
    assert list(theirs.info()["stages"]) == list(ours.info()["stages"])
    assert_same_model(theirs, ours, 1e-3)
    assert call("info", windows.store, "--verify").returncode == 0


def assert_same_rows(theirs, ours, label, number):
    assert [row[label] for row in theirs] == [row[label] for row in ours] != []
    assert [row[number] for row in theirs] == pytest.approx([row[number] for row in ours], abs=1e-3)


def test_the_same_exports_and_answers(windows, linux):
    both = (windows.folder, linux.folder)
    assert_same_rows(windows.answers["neighbors"], linux.answers["neighbors"], "key", "cosine")
    rows = [np.load(folder / "e.npz")["vectors"] for folder in both]
    np.testing.assert_allclose(*rows, atol=1e-3)
    keys = [re.sub(rb" [^\r\n]*", b"", (folder / "v.txt").read_bytes()) for folder in both]
    assert keys[0] == keys[1]
    reports = [json.loads((folder / "out/report.json").read_bytes()) for folder in both]
    by_word = [sorted(report["words"], key=lambda row: row["word"]) for report in reports]
    assert_same_rows(*by_word, "word", "change")


def test_stores_and_portable_files_move_both_ways(windows, linux):
    expected = linux.answers["neighbors"]
    here = call("neighbors", windows.folder / "m.gramfold", "слово", "--json")
    assert_same_rows(json.loads(here.stdout), expected, "key", "cosine")
    there = on_windows("neighbors", "m.gramfold", "слово", cwd=linux.folder)
    assert_same_rows(there, expected, "key", "cosine")
    # Each system extends the model that the other built.
    again = ["update", "moved.zarr", "new.txt", "--model", "old", "--name", "again"]
    shutil.copytree(linux.store, windows.folder / "moved.zarr")
    on_windows(*again, cwd=windows.folder)
    shutil.copytree(windows.store, "moved.zarr")
    shutil.copy(linux.folder / "new.txt", ".")
    assert call(*again).returncode == 0
    for store in ("moved.zarr", windows.folder / "moved.zarr"):
        assert_same_model(gramfold.load(store, "again"), gramfold.load(linux.store, "new"), 1e-3)


def test_what_only_windows_can_show():
    tests = "tests/test_systems.py"
    shown = windows_python("-m", "pytest", "-p", "no:cacheprovider", tests, cwd=ROOT)
    assert "skipped" not in shown
