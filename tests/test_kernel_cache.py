"""Compiled code follows its source, and a bad cache costs only time."""

import importlib
import pickle
import re
import shutil
import sys
from pathlib import Path

import llvmlite.binding as llvm
import numba
import numpy as np
import pytest
from helpers import ROOT

import gramfold
from gramfold._linalg.jit import _HASH_BYTES

KERNEL = """
from gramfold._linalg.jit import compiled
from toy.middle import STEP

@compiled
def add_step(value):
    return value + STEP
"""


def forget_sources():
    for name in [name for name in sys.modules if name.partition(".")[0] == "toy"]:
        del sys.modules[name]
    for value in vars(sys.modules.get("gramfold._linalg.jit", sys)).values():
        getattr(value, "cache_clear", int)()


@pytest.fixture
def fresh_kernel(tmp_path, monkeypatch):
    """A function that imports a kernel as a new process would."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setattr("numba.config.CACHE_DIR", "")
    Path("toy").mkdir()
    sources = {"kernels": KERNEL, "middle": "from .far import STEP", "far": "STEP = 1", "other": ""}
    for name, source in {"__init__": "", **sources}.items():
        Path(f"toy/{name}.py").write_text(source)

    def load():
        forget_sources()
        importlib.invalidate_caches()
        return importlib.import_module("toy.kernels").add_step

    yield load
    forget_sources()


def answer_and_origin(kernel):
    return kernel(10), "cache" if kernel.stats.cache_hits else "compiler"


def test_a_kernel_follows_what_it_imports_and_nothing_else(fresh_kernel):
    assert answer_and_origin(fresh_kernel()) == (11, "compiler")
    Path("toy/other.py").write_text("STEP = 5")
    assert answer_and_origin(fresh_kernel()) == (11, "cache")
    Path("toy/far.py").write_text("STEP = 2")
    assert answer_and_origin(fresh_kernel()) == (12, "compiler")


@pytest.mark.parametrize("damage", ["empty", "cut", "flipped"])
def test_a_damaged_cache_is_made_again(fresh_kernel, damage):
    fresh_kernel()(10)
    files = list(Path("toy/__pycache__").iterdir())
    assert files
    for file in files:
        content = np.frombuffer(file.read_bytes(), np.uint8).copy()
        content[len(content) // 2] ^= damage == "flipped"
        file.write_bytes(content[: {"empty": 0, "cut": len(content) // 2}.get(damage)])
    assert answer_and_origin(fresh_kernel()) == (11, "compiler")
    assert answer_and_origin(fresh_kernel()) == (11, "cache")


def test_a_cache_that_cannot_be_written_is_passed_over(fresh_kernel):
    kernel = fresh_kernel()
    shutil.rmtree("toy/__pycache__")
    Path("toy/__pycache__").write_text("a file is in the way")
    assert answer_and_origin(kernel) == (11, "compiler")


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
