"""Progress by stage, on stderr."""

import functools
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from gramfold._base.errors import printable, without_credentials

_shown: ContextVar[bool] = ContextVar("shown", default=False)
_step: ContextVar[str] = ContextVar("step", default="")
_WIDTH = 60


def _is_watched() -> bool:
    return "ipykernel" in sys.modules or sys.stderr.isatty()


@contextmanager
def showing(shown: bool | None) -> Iterator[None]:
    """Switch progress on or off; None shows it in a terminal or a notebook."""
    token = _shown.set(_is_watched() if shown is None else shown)
    try:
        yield
    finally:
        _shown.reset(token)


def handing_over() -> Callable[[], object]:
    """A function by which another thread shows progress if this one does."""
    return functools.partial(_shown.set, _shown.get())


def say(message: str) -> None:
    if _shown.get():
        line = printable(without_credentials(message))
        print(f"\r{line:<{_WIDTH}}" if _is_watched() else line, file=sys.stderr, flush=True)


def clear_line() -> None:
    if _is_watched():
        print(f"\r{'':<{_WIDTH}}\r", end="", file=sys.stderr, flush=True)


def tick(detail: str) -> None:
    """Rewrite the running step's line. A log file gets only the finished lines."""
    if _shown.get() and _is_watched():
        print(f"\r{f'{_step.get():<21} {detail}':<{_WIDTH}}", end="", file=sys.stderr, flush=True)


@contextmanager
def step(name: str) -> Iterator[None]:
    started = time.perf_counter()
    token = _step.set(name)
    try:
        tick("...")
        yield
        say(f"{name:<21} {time.perf_counter() - started:.1f} s")
    finally:
        _step.reset(token)


def already_done(name: str) -> None:
    say(f"{name:<21} already done")
