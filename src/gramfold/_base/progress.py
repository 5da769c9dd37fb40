"""Progress by stage: on stderr, or in a notebook's cell."""

import functools
import math
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from gramfold._base.errors import printable, without_credentials

_shown: ContextVar[bool | None] = ContextVar("shown", default=None)  # None: nobody has said
_step: ContextVar[str] = ContextVar("step", default="")
_query_started: ContextVar[float] = ContextVar("query_started", default=math.inf)
_WIDTH = 60
_LONG_SECONDS = 1


def _in_notebook() -> bool:
    return type(sys.stderr).__module__.startswith("ipykernel")


def _is_watched() -> bool:
    return _in_notebook() or (sys.stderr is not None and sys.stderr.isatty())  # as in pythonw


def _write(text: str) -> None:
    # A notebook would show stderr in red, as if something had gone wrong.
    print(text, end="", file=sys.stdout if _in_notebook() else sys.stderr, flush=True)


@contextmanager
def showing(shown: bool | None) -> Iterator[None]:
    """Switch progress on or off; None shows it in a terminal or a notebook."""
    token = _shown.set(_is_watched() if shown is None else shown)
    try:
        yield
    finally:
        _shown.reset(token)


@contextmanager
def showing_if_long(name: str) -> Iterator[None]:
    """For a query in a notebook: its ticks show once it has run for a while, and go at its end."""
    is_wanted = _shown.get() is None and _in_notebook()
    tokens = _step.set(name), _query_started.set(time.monotonic() if is_wanted else math.inf)
    try:
        yield
    finally:
        if _is_long():
            clear_line()
        _step.reset(tokens[0])
        _query_started.reset(tokens[1])


def _is_long() -> bool:
    return time.monotonic() - _query_started.get() > _LONG_SECONDS


def handing_over() -> Callable[[], object]:
    """A function by which another thread shows progress if this one does."""
    return functools.partial(_shown.set, _shown.get())


def say(message: str) -> None:
    if _shown.get():
        line = printable(without_credentials(message))
        _write(f"\r{line:<{_WIDTH}}\n" if _is_watched() else f"{line}\n")


def clear_line() -> None:
    if _is_watched():
        _write(f"\r{'':<{_WIDTH}}\r")


def tick(detail: str) -> None:
    """Rewrite the running step's line. A log file gets only the finished lines."""
    if (_shown.get() and _is_watched()) or _is_long():
        _write(f"\r{f'{_step.get():<21} {detail}':<{_WIDTH}}")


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
