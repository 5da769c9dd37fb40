"""A real scheduler and workers, with a shared folder or with S3, all on this machine."""

import contextlib
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import dask
import fsspec
import pytest
from distributed import Client, LocalCluster
from helpers import (
    ROOT,
    assert_same_model,
    background,
    blocks_of,
    call,
    free_port,
    is_listening,
    run,
    wait_until,
)
from servers import SECRET, running_s3

import gramfold

BUILD = ["--recipe", "2layer", "--dim", "8", "--samples", "2000"]
DASK = [sys.executable, "-m", "dask"]


@pytest.fixture(scope="module")
def local(corpus, tmp_path_factory):
    return gramfold.build(corpus, tmp_path_factory.mktemp("local"), "2layer", dim=8, samples=2000)


@pytest.fixture(scope="module")
def s3():
    with running_s3() as server:
        yield server.fs


@contextlib.contextmanager
def cluster(folder, environments, protocol="tcp", scheduler=None):
    port = free_port()
    address = f"{protocol}://127.0.0.1:{port}"
    quiet = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    quiet += ["--protocol", protocol]
    with contextlib.ExitStack() as running:
        command = [*DASK, "scheduler", "--port", port, *quiet]
        running.enter_context(background(command, cwd=folder, env=os.environ | (scheduler or {})))
        for index, extra in enumerate(environments):
            (home := folder / f"worker-{index}").mkdir()
            worker = [*DASK, "worker", address, "--nthreads", 1, "--no-nanny", *quiet]
            running.enter_context(background(worker, cwd=home, env=os.environ | extra))
        yield address


@pytest.fixture(scope="module")
def scheduler(s3, tmp_path_factory):
    with cluster(tmp_path_factory.mktemp("cluster"), [{}, {}]) as address:
        with Client(address, set_as_default=False, timeout=120) as client:
            client.wait_for_workers(2, timeout=120)
        yield address


def test_a_shared_folder_with_relative_paths(scheduler, corpus, local):
    shutil.copy(corpus, "text.txt")
    result = run("build", "text.txt", "-o", "s.zarr", "--scheduler", scheduler, *BUILD)
    assert result.returncode == 0, result.stderr
    assert_same_model(gramfold.load("s.zarr"), local)


def test_the_library_uses_the_active_client_and_never_serves_stale_blocks(scheduler, text, local):
    with Client(scheduler) as client:

        def executed():
            return sum(client.run(lambda dask_worker: dask_worker.state.executed_count).values())

        before = executed()
        held = gramfold.build(text.split("\n")[:99], "s.zarr", "2layer", dim=8).vectors.persist()
        assert executed() > before + 10
        assert held.sum().compute() != 0
        shutil.rmtree("s.zarr")
        assert_same_model(
            gramfold.build(text.split("\n"), "s.zarr", "2layer", dim=8, samples=2000), local
        )


def test_corpus_and_store_on_s3(scheduler, s3, text, local):
    lines = text.splitlines(keepends=True)
    s3.pipe({"bucket/in/a.txt": "".join(lines[:500]).encode(), "bucket/in/.hidden": b"x y"})
    s3.pipe("bucket/in/b.txt", "".join(lines[500:]).encode())
    options = ["-o", "s3://bucket/s.zarr", "--scheduler", scheduler, *BUILD]
    result = run("build", "s3://bucket/in", *options)
    assert result.returncode == 0, result.stderr
    assert_same_model(gramfold.load("s3://bucket/s.zarr"), local)
    assert "already built" in call("build", "s3://bucket/in/*.txt", *options).stderr
    stored = s3.cat(s3.find("bucket/s.zarr"))
    assert not [name for name in stored if "scratch" in name]
    assert SECRET.encode() not in b"".join(stored.values()) + result.stderr.encode()
    s3.rm_file(max(name for name in stored if "/c/" in name))
    assert call("info", "s3://bucket/s.zarr", "--verify").returncode == 1
    assert call("build", "s3://bucket/in", *options).returncode == 0
    assert_same_model(gramfold.load("s3://bucket/s.zarr"), local)


def test_a_worker_that_cannot_reach_something_is_named(scheduler, corpus):
    fsspec.filesystem("memory").pipe("/text.txt", corpus.read_bytes())  # only this process has it
    for source, target, what in (
        ("memory://text.txt", "s", "corpus"),
        (corpus, "memory://s", "store"),
    ):
        result = call("build", source, "-o", target, "--scheduler", scheduler)
        assert result.returncode == 2
        assert "worker tcp://127.0.0.1:" in result.stderr
        assert f"cannot reach the {what}" in result.stderr


def test_over_tls_a_worker_with_other_code_is_named(tmp_path, corpus, monkeypatch):
    if not shutil.which("openssl"):
        pytest.skip("needs openssl to make a certificate")
    request = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test -keyout key -out cert"
    Path("settings").write_text("[req]\ndistinguished_name = req\n")  # a system may have none
    subprocess.run([*request.split(), "-config", "settings"], check=True, capture_output=True)
    monkeypatch.setenv("DASK_DISTRIBUTED__COMM__REQUIRE_ENCRYPTION", "True")
    monkeypatch.setenv("DASK_DISTRIBUTED__COMM__TLS__CA_FILE", str(tmp_path / "cert"))
    for role in ("SCHEDULER", "WORKER", "CLIENT"):
        for name in ("cert", "key"):
            monkeypatch.setenv(
                f"DASK_DISTRIBUTED__COMM__TLS__{role}__{name.upper()}", str(tmp_path / name)
            )
    shutil.copytree(Path(gramfold.__file__).parent, "other/gramfold")
    Path("other/gramfold/extra.py").write_text("changed = True")
    with cluster(tmp_path, [{"PYTHONPATH": str(tmp_path / "other")}], "tls") as address:
        wait_until(lambda: is_listening(int(address.rpartition(":")[2])))
        result = run("build", corpus, "-o", "s.zarr", "--scheduler", address)
    assert result.returncode == 2
    assert "worker tls://127.0.0.1:" in result.stderr
    assert "install the same" in result.stderr


