"""gramfold installs without a compiler on the machines that we name."""

import os
import re
import subprocess
import sys
import tomllib
from concurrent.futures import ThreadPoolExecutor

import pytest
from helpers import ROOT

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
PYTHONS = re.findall(r"Python :: (3\.\d+)", " ".join(PROJECT["classifiers"]))
INTEL_MAC = "x86_64-apple-darwin"
PLATFORMS = ["x86_64-pc-windows-msvc", "aarch64-apple-darwin", INTEL_MAC, "aarch64-manylinux_2_28"]
# numba left Intel Macs before Python 3.14 came.
MACHINES = [
    (platform, python)
    for platform in PLATFORMS
    for python in PYTHONS
    if platform != INTEL_MAC or python < "3.14"
]


FOR_USERS = ["--extra=dashboard", "--extra=s3"]
WHEELS_ALONE = "--only-binary=:all:"


def resolved(platform, python, *options):
    command = [sys.executable, "-m", "uv", "pip", "compile", ROOT / "pyproject.toml", *options]
    command += ["--python-platform", platform, "--python-version", python]
    result = subprocess.run([*command, "--no-header", "--no-annotate"], capture_output=True)
    assert result.returncode == 0, f"{platform}, Python {python}: {result.stderr.decode()}"
    return set(result.stdout.decode().split())


def needing_a_compiler(machine):
    """A plain `pip install` takes the newest release, even if that has no wheel."""
    return resolved(*machine, *FOR_USERS) - resolved(*machine, *FOR_USERS, WHEELS_ALONE)


@pytest.mark.skipif(
    "GRAMFOLD_ASK_INDEX" not in os.environ,
    reason="waits minutes for the package index; .ci/run runs it beside the other tests",
)
def test_wheels_alone_are_enough():
    assert len(MACHINES) >= 15
    newest_pythons = dict(MACHINES)
    with ThreadPoolExecutor(4) as pool:  # the time goes into waiting for the index
        lacking = dict(zip(MACHINES, pool.map(needing_a_compiler, MACHINES), strict=True))
        assert lacking == {machine: set() for machine in MACHINES}
        for_tests = ["--extra=dev", WHEELS_ALONE]
        assert all(pool.map(lambda machine: resolved(*machine, *for_tests), newest_pythons.items()))
