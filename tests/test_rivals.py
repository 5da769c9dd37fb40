"""Every command that writes refuses a second run on its output, and can be repeated after a kill.

A copy of the folder, taken while the command is in the middle of a write, is what a kill leaves.
test_kills.py kills real processes.
"""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import dask
import pytest
from helpers import SMALL, call, made_up_text

import gramfold
from gramfold._cli.main import make_parser
from gramfold._engine import local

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
ONLY_READ = {"neighbors", "search", "evaluate", "info"}


def test_no_command_is_left_out():
    verbs = make_parser()._subparsers._group_actions[0].choices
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
        def meddling(path, *others):
            is_real = os.path.exists(path) and "claims" not in Path(path).parts
            if is_real and not self.is_busy:
                self.is_busy = True
                self.meddle(is_publishing=bool(others) and not path.endswith(".partial"))
                self.is_busy = False
            return change(path, *others)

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
    for path in (each for each in Path().rglob("*") if each.is_file()):
        name = re.sub("[0-9a-f]{32}", "*", path.as_posix())
        varies = path.suffix in (".json", ".html", ".gramfold") or "*" in name
        found[name] = None if varies else path.read_bytes()
    return found


@pytest.mark.parametrize("command", COMMANDS)
def test_a_rival_and_a_kill(command, home, dead_process, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(home, tmp_path / "first"))
    if command.startswith("demo"):
        sentences = gramfold.demo_text()[::5]
        monkeypatch.setattr("gramfold._cli.demo.demo_text", lambda: sentences)
    meddler = Meddler(command.split(), tmp_path / "killed")
    with dask.config.set(scheduler="synchronous", num_workers=1):
        with monkeypatch.context() as patch:
            for name in ("move", "remove"):
                patch.setattr(local, name, meddler.around(getattr(local, name)))
            first = call(*command.split())
        assert first.returncode == 0, first.stderr
        assert (meddler.rival.returncode, "in use" in meddler.rival.stderr) == (2, True)
        whole = outcome()
        assert not [name for name in whole if re.search("partial|unfinished|scratch", name)]
        for copy in meddler.copies.iterdir():
            monkeypatch.chdir(copy)
            for claim in claims():
                claim.write_text(json.dumps(json.loads(claim.read_text()) | {"pid": dead_process}))
            repeated = call(*command.split())
            assert repeated.returncode == 0, repeated.stderr
            assert outcome() == whole
