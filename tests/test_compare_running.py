"""A comparison on the engine: what it costs in file opens, and how it goes on after a kill."""

import builtins
import io
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import blocks_of, call, made_up_text

import gramfold
from gramfold._engine.claim import WORK_FOLDER

# Runs the command with small blocks, and ends it without any cleaning up at its third scored block.
KILLED = """
import itertools, os, sys, dask
from gramfold._cli.main import main
from gramfold._engine.stage import Scratch

mark, marks = Scratch.mark, itertools.count()

def mark_until_killed(scratch, step, *rest):
    if step == "permute" and next(marks) == 2:
        os._exit(9)
    mark(scratch, step, *rest)

Scratch.mark = mark_until_killed
dask.config.set({"gramfold.block-size": "300kB", "num_workers": 1})
main(sys.argv[1:])
"""


def test_four_times_the_text_costs_at_most_five_and_a_half_times_the_opens(store):
    model, opens = gramfold.load(store, "ppmi"), []

    def counting(path, *arguments, **options):
        opens[-1] += WORK_FOLDER in str(path)
        return plain_open(path, *arguments, **options)

    plain_open = io.open
    for count in (1000, 4000):
        lines = made_up_text(count).splitlines()
        opens.append(0)
        with blocks_of("100kB"), pytest.MonkeyPatch.context() as patch:
            patch.setattr(builtins, "open", counting)
            patch.setattr(io, "open", counting)
            gramfold.compare(model, {"a": lines[::2], "b": lines[1::2]}, permutations=9)
    assert 300 < opens[0] < opens[1] <= 5.5 * opens[0]


def test_a_killed_comparison_goes_on_to_the_same_result(store, text):
    for half, name in enumerate(["a.txt", "b.txt"]):
        Path(name).write_text("\n".join(text.splitlines()[half::2]))
    command = ["compare", str(store), "--model", "ppmi", "a.txt", "b.txt", "--axis", "a0:b0", "-o"]
    killed = subprocess.run([sys.executable, "-c", KILLED, *command, "out"], timeout=600)
    assert killed.returncode == 9
    assert not Path("out/report.json").exists()
    resumed = call(*command, "out")
    assert "resuming permute: 2 of" in resumed.stderr
    assert call(*command, "whole").returncode == 0
    assert Path("out/report.json").read_bytes() == Path("whole/report.json").read_bytes()
    assert not any(path.name.startswith(".") for path in Path("out").iterdir())
