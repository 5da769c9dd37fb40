"""Run graphs on the active Dask client, or else on threads."""

import contextlib
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar
from typing import Any

import dask
import dask.base
import dask.callbacks
import dask.system
from threadpoolctl import threadpool_limits

from gramfold import _progress

_threads_only: ContextVar[bool] = ContextVar("threads_only", default=False)
_chore: ContextVar[Callable[[], object]] = ContextVar("chore", default=lambda: None)


def active_client() -> Any:
    return None if _threads_only.get() else getattr(dask.base.get_scheduler(), "__self__", None)


def local_threads() -> int:
    return int(dask.config.get("num_workers", None) or dask.system.CPU_COUNT)


@contextlib.contextmanager
def threads_only() -> Iterator[None]:
    """Ignore the active client, in this thread alone."""
    token = _threads_only.set(True)
    try:
        yield
    finally:
        _threads_only.reset(token)


@contextlib.contextmanager
def while_waiting(chore: Callable[[], object]) -> Iterator[None]:
    """Have this process do a chore while a cluster computes."""
    token = _chore.set(chore)
    try:
        yield
    finally:
        _chore.reset(token)


def compute(tasks: Sequence[Any]) -> list[Any]:
    """Compute Dask collections together, counting them off as they finish."""
    if not tasks:
        return []
    # Each task has a core; BLAS threads inside tasks would only fight for it.
    with threadpool_limits(1):
        client = active_client()
        return _on_cluster(client, tasks) if hasattr(client, "gather") else _on_threads(tasks)


def _on_cluster(client: Any, tasks: Sequence[Any]) -> list[Any]:
    from distributed import as_completed

    with warnings.catch_warnings():
        # A panel rides in the graph on purpose: scattered data would die with its worker.
        warnings.filterwarnings("ignore", "Sending large graph")
        futures = client.compute(list(tasks))
    try:
        _chore.get()()
        for done, future in enumerate(as_completed(futures, loop=client.loop), 1):
            if future.status != "finished":
                future.result()
            if len(tasks) > 1:
                _progress.tick(f"{done}/{len(tasks)} blocks")
        return list(client.gather(futures))
    except BaseException:
        client.cancel(futures)
        raise


def _on_threads(tasks: Sequence[Any]) -> list[Any]:
    waiting = {getattr(task, "key", None) for task in tasks}

    def count_off(key: Any, *_: Any) -> None:
        if key in waiting and len(tasks) > 1:
            waiting.discard(key)
            _progress.tick(f"{len(tasks) - len(waiting)}/{len(tasks)} blocks")

    if dask.base.get_scheduler() is not None and not _threads_only.get():  # the user chose one
        return list(dask.compute(*tasks))
    # Leaving the pool waits for running tasks, so nothing still writes after an error.
    with ThreadPoolExecutor(local_threads()) as pool:
        callbacks = [(None, None, None, count_off, None), *dask.callbacks.Callback.active]
        return list(dask.compute(*tasks, scheduler="threads", pool=pool, callbacks=callbacks))
