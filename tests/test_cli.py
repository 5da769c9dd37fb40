"""The command: its flags, messages and exit statuses, and what it starts and imports."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from helpers import COMMAND, PAPER, SMALL, WORKERS, assert_same_model, call, run

import gramfold
from gramfold import GramfoldError, Recipe


@pytest.mark.parametrize("flag", ["--help", "--version"])
def test_help_and_version_import_nothing_heavy(flag):
    command = [sys.executable, "-X", "importtime", "-m", "gramfold", flag]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "gramfold" in result.stdout
    assert not re.search(r"\b(dask|numpy|zarr)\b", result.stderr)


def test_an_example_in_the_help_keeps_its_lines():
    shown = run("focality", "--help").stdout
    assert shown.endswith("\nexample:\n  gramfold focality words.zarr -o report\n")


def test_a_build_on_local_workers_and_its_repetition(corpus, store):
    arguments = ["build", corpus, "-o", "s.zarr", "--recipe", "ppmi", "--dim", 15, *WORKERS]
    first = run(*arguments, "--json")
    assert json.loads(first.stdout)["layers"][0]["dim"] == 15
    assert re.search(r"start 2 worker.*tokenise.*SVD1", first.stderr, re.S)
    assert_same_model(gramfold.load("s.zarr"), gramfold.load(store, "ppmi"))
    again = run(*arguments)
    assert (again.returncode, again.stderr) == (0, "ppmi is already built\n")


def test_without_a_recipe_a_build_is_refined_or_repeats_the_stored_model(corpus):
    assert gramfold.build(corpus, "new.zarr", dim=4).name == "refined"
    gramfold.build(corpus, "s.zarr", "ppmi", name="mine", dim=4)
    assert call("build", corpus, "-o", "s.zarr").stderr == "mine is already built\n"
    with pytest.raises(GramfoldError, match="dim of layer 0 is 4, not 5"):
        gramfold.build(corpus, "s.zarr", dim=5)
    replaced = gramfold.build(corpus, "s.zarr", overwrite=True)
    assert (replaced.name, replaced.recipe) == ("mine", Recipe.load("ppmi"))


def test_a_mistake_found_by_a_worker_has_no_traceback(text):
    Path("a.txt").write_bytes("é".encode() + text.encode() * 40 + b"\xff")
    result = run("build", "a.txt", "-o", "s.zarr", "--workers", 1, "--quiet")
    assert result.returncode == 2
    assert re.fullmatch(r"error: a\.txt, line 48001: [^\n]*\n", result.stderr)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("missing.txt", "missing.txt does not exist"),
        ("a.txt --recipe 2layers", "did you mean '2layer'"),
        ("a.txt --dim 0", "dim must be a whole number of at least 1, not 0"),
        ("a.txt --dim many", "--dim"),
        ("a.txt --samples some", "--samples"),
        ("a.txt --recipe words --samples 5", "samples does not apply"),
        ("a.txt --workers 0", "--workers"),
        ("a.txt --memory-limit lots", "--memory-limit must be a size"),
        ("a.txt --memory-limit 100MB", "raise --memory-limit"),
        ("a.txt --scheduler tcp://127.0.0.1:1 --workers 2", "leave them out"),
        ("a.txt --encoding klingon", "unknown encoding"),
        ("a.txt --name ../up", "cannot name a model"),
        ("a.txt -o a.txt/below", "cannot write"),
        ("a.txt -o memory://", "a path is empty"),
    ],
)
def test_mistakes_get_status_2_before_any_work(arguments, message):
    Path("a.txt").write_text("a b c d")
    output = [] if " -o " in arguments else ["-o", "s.zarr"]
    result = call("build", *output, *arguments.split())
    assert (result.returncode, result.stdout) == (2, "")
    assert message in result.stderr
    assert os.listdir() == ["a.txt"]


@pytest.mark.parametrize(
    ("toml", "message"),
    [
        ("windw = 2\n[[layers]]", r"unknown recipe key 'windw' \(did you mean 'window'"),
        ("[[layers]]\nspn = 3", "unknown layer key 'spn'"),
        ("window = true\n[[layers]]", "window must be a whole number"),
        ("[[layers]]\nrotation = 'pca'", "rotation must be one of"),
        ("[[layers]]\nspan = 3\n[[layers]]\nspan = 4", "span 4 is no multiple"),
        ("[[layers]]\nspan = 3\nweights = [1, 2]", "weights needs 3 numbers"),
        ("layers = [1]", "layers must be a list of tables"),
        ("[[layers]]\n[[groups]]\nknd = 'shapes'", "unknown group key 'knd'"),
        ("[[layers]]\n[[groups]]\noffset = 1", "a group's kind must be one of"),
        ("window = 2", r"\[\[layers\]\]"),
        ("window = ", "r.toml: Invalid value"),
    ],
)
def test_bad_recipes(toml, message):
    Path("r.toml").write_text(toml)
    with pytest.raises(GramfoldError, match=message):
        Recipe.load("r.toml")


def test_a_dry_run_prints_the_plan_and_writes_nothing(corpus, text):
    result = call("build", corpus, "-o", "s.zarr", *PAPER, "--dry-run", "--json", *WORKERS)
    plan = json.loads(result.stdout)
    assert (plan["tokens"], plan["words"]) == (len(text.split()), len(set(text.split())))
    assert all(0 < step["worker"] < 10**9 for step in plan["steps"])
    assert os.listdir() == []


def test_a_job_that_cannot_fit_is_refused_with_numbers(corpus, monkeypatch):
    Path("many.txt").write_text(" ".join(map(str, range(400_000))))
    with pytest.raises(GramfoldError, match=r"needs about \d+ MB.* has 500 MB.*`max_vocab`"):
        gramfold.build("many.txt", "s.zarr", "2layer", memory_limit="500MB")
    assert (
        call("build", "many.txt", "-o", "s", *PAPER, "--memory-limit=500MB", "--dry-run").returncode
        == 2
    )
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=1000))
    with pytest.raises(GramfoldError, match=r"of disk, and 1\.0 kB is free"):
        gramfold.build(corpus, "s.zarr", SMALL["one"])


def test_info(store):
    shown = call("info", store, "--model", "two").stdout
    for fact in ("seed 0", "fingerprint", "span 3, 3,000 × 30 → 12", "residual", "unicode", "size"):
        assert fact in shown
    assert len(json.loads(call("info", store, "--json").stdout)["models"]) == 3


@pytest.mark.filterwarnings("ignore:the corpus is too small")
def test_a_word_cannot_steer_the_terminal():
    gramfold.build(["a \x1b[2J b", "a c b"], "s.zarr", "ppmi", tokenizer="whitespace")
    shown = call("neighbors", "s.zarr", "c").stdout
    assert "\\x1b[2j" in shown
    assert "\x1b" not in shown


@pytest.mark.parametrize(("scheme", "extra"), [("s3", "s3"), ("az", "azure")])
def test_a_missing_extra_is_named(monkeypatch, scheme, extra):
    def missing(*_):
        raise ImportError

    monkeypatch.setattr("fsspec.core.url_to_fs", missing)
    assert f'pip install ".[{extra}]"' in call("info", f"{scheme}://bucket/s.zarr").stderr


def test_the_demo_and_what_it_says_to_type_next():
    result = run("demo", "--quiet")
    assert (result.returncode, result.stderr) == (0, "")
    assert re.search(r"must: .*\bshould\b", result.stdout)
    first, second = map(float, re.findall(r"([\d.]+) after SVD[12]", result.stdout))
    assert 0 < second < first
    assert Path("gramfold-demo/report.html").exists()
    command = next(line for line in result.stdout.split("\n") if " neighbors " in line)
    assert "the file" in subprocess.check_output(command, shell=True, text=True)


def imports_and_messages(*arguments):
    command = [sys.executable, "-X", "importtime", *COMMAND[1:], *arguments]
    messages = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    return {line.rpartition("|")[2].strip() for line in messages.splitlines()}, messages


def test_a_small_build_starts_no_cluster_and_a_query_imports_little(corpus):
    imported, messages = imports_and_messages("build", corpus, "-o", "s", "--dim", "8")
    assert {"numba", "zarr", "dask.array", "dask_ml.decomposition.truncated_svd"} <= imported
    assert "matplotlib" not in imported
    assert not re.search(r"dashboard:|start \d+ worker", messages)
    assert_same_model(gramfold.load("s"), gramfold.build(corpus, "same", "refined", dim=8))
    imported, _ = imports_and_messages("neighbors", "s", "a0")
    assert not imported & {"dask", "numba", "sklearn", "pandas", "matplotlib"}


def test_spawned_workers_build_with_the_open_files_of_macos(corpus, store):
    pytest.importorskip("resource")
    program = (
        "import resource, runpy; resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256)); "
        "runpy.run_module('gramfold', run_name='__main__')"
    )
    flags = ["-o", "s", "--recipe", "ppmi", "--dim", "15", *WORKERS]
    subprocess.run([sys.executable, "-c", program, "build", corpus, *flags], check=True)
    assert_same_model(gramfold.load("s"), gramfold.load(store, "ppmi"))


def test_a_second_value_is_refused(store):
    result = call("neighbors", store, "a0", "--model", "ppmi", "-n", "5", "-n", "2")
    assert (result.returncode, result.stdout) == (2, "")
    assert result.stderr.endswith(
        "error: -n takes one value, but was given 5 and 2; leave one out\n"
    )


@pytest.mark.parametrize("flags", ["--words a0 b0", "--words a0 --words b0 -o out"])
def test_lists_add_up_and_an_equal_value_may_be_repeated(store, text, flags):
    for name, start in (("x.txt", 0), ("y.txt", 1)):
        Path(name).write_text("".join(text.splitlines(keepends=True)[start::2]))
    arguments = f"x.txt y.txt --model ppmi --permutations 19 -o out {flags}"
    assert call("compare", store, *arguments.split()).returncode == 0
    compared = json.loads(Path("out/report.json").read_bytes())["words"]
    assert {row["word"] for row in compared} == {"a0", "b0"}


def test_an_option_is_named_as_its_user_would_type_it(corpus, store):
    with pytest.raises(gramfold.GramfoldError, match="lower `min_count`"):
        gramfold.build(corpus, "s", "ppmi", min_count=10**6)
    refusal = call("build", corpus, "-o", "s", "--recipe", "ppmi", "--min-count", 10**6)
    assert "lower --min-count" in refusal.stderr
    assert "a `dim` b" in call("info", store, "--model", "a `dim` b").stderr
