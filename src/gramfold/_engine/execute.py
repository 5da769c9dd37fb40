"""Run graphs on the active Dask client, or else on threads."""

import contextlib
import functools
import logging
import sys
import threading
import time
import traceback
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextvars import ContextVar
from typing import Any

import dask
import dask.base
import dask.callbacks
import dask.system
import dask.threaded
import dask.utils
from dask.delayed import Delayed
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import Task, TaskRef
from threadpoolctl import ThreadpoolController

from gramfold._base import progress
from gramfold._base.errors import ClusterError, GramfoldError

_threads_only: ContextVar[bool] = ContextVar("threads_only", default=False)
_log = logging.getLogger("gramfold")
_WORKER_TIMEOUT = "2 minutes"  # long enough for a pod or a nanny to start a worker again
_LOOKS_IN_A_TIMEOUT = 20


def active_client() -> Any:
    return getattr(_chosen_scheduler(), "__self__", None)


def _chosen_scheduler() -> Any:
    # Dask would import `distributed` just to find that there is no client.
    may_be_chosen = "distributed" in sys.modules or dask.config.get("scheduler", None)
    return dask.base.get_scheduler() if may_be_chosen and not _threads_only.get() else None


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


def call(key: str, function: Callable[..., Any], inputs: Sequence[Any]) -> Delayed:
    """As `dask.delayed(function)(*inputs)`, without its hashing. Every input is lazy."""
    lazy = [each if isinstance(each, Delayed) else dask.delayed(each) for each in inputs]
    layer = {key: Task(key, function, *(TaskRef(each.key) for each in lazy))}
    return Delayed(key, HighLevelGraph.from_collections(key, layer, lazy))


def compute(tasks: Sequence[Any]) -> list[Any]:
    """Compute Dask collections together, counting them off as they finish."""
    if not tasks:
        return []
    client = active_client()
    try:
        # Each task has a core; BLAS threads inside tasks would only fight for it.
        with thread_pools().limit(limits=1):
            return _on_cluster(client, tasks) if hasattr(client, "gather") else _on_threads(tasks)
    except GramfoldError as error:
        # A traceback keeps a task's open files alive, and Windows could then not remove them.
        traceback.clear_frames(error.__traceback__)
        raise


def thread_pools() -> Any:
    """NumPy's BLAS, and SciPy's once it is loaded.

    Looking for them takes longer than a small task, and can deadlock beside an import.
    """
    return _find_pools("scipy.linalg" in sys.modules)


@functools.cache
def _find_pools(_has_scipy: bool) -> Any:
    return ThreadpoolController()


def _on_cluster(client: Any, tasks: Sequence[Any]) -> list[Any]:
    from distributed import as_completed

    futures = []
    try:
        # A solver's panel rides in the graph, because scattered data would die with its worker.
        # Dask's warning about that is for whoever studies a slow build, so it goes to the log.
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", UserWarning)
            futures = client.compute(list(tasks))
        for warning in caught:
            _log.info("%s", warning.message)
        with _cancelling_without_workers(client, futures):
            for done, future in enumerate(as_completed(futures, loop=client.loop), 1):
                if future.status != "finished":
                    future.result()
                if len(tasks) > 1:
                    progress.tick(f"{done}/{len(tasks)} blocks")
            return list(client.gather(futures))
    except BaseException as error:
        if client.status != "running" and not isinstance(error, KeyboardInterrupt):
            lost = "the connection to the scheduler was lost; start the cluster again"
            raise ClusterError(lost) from None
        client.cancel(futures)
        raise


@contextlib.contextmanager
def _cancelling_without_workers(client: Any, futures: list[Any]) -> Iterator[None]:
    """End a computation that Dask would let wait for ever, because no worker is left to run it."""
    timeout = dask.config.get("gramfold.worker-timeout", _WORKER_TIMEOUT)
    seconds = dask.utils.parse_timedelta(timeout)
    finished, deserted = threading.Event(), threading.Event()

    def watch() -> None:
        last_seen = time.monotonic()
        while not finished.wait(seconds / _LOOKS_IN_A_TIMEOUT):
            workers = client.scheduler_info(n_workers=-1).get("workers", {}).values()
            if any(worker["status"] == "running" for worker in workers):
                last_seen = time.monotonic()
            elif time.monotonic() - last_seen > seconds and not finished.is_set():
                deserted.set()
                client.cancel(futures)
                return

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield
    except CancelledError:
        if not deserted.is_set():
            raise
        raise ClusterError(
            f"for {seconds:g} seconds the cluster has had no worker, or only paused ones; start "
            "new workers, or wait longer for them with the Dask setting gramfold.worker-timeout"
        ) from None
    finally:
        finished.set()


def _as_tuple(*results: Any) -> tuple[Any, ...]:
    return results


def _on_threads(tasks: Sequence[Any]) -> list[Any]:
    waiting = {getattr(task, "key", None) for task in tasks}

    def count_off(key: Any, *_: Any) -> None:
        if key in waiting and len(tasks) > 1:
            waiting.discard(key)
            progress.tick(f"{len(tasks) - len(waiting)}/{len(tasks)} blocks")

    # As one collection, since each costs time. Arrays must be optimised together to share work.
    are_calls = all(isinstance(each, Delayed) for each in tasks)
    together = call("results", _as_tuple, tasks) if are_calls else dask.delayed(tuple(tasks))
    if _chosen_scheduler():
        return list(together.compute())
    # Leaving the pool waits for running tasks, so nothing still writes after an error.
    with ThreadPoolExecutor(local_threads(), initializer=progress.handing_over()) as pool:
        callbacks = [(None, None, None, count_off, None), *dask.callbacks.Callback.active]
        return list(together.compute(scheduler=dask.threaded.get, pool=pool, callbacks=callbacks))
