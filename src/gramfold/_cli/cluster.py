"""Where a command's tasks run: on its own threads, on local workers, or on a scheduler's.

Start workers quickly: on Linux one process imports the libraries, and workers fork from it.

Dask's warnings go to a file, which is kept if a worker died or the cluster failed.

Dask logs each task's error with a traceback, while the command reports it once, in words.
"""

import contextlib
import logging
import multiprocessing
import os
import signal
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import dask
import dask.system

from gramfold._base.errors import ClusterError, GramfoldError, UsageError, without_credentials
from gramfold._base.recipe import whole_number
from gramfold._engine.memory import Footprint, Resources, check_memory, glibc
from gramfold._engine.workers import cluster_resources, local_resources, machine_memory, parse_size

# Dask gives each of these a handler of its own that prints.
_LOGGERS = (
    *("gramfold", "distributed", "distributed.client", "distributed.gc"),
    *("tornado", "tornado.application", "bokeh"),
)
_PATH_SETTING = "gramfold.log"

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

_MOST_WORKERS = 16  # unless asked: each takes a second and 250 MB to start
# Bytes of text. Threads start at once and share their memory. Processes pay on a long job, where
# one that dies is replaced.
_MOST_TEXT_FOR_THREADS = 2**29


class Log(logging.Handler):
    """A file that the command and its workers all append to."""

    def __init__(self, path: str) -> None:
        super().__init__()
        self.path, self.is_kept = path, False
        self.setFormatter(logging.Formatter("%(asctime)s %(process)d %(name)s: %(message)s"))

    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno < logging.WARNING and record.name != "gramfold":
            return
        # A full disk, or a log that the command has removed, must not fail a task.
        with contextlib.suppress(OSError):
            descriptor = os.open(self.path, os.O_WRONLY | os.O_APPEND)
            with open(descriptor, "w", encoding="utf-8", errors="backslashreplace") as file:
                file.write(without_credentials(self.format(record)) + "\n")

    def keep(self) -> str:
        """Keep the file, and return words that name it."""
        self.is_kept = True
        return f"Dask's log is in {self.path}"


def dask_setup(worker: Any) -> None:
    """Dask calls this in each local worker that preloads this module."""
    log = Log(dask.config.get(_PATH_SETTING))
    for name in _LOGGERS:
        logging.getLogger(name).handlers = [log]


@contextlib.contextmanager
def logging_to_file() -> Iterator[Log]:
    descriptor, path = tempfile.mkstemp(prefix="gramfold-", suffix=".log")
    os.close(descriptor)
    log = Log(path)
    logging.getLogger("gramfold").setLevel(logging.INFO)
    with contextlib.ExitStack() as undo:
        undo.enter_context(dask.config.set({_PATH_SETTING: path}))
        for logger in map(logging.getLogger, _LOGGERS):
            undo.callback(setattr, logger, "handlers", logger.handlers)
            logger.handlers = [log]
        try:
            yield log
        except Exception as error:
            is_explained = isinstance(error, GramfoldError) and not isinstance(error, ClusterError)
            if os.path.getsize(path) and not is_explained:
                error.add_note(log.keep())
            raise
        finally:
            if not log.is_kept:
                with contextlib.suppress(OSError):  # on Windows, a late worker may have it open
                    os.remove(path)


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


@dataclass(frozen=True)
class Cluster:
    workers: int | None
    memory_limit: str | None
    scheduler: str | None

    def __post_init__(self) -> None:
        if self.scheduler and (self.workers is not None or self.memory_limit is not None):
            raise UsageError(
                "--workers and --memory-limit are for local workers; leave them out with "
                "--scheduler, whose workers have their own limits"
            )
        if self.workers is not None:
            whole_number("--workers", self.workers)
        if self.memory_limit is not None:
            check_memory([Footprint("a worker", 0)], self.resources())

    def resources(self) -> Resources:
        each = parse_size(self.memory_limit) if self.memory_limit else 15 * 10**8
        fitting = max(1, min(dask.system.CPU_COUNT, _MOST_WORKERS, machine_memory() // each))
        return local_resources(self.memory_limit, self.workers or fitting)

    def offered(self) -> Resources:
        """What the workers have, or would have, without starting any."""
        if not self.scheduler:
            return self.resources()
        with self.connect() as client:
            return cluster_resources(client, None)

    @contextlib.contextmanager
    def connect(self, text_bytes: int | None = None) -> Iterator[Any]:
        """The client, or None for threads, which take a small text unless flags ask for more."""
        is_asked = self.workers or self.memory_limit or self.scheduler
        if not is_asked and text_bytes is not None and text_bytes <= _MOST_TEXT_FOR_THREADS:
            keep_freed_memory()
            with dask.config.set(
                num_workers=dask.config.get("num_workers", self.resources().threads)
            ):
                yield None
            return
        with contextlib.nullcontext() if self.scheduler else running():
            from gramfold._cli.processes import (
                local_client,  # slow to import
                remote_client,  # slow to import
            )

            with (
                logging_to_file() as log,
                remote_client(self.scheduler)
                if self.scheduler
                else local_client(self.resources(), log) as client,
            ):
                yield client
