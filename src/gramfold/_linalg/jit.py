"""The ways to compile a kernel, and their cache. Modules that import this stay off a query's path.

numba's own cache watches a kernel's file but not the code that it inlines, and trusts what it
reads. Here an entry is one file: a SHA-256, then numba's pickle. The hash covers the pickle, and
the source of the kernel's module with all that it imports from its own package. So an entry that
is stale, damaged or unwritable costs only time.
"""

import ast
import contextlib
import functools
import hashlib
import os
import pickle
import re
import sys
from collections.abc import Callable, Iterator
from importlib.util import resolve_name
from pathlib import Path
from typing import Any, TypeVar, cast

import llvmlite
import numba
from numba.core import caching, serialize

from gramfold._base import progress

_HASH_BYTES = 32
_IMPORT = re.compile(rb"^(?:from|import) [^(\n]*(?:\([^)]*\))?", re.MULTILINE)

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
def _source_hash(module: str) -> bytes:
    found: dict[str, bytes] = {}
    waiting = [module]
    while waiting:
        # This module and what only it imports make no code.
        if (name := waiting.pop()) not in found and name != __name__:
            found[name], imported = _read_module(name)
            waiting += imported
    return hashlib.sha256(b"".join(found[name] for name in sorted(found))).digest()


@functools.cache
def _read_module(name: str) -> tuple[bytes, list[str]]:
    """The module's source, and the names in its package that it imports."""
    module = sys.modules.get(name)
    if not (file := getattr(module, "__file__", None)):  # `name` is that of a function, say
        return b"", []
    source, package = Path(file).read_bytes(), name.partition(".")[0]
    names = _imported_names(source, getattr(module, "__package__", ""))
    return source, [each for each in names if each.partition(".")[0] == package]


def _imported_names(source: bytes, package: str) -> Iterator[str]:
    """Of the imports at the top level, since a kernel sees only its module's globals."""
    # Parsing only up to the last import saves a tenth of a second at each start.
    end = max((found.end() for found in _IMPORT.finditer(source)), default=0)
    try:
        statements = ast.parse(source[:end]).body
    except SyntaxError:  # that was a line of a docstring
        statements = ast.parse(source).body
    for statement in statements:
        if isinstance(statement, ast.Import):
            yield from (alias.name for alias in statement.names)
        elif isinstance(statement, ast.ImportFrom):
            origin = resolve_name("." * statement.level + (statement.module or ""), package)
            yield from (origin, *(f"{origin}.{alias.name}" for alias in statement.names))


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
