"""A small job runs in the command's own process, and imports only what it uses."""

import subprocess
import sys

import pytest
from helpers import COMMAND, WORKERS, assert_same_model, call

import gramfold
from gramfold._cli import cluster, processes


def test_a_small_build_starts_no_cluster_and_imports_little(corpus):
    flags = ["--recipe", "refined", "--dim", "8"]
    command = [sys.executable, "-X", "importtime", *COMMAND[1:], "build", corpus, "-o", "s", *flags]
    messages = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    imported = {line.rpartition("|")[2].strip() for line in messages.splitlines()}
    assert "numba" in imported
    assert not imported & {"distributed", "dask_ml", "sklearn", "pandas", "matplotlib"}
    assert "dashboard" not in messages
    assert_same_model(gramfold.load("s"), gramfold.build(corpus, "same", "refined", dim=8))


def test_a_large_text_gets_worker_processes(corpus, monkeypatch):
    def refuse(*_):
        raise gramfold.GramfoldError("workers were started")

    monkeypatch.setattr(processes, "local_client", refuse)
    monkeypatch.setattr(cluster, "_MOST_TEXT_FOR_THREADS", corpus.stat().st_size - 1)
    assert "workers were started" in call("build", corpus, "-o", "s").stderr


def test_spawned_workers_build_with_the_open_files_of_macos(corpus, store):
    pytest.importorskip("resource")
    program = (
        "import resource, runpy; resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256)); "
        "runpy.run_module('gramfold', run_name='__main__')"
    )
    flags = ["-o", "s", "--recipe", "ppmi", "--dim", "15", *WORKERS]
    subprocess.run([sys.executable, "-c", program, "build", corpus, *flags], check=True)
    assert_same_model(gramfold.load("s"), gramfold.load(store, "ppmi"))
