"""gramfold installs without a compiler on the machines that we name, and its kernels suit Arm."""

import os
import pickle
import re
import subprocess
import sys
import tomllib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import llvmlite.binding as llvm
import numba
import pytest
from helpers import ROOT

import gramfold
from gramfold._linalg.jit import _HASH_BYTES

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


def cached_kernels():
    """The intermediate code of every kernel that any test has compiled so far."""
    for entry in Path(numba.config.CACHE_DIR or ROOT / "src").rglob("*.nbc"):
        if re.search(r"-[0-9a-f]{16}$", entry.stem):
            (_, _, (_, bitcode)), *_ = pickle.loads(entry.read_bytes()[_HASH_BYTES:])
            yield entry.stem, str(llvm.parse_bitcode(bitcode))


def test_the_kernels_compile_for_arm(corpus):
    """numba compiles only for its own machine, so its intermediate code goes to Arm's back end."""
    gramfold.build(corpus, "s.zarr", "refined", dim=8, min_count=2)
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    arm = llvm.Target.from_triple("arm64-apple-darwin").create_target_machine("apple-m1", opt=0)
    assemblies = []
    for name, code in cached_kernels():
        # On x86, numba's own counting of references uses an instruction that it avoids on Arm.
        code = code.replace("@llvm.x86.atomic.", "@numba.atomic.").replace(" immarg", "")
        assert "llvm.x86." not in code, name
        module = llvm.parse_assembly(code)
        module.triple, module.data_layout = arm.triple, str(arm.target_data)
        assemblies.append(arm.emit_assembly(module))
    assert len(assemblies) >= 10
    assert any(re.search(r"\bfm(la|ul)\b.*\.4s\b", each) for each in assemblies), "no Arm vectors"