def test_a_password_in_a_url_stays_out_of_messages_and_the_store(corpus):
    url = f"memory://user:{SECRET}@host/text.txt"
    missing = call("build", url, "-o", "s.zarr")
    assert (missing.returncode, SECRET in missing.stderr) == (2, False)
    with fsspec.open(url, "wb") as file:
        file.write(corpus.read_bytes() + "café\n".encode("cp1252"))
    with pytest.warns(UserWarning, match=r"memory://\*\*\*@host/text.txt"):
        gramfold.build(url, "s.zarr", "2layer", dim=3)
    assert not [p for p in Path("s.zarr").rglob("*.json") if SECRET in p.read_text()]


def test_a_scheduler_without_gramfold_is_named(tmp_path, corpus):
    Path("hiding").mkdir()
    Path("hiding/gramfold.py").write_text("raise ImportError('No module named gramfold')")
    with cluster(tmp_path, [], scheduler={"PYTHONPATH": str(tmp_path / "hiding")}) as address:
        wait_until(lambda: is_listening(int(address.rpartition(":")[2])))
        result = call("build", corpus, "-o", "s.zarr", "--scheduler", address)
    assert result.returncode == 2
    assert "the scheduler has gramfold that cannot be imported" in result.stderr


@pytest.mark.parametrize(("lost", "words"), [("worker", "no worker"), ("scheduler", "was lost")])
def test_a_build_whose_cluster_goes_away_exits_and_can_resume(corpus, local, lost, words):
    """The cluster lives in this process, and loses a part when the first block is finished."""
    quiet = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": "127.0.0.1:0"}
    settings = {"gramfold.worker-timeout": "1s", "distributed.comm.timeouts.connect": "3s"}
    with (
        dask.config.set(settings),
        LocalCluster(n_workers=1, threads_per_worker=1, processes=False, **quiet) as running,
        blocks_of("20kB"),
        ThreadPoolExecutor() as pool,
    ):
        options = ["-o", "s.zarr", "--scheduler", running.scheduler_address, *BUILD]
        build = pool.submit(call, "build", corpus, *options)
        wait_until(lambda: build.done() or list(Path("s.zarr/scratch").glob("*/*-done/*")))
        running.sync((running.workers[0] if lost == "worker" else running.scheduler).close)
        result = build.result(60)
    assert (result.returncode, words in result.stderr) == (1, True), result.stderr
    assert "repeat the command" in result.stderr
    assert_same_model(gramfold.build(corpus, "s.zarr", "2layer", dim=8, samples=2000), local)


def test_three_hosts_give_the_local_model_though_one_is_cut_off(corpus):
    probe = ["unshare", "--net", "ip", "link", "add", "type", "veth"]
    if not shutil.which("unshare") or subprocess.run(probe, capture_output=True).returncode:
        pytest.skip("needs Linux, iproute2, and root, to make network namespaces")
    flags = ["--recipe", "refined", "--dim", "8", "--spelling", "0"]
    command = [sys.executable, ROOT / "tests/hosts.py", corpus, *flags]
    result = subprocess.run(command, capture_output=True, text=True)
    assert "The build equals the local one" in result.stdout, result.stderr


@pytest.fixture
def launcher(corpus):
    if not os.environ.get("GRAMFOLD_TEST_SLURM"):
        pytest.skip("needs a Slurm to submit to: run under tests/with-slurm.sh")
    slurm = [sys.executable, ROOT / "deploy/slurm.py", "--jobs", "1", "--host", "127.0.0.1"]
    yield lambda *flags: [*slurm, *flags, "--", "build", corpus, "-o", "s.zarr", *BUILD]
    wait_until(lambda: not subprocess.check_output(["squeue", "--noheader"]))


def test_the_slurm_launcher_replaces_a_job_that_ends(launcher, local):
    command = launcher("--cores", "2", "--memory", "2GB")
    with background(command, stderr=subprocess.PIPE, text=True) as process:
        wait_until(lambda: process.poll() is not None or list(Path().glob("s.zarr/stages/*-*")))
        subprocess.run(["scancel", "--name=gramfold"], check=True)  # as its walltime would
        messages = process.communicate(timeout=300)[1]
    assert (process.returncode, "submitting as many again" in messages) == (0, True), messages
    assert_same_model(gramfold.load("s.zarr"), local)


def test_the_slurm_launcher_gives_up_on_jobs_that_never_work(launcher):
    broken = os.environ | {"DASK_JOBQUEUE__SLURM__JOB_SCRIPT_PROLOGUE": "['exit 1']"}
    command = launcher("--cores", "1", "--memory", "1GB")
    result = subprocess.run(command, capture_output=True, text=True, timeout=100, env=broken)
    assert (result.returncode, "ended before a worker" in result.stderr) == (1, True)
