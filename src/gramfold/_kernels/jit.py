"""The ways to compile a kernel. Modules that import this stay off the path of a query."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

from gramfold._kernels.cache import attach_cache

Function = TypeVar("Function", bound=Callable[..., Any])
_OPTIONS = {"nogil": True, "fastmath": {"contract"}, "no_cfunc_wrapper": True}
_BARE_OPTIONS = {**_OPTIONS, "_nrt": False, "error_model": "numpy"}


def compiled(function: Function) -> Function:
    """A kernel that may call NumPy. Each function that it calls is compiled too."""
    return cast(Function, attach_cache(numba.njit(**_OPTIONS)(function), is_bare=False))


def bare(function: Function) -> Function:
    """A kernel of plain loops over arrays that its caller made. It divides by zero as NumPy does.

    It needs none of numba's run-time library, so it compiles and loads in a fraction of the time.
    """
    return cast(Function, attach_cache(numba.njit(**_BARE_OPTIONS)(function), is_bare=True))


def inner(function: Function) -> Function:
    """A part of a bare kernel, which Python cannot call."""
    return cast(Function, numba.njit(no_cpython_wrapper=True, **_BARE_OPTIONS)(function))
