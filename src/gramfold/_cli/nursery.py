"""Start workers quickly: on Linux one process imports the libraries, and workers fork from it."""

import contextlib
import multiprocessing
import os
import signal
import sys
import tempfile
from collections.abc import Iterator
from typing import Any

from gramfold._engine.memory import glibc

PRELOAD = "gramfold._cli.preload"
IS_USED = sys.platform == "linux"  # benchmarks/nursery.py switches it off to measure what it saves
_WORKER_ENVIRONMENT = {
    "OMP_NUM_THREADS": "1",
    "MKL_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "VECLIB_MAXIMUM_THREADS": "1",  # Apple's Accelerate, which threadpoolctl cannot limit
    # Dask's default returns every freed block to the system, and faulting it in again for
    # the next task can cost more than the task. One arena keeps what is held back small.
    "MALLOC_TRIM_THRESHOLD_": str(2**26),
    "MALLOC_MMAP_THRESHOLD_": str(2**25),
    "MALLOC_ARENA_MAX": "1",
}
_MALLOC_OPTIONS = {
    "MALLOC_TRIM_THRESHOLD_": -1,
    "MALLOC_MMAP_THRESHOLD_": -3,
    "MALLOC_ARENA_MAX": -8,
}
# The nursery listens on a socket in the temporary folder. A socket's path can have 107 bytes, and
# Python adds 32 to the folder's.
_LONGEST_TEMPORARY_FOLDER = 75


def _can_fork() -> bool:
    try:
        return IS_USED and len(os.fsencode(tempfile.gettempdir())) <= _LONGEST_TEMPORARY_FOLDER
    except OSError:  # on a full disk; a finished build needs no workers
        return False


def dask_settings() -> dict[str, Any]:
    forks = _can_fork()
    return {
        "distributed.worker.multiprocessing-method": "forkserver" if forks else "spawn",
        "distributed.nanny.pre-spawn-environ": {} if forks else _WORKER_ENVIRONMENT,
    }


def keep_freed_memory() -> None:
    """Give this process's allocator the settings that a worker gets from its environment."""
    if library := glibc():
        for name, option in _MALLOC_OPTIONS.items():
            library.mallopt(option, int(_WORKER_ENVIRONMENT[name]))


@contextlib.contextmanager
def running() -> Iterator[None]:
    """Let the nursery load its libraries while this process starts the scheduler."""
    if not IS_USED:
        yield
        return
    from multiprocessing import forkserver, resource_tracker

    import psutil

    original = dict(os.environ)
    known = psutil.Process().children()
    os.environ.update(_WORKER_ENVIRONMENT)
    # The helper processes inherit this, and so live to clean up after a closed terminal.
    blocked = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGHUP])
    try:
        multiprocessing.set_forkserver_preload([PRELOAD])
        resource_tracker.ensure_running()
        with contextlib.suppress(OSError):  # the disk may be full although the folder is there
            if _can_fork():
                forkserver.ensure_running()
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, blocked)
        for name in _WORKER_ENVIRONMENT:
            del os.environ[name]
        os.environ.update(original)
    started = [child for child in psutil.Process().children() if child not in known]
    try:
        yield
    finally:
        for child in started:  # if it is still importing, it would hold our output open
            with contextlib.suppress(psutil.Error):
                child.terminate()
