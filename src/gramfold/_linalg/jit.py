"""The ways to compile a kernel, and their cache. Modules that import this stay off a query's path.

numba's own cache watches a kernel's file but not the code that it inlines, and trusts what it
reads. Here an entry is one file: a SHA-256, then numba's pickle. The hash covers the pickle, and
the kernel's module with the numbers, arrays and kernels that it imports. So an entry that is
stale, damaged or unwritable costs only time.
"""

import contextlib
import functools
import hashlib
import inspect
import os
import pickle
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import llvmlite
import numba
import numpy as np
from numba.core import caching, serialize
from numba.core.dispatcher import Dispatcher
from numba.core.extending import _Intrinsic

from gramfold._base import progress

_HASH_BYTES = 32

Function = TypeVar("Function", bound=Callable[..., Any])
_OPTIONS = {"nogil": True, "fastmath": {"contract"}, "no_cfunc_wrapper": True}
_BARE_OPTIONS = {**_OPTIONS, "_nrt": False, "error_model": "numpy"}


def _attach_cache(kernel: Any, is_bare: bool) -> Any:
    # RuntimeError: there is no writable folder, as in a read-only container.
    with contextlib.suppress(RuntimeError, OSError):
        if not numba.config.DISABLE_JIT:
            kernel._cache = _Cache(kernel.py_func, is_bare)
    return kernel


class _Cache(caching.FunctionCache):  # type: ignore[misc]
    def __init__(self, function: Any, is_bare: bool) -> None:
        super().__init__(function)
        self._function, self._is_bare = function, is_bare
        self._prefix = f"{function.__module__.rpartition('.')[2]}.{function.__name__}"
        # Taken at import: by the first call, an upgrade may have replaced the files.
        self._source_hash = _source_hash(function.__module__)

    def load_overload(self, signature: Any, context: Any) -> Any:
        if not self._is_bare:
            context.refresh()  # imports all of numba, which takes half a second
        if pickled := self._read(self._entry(signature, context.codegen())):
            return self._impl.rebuild(context, pickle.loads(pickled))
        _explain_the_wait()
        return None

    def _read(self, entry: Path) -> bytes | None:
        try:
            content = entry.read_bytes()
        except OSError:
            return None
        pickled = content[_HASH_BYTES:]
        return pickled if content[:_HASH_BYTES] == self._seal(pickled) else None

    def save_overload(self, signature: Any, result: Any) -> None:
        if not self._impl.check_cachable(result):
            return
        pickled = serialize.dumps(self._impl.reduce(result))
        # Two writers may mix their bytes, but then the hash fails.
        with contextlib.suppress(OSError):
            os.makedirs(self.cache_path, exist_ok=True)
            self._entry(signature, result.codegen).write_bytes(self._seal(pickled) + pickled)

    def _entry(self, signature: Any, codegen: Any) -> Path:
        """An entry for other source has the same name, so upgrades leave nothing behind."""
        cells = [cell.cell_contents for cell in self._function.__closure__ or ()]
        variant = (signature, cells, codegen.magic_tuple(), sys.implementation.cache_tag)
        digest = hashlib.sha256(repr((self._function.__qualname__, variant)).encode()).hexdigest()
        return Path(self.cache_path, f"{self._prefix}-{digest[:16]}.nbc")

    def _seal(self, pickled: bytes) -> bytes:
        compiler = f"{numba.__version__} {llvmlite.__version__}".encode()
        return hashlib.sha256(compiler + self._source_hash + pickled).digest()


@functools.cache  # so that it is said once
def _explain_the_wait() -> None:
    progress.say("compiling for this processor; later runs will not wait for that")


@functools.cache
def _source_hash(name: str) -> bytes:
    """Of all that a module's kernels are made from: its source, and the globals that they see."""
    module, package = sys.modules[name], name.partition(".")[0]
    digest = hashlib.sha256(Path(inspect.getfile(module)).read_bytes())
    for value in vars(module).values():
        if isinstance(value, int | float | np.generic | np.ndarray):
            digest.update(pickle.dumps(value))
        elif isinstance(value, Dispatcher | _Intrinsic) and value.__module__ != name:
            digest.update(_source_hash(value.__module__))
        elif inspect.ismodule(value) and value.__name__.startswith(f"{package}."):
            digest.update(Path(inspect.getfile(value)).read_bytes())
    return digest.digest()


def compiled(function: Function) -> Function:
    """A kernel that may call NumPy. Each function that it calls is compiled too."""
    return cast(Function, _attach_cache(numba.njit(**_OPTIONS)(function), is_bare=False))


def bare(function: Function) -> Function:
    """A kernel of plain loops over arrays that its caller made. It divides by zero as NumPy does.

    It needs none of numba's run-time library, so it compiles and loads in a fraction of the time.
    """
    return cast(Function, _attach_cache(numba.njit(**_BARE_OPTIONS)(function), is_bare=True))


def inner(function: Function) -> Function:
    """A part of a bare kernel, which Python cannot call."""
    return cast(Function, numba.njit(no_cpython_wrapper=True, **_BARE_OPTIONS)(function))
