"""Where a command's tasks run: on its own threads, on local workers, or on a scheduler's.

Dask logs each task's error with a traceback, while the command reports it once, in words. So Dask's
warnings go to a file, which is kept if a worker died or the cluster failed.
"""

import contextlib
import contextvars
import importlib.util
import logging
import os
import signal
import sys
import tempfile
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import dask
import dask.system

from gramfold._base import progress
from gramfold._base.errors import ClusterError, GramfoldError, UsageError, without_credentials
from gramfold._base.recipe import whole_number
from gramfold._engine import memory
from gramfold._engine.workers import cluster_resources, local_resources, machine_memory, parse_size

_MOST_WORKERS = 16  # unless asked: each takes seconds and 250 MB to start
# Bytes of text. Threads start at once and share their memory. Processes pay on a long job, where
# one that dies is replaced.
_MOST_TEXT_FOR_THREADS = 2**29
_HOST = "127.0.0.1"
_OPEN_FILES = 4096
# Dask gives each of these a handler of its own that prints.
_LOGGERS = (
    *("gramfold", "distributed", "distributed.client", "distributed.gc"),
    *("tornado", "tornado.application", "bokeh"),
)
_SETTINGS = {
    # Memory is planned, and a paused worker would never wake: tasks hold it, not stored results.
    "distributed.worker.memory.pause": False,
    "distributed.worker.memory.target": False,
    "distributed.worker.memory.spill": 0.85,
    "distributed.worker.profile.enabled": False,
    "distributed.admin.tick.limit": "10 minutes",
    "distributed.nanny.pre-spawn-environ": {
        **dict.fromkeys(["OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"], "1"),
        **memory.ALLOCATOR_ENVIRONMENT,
    },
}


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
            memory.check_memory([memory.Footprint("a worker", 0)], self.resources())

    def resources(self) -> memory.Resources:
        """What the workers have, or would have. None is started."""
        if self.scheduler:
            with self.connect() as client:
                return cluster_resources(client, None)
        each = parse_size(self.memory_limit) if self.memory_limit else 15 * 10**8
        fitting = max(1, min(dask.system.CPU_COUNT, _MOST_WORKERS, machine_memory() // each))
        return local_resources(self.memory_limit, self.workers or fitting)

    @contextlib.contextmanager
    def connect(self, text_bytes: int | None = None) -> Iterator[Any]:
        """The client, or None for threads, which take a small text unless flags ask for more."""
        is_asked = self.workers or self.memory_limit or self.scheduler
        if not is_asked and text_bytes is not None and text_bytes <= _MOST_TEXT_FOR_THREADS:
            memory.keep_freed_memory()
            threads = dask.config.get("num_workers", self.resources().threads)
            with dask.config.set(num_workers=threads):
                yield None
        elif self.scheduler:
            with _logging_to_file(), _remote_client(self.scheduler) as client:
                yield client
        else:
            with _logging_to_file() as log, _local_client(self.resources(), log) as client:
                yield client


class _Log(logging.Handler):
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
    # Ctrl-C and a hang-up reach the whole process group. The command alone answers them, by closing
    # its workers.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if sys.platform != "win32":
        signal.signal(signal.SIGHUP, signal.SIG_IGN)
    for name in _LOGGERS:
        logging.getLogger(name).handlers = [_Log(dask.config.get("gramfold.log"))]


@contextlib.contextmanager
def _logging_to_file() -> Iterator[_Log]:
    importlib.import_module("distributed")  # which sets the handlers that are replaced here
    descriptor, path = tempfile.mkstemp(prefix="gramfold-", suffix=".log")
    os.close(descriptor)
    log = _Log(path)
    logging.getLogger("gramfold").setLevel(logging.INFO)
    with contextlib.ExitStack() as undo:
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


def _remote_client(address: str) -> Any:
    from distributed import Client

    timeout = dask.config.get("distributed.comm.timeouts.connect")
    try:
        return Client(address, timeout="10s" if timeout == "30s" else timeout)
    except (OSError, ValueError, TypeError, RuntimeError) as error:
        problem = without_credentials(f"cannot connect to a scheduler at {address} ({error})")
        advice = "check the address, and for tls:// Dask's TLS configuration"
        raise UsageError(f"{problem}; {advice}") from None


def _prepare_for_workers() -> None:
    if sys.platform == "win32":
        return
    import resource
    from multiprocessing import resource_tracker

    # macOS allows 256 open files by default, and each worker holds several pipes and sockets here.
    allowed, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _OPEN_FILES if most == resource.RLIM_INFINITY else min(_OPEN_FILES, most)
    if 0 <= allowed < wanted:
        resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, most))
    # Python's helper process inherits this, and so lives to clean up after a closed terminal.
    blocked = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGHUP])
    resource_tracker.ensure_running()
    signal.pthread_sigmask(signal.SIG_SETMASK, blocked)


@contextlib.contextmanager
def _local_client(resources: memory.Resources, log: _Log) -> Iterator[Any]:
    from distributed import Client, LocalCluster

    context = contextvars.copy_context()  # for --quiet, in the client's thread

    def tell_of_loss(timed_event: tuple[float, dict[str, Any]]) -> None:
        if timed_event[1].get("action") == "remove-worker":
            context.run(progress.say, f"a worker died; another takes over its tasks. {log.keep()}")

    _prepare_for_workers()
    settings = _SETTINGS | {"gramfold.log": log.path}
    with dask.config.set(settings), tempfile.TemporaryDirectory() as scratch:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Port 8787")  # Dask then takes a free one
            cluster = LocalCluster(
                n_workers=0,
                threads_per_worker=1,
                memory_limit=resources.task_memory,
                host=_HOST,
                protocol="tcp",
                dashboard_address=f"{_HOST}:8787",
                worker_dashboard_address=f"{_HOST}:0",
                local_directory=scratch,
                silence_logs=logging.CRITICAL,  # the terminal only; the log is not affected
                preload=[__name__],
            )
        with cluster, Client(cluster) as client:
            cluster.scale(resources.threads)
            if importlib.util.find_spec("bokeh"):
                progress.say(f"dashboard: {cluster.dashboard_link}")
            with progress.step(f"start {resources.threads} worker(s)"):
                client.wait_for_workers(resources.threads, timeout=300)
            client.subscribe_topic("all", tell_of_loss)
            yield client
