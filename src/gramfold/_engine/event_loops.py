"""Let each task run Zarr's coroutines on its own thread.

Zarr's blocking calls share one event loop in a process, on which the chunks of all tasks would
queue to be copied and checked.
"""

import asyncio
import atexit
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

Result = TypeVar("Result")

_idle_loops: list[asyncio.AbstractEventLoop] = []  # a new one costs sockets, so they serve again


class _CallingThread(ThreadPoolExecutor):
    """A loop that has one chunk to work on gains nothing from further threads."""

    def submit(self, function: Callable[..., Any], /, *arguments: Any, **options: Any) -> Any:
        finished: Future[Any] = Future()
        finished.set_result(function(*arguments, **options))
        return finished


def result_of(work: Coroutine[Any, Any, Result]) -> Result:
    # Ctrl-C would leave a loop of the main thread half way, and a notebook runs one there already.
    if threading.current_thread() is threading.main_thread() or asyncio._get_running_loop():
        with ThreadPoolExecutor(1) as other_thread:
            return other_thread.submit(lambda: result_of(work)).result()
    try:
        loop = _idle_loops.pop()
    except IndexError:
        loop = asyncio.SelectorEventLoop()
        loop.set_default_executor(_CallingThread())
        atexit.register(loop.close)
    try:
        return loop.run_until_complete(work)
    finally:
        _idle_loops.append(loop)
