"""A comparison on the engine: its cost in file opens, its samples, and kills and interruptions."""

import builtins
import io
import shutil
import subprocess
import sys
from pathlib import Path

import dask
import numpy as np
import pytest
from helpers import blocks_of, call, files_below, made_up_text
from test_compare import TOPICS, spelled, topical_lines, topical_model  # noqa: F401

import gramfold
from gramfold._engine.claim import WORK_FOLDER
from gramfold._tools.compare import concordance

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


@pytest.mark.parametrize("is_damaged", [False, True])
def test_a_killed_comparison_goes_on_to_the_same_result(store, text, is_damaged):
    """Damaged text is read again into blocks of another size, which the sorted uses do not fit."""
    for half, name in enumerate(["a.txt", "b.txt"]):
        Path(name).write_text("\n".join(text.splitlines()[half::2]))
    command = ["compare", str(store), "--model", "ppmi", "a.txt", "b.txt", "--axis", "a0:b0", "-o"]
    killed = subprocess.run([sys.executable, "-c", KILLED, *command, "out"], timeout=600)
    assert killed.returncode == 9
    assert not Path("out/report.json").exists()
    if is_damaged:
        next(Path("out").glob("**/text-*/**/*0-0")).write_bytes(b"")
    resumed = call(*command, "out")
    assert ("repairing" if is_damaged else "resuming permute: 2 of") in resumed.stderr
    assert call(*command, "whole").returncode == 0
    assert Path("out/report.json").read_bytes() == Path("whole/report.json").read_bytes()
    assert not any(path.name.startswith(".") for path in Path("out").iterdir())


@pytest.mark.parametrize("unit", ["line", "file"])
def test_blocks_workers_and_other_words_change_nothing(store, text, unit, tmp_path, monkeypatch):
    model = gramfold.load(store, "ppmi")
    monkeypatch.setattr(concordance, "_SAMPLE", 12)  # so that units and uses are sampled
    monkeypatch.setattr(concordance, "_LEAST_SAMPLE", 6)
    monkeypatch.setattr(concordance, "_USES_IN_LARGE_UNITS", 4)
    for number in range(20):
        (folder := tmp_path / "ab"[number % 2]).mkdir(exist_ok=True)
        (folder / f"{number}.txt").write_text("\n".join(text.splitlines()[number::20]))

    axes = {"a or b": (["a1"], ["b1"])}

    def compared(words=("a0", "b0", "c1", "d4"), seed=0):
        return gramfold.compare(model, {"a": "a", "b": "b"}, words, unit, 99, seed, axes=axes).data

    expected = compared()
    assert max(sum(row["units"]) for row in expected["words"]) < 40
    with blocks_of("30kB"), dask.config.set(num_workers=3):
        assert compared() == expected
    alone = compared(["b0"])["words"][0]
    among = next(row for row in expected["words"] if row["word"] == "b0")
    assert (alone["change"], alone["units"]) == (among["change"], among["units"])
    assert compared(seed=1)["words"] != expected["words"]


def test_one_changed_word_among_5000_is_significant(topical_model):  # noqa: F811
    random = np.random.default_rng(2)
    halves = [topical_lines(random, 3000) for _ in range(2)]
    for half in halves:  # words that the model lacks, but whose contexts it knows
        half[:, :10] = random.permutation(np.arange(30_000) % 5000 + 1000).reshape(3000, 10)
    for at, half in enumerate(halves):
        half[:25] = topical_lines(random, 25) // TOPICS * TOPICS + at
        half[:25, 0] = 9999
    words = [f"w{word}" for word in [*range(1000, 5999), 9999]]
    groups = {"first": spelled(halves[0]), "second": spelled(halves[1])}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("gramfold._tools.compare.job.describe", lambda *_: {})  # slow for so many
        found = gramfold.compare(topical_model, groups, words, "line", 99).to_pandas()
    assert found.p.count() > 4500
    assert list(found.word[found.q <= 0.05]) == ["w9999"]
    assert found.permutations[0] > 100_000
    further = found.p[1:][found.p[1:] < 0.01]  # which 99 permutations alone cannot give
    assert 20 < len(further) < 80
    assert 0.3 < (further <= 0.005).mean() < 0.7  # p is still uniform below 1/100


def test_an_interruption_leaves_the_old_report(store, text, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    for half, name in enumerate(["a.txt", "b.txt"]):
        Path(name).write_text("\n".join(text.splitlines()[half::8]))
    command = "compare", store, "a.txt", "b.txt", "--model", "ppmi", "--words", "a0", "-o"
    call(*command, "out")
    before = files_below("out")
    monkeypatch.setattr("gramfold._tools.compare.job.describe", interrupt)
    assert [call(*command, folder).returncode for folder in ("out", "new")] == [130, 130]
    shutil.rmtree(Path("out", WORK_FOLDER), ignore_errors=True)  # the stages to resume from
    assert files_below("out") == before
    assert not list(Path().glob("new/report*"))
