"""One way to compile a kernel. Modules that import this stay off the path of a query."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., Any])


def compiled(function: Function) -> Function:
    options = {"nogil": True, "fastmath": {"contract"}}
    try:
        return cast(Function, numba.njit(cache=True, **options)(function))
    except RuntimeError:  # no writable cache folder, as in a read-only container
        return cast(Function, numba.njit(**options)(function))
