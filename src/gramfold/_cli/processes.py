"""Start worker processes on this machine, or connect to a scheduler.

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
from multiprocessing import resource_tracker
from typing import Any

import dask
from distributed import Client, LocalCluster, SchedulerPlugin

from gramfold._base import progress
from gramfold._base.errors import ClusterError, GramfoldError, UsageError, without_credentials
from gramfold._engine.memory import ALLOCATOR_ENVIRONMENT, Resources

_HOST = "127.0.0.1"
_OPEN_FILES = 4096
# Dask gives each of these a handler of its own that prints.
_LOGGERS = (
    *("gramfold", "distributed", "distributed.client", "distributed.gc"),
    *("tornado", "tornado.application", "bokeh"),
)
_PATH_SETTING = "gramfold.log"
_SETTINGS = {
    # Memory is planned, and a paused worker would never wake: tasks hold it, not stored results.
    "distributed.worker.memory.pause": False,
    "distributed.worker.memory.target": False,
    "distributed.worker.memory.spill": 0.85,
    "distributed.worker.profile.enabled": False,
    "distributed.admin.tick.limit": "10 minutes",
    "distributed.nanny.pre-spawn-environ": {
        **dict.fromkeys(["OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"], "1"),
        **ALLOCATOR_ENVIRONMENT,
    },
}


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
    # Ctrl-C and a hang-up reach the whole process group. The command alone answers them, by closing
    # its workers.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if sys.platform != "win32":
        signal.signal(signal.SIGHUP, signal.SIG_IGN)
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


@contextlib.contextmanager
def remote_client(address: str) -> Iterator[Any]:
    try:
        timeout = dask.config.get("distributed.comm.timeouts.connect")
        client = Client(address, timeout="10s" if timeout == "30s" else timeout)
    except (OSError, ValueError, TypeError, RuntimeError) as error:
        raise UsageError(
            without_credentials(
                f"cannot connect to a scheduler at {address} ({error}); check the address, "
                "and for tls:// Dask's TLS configuration"
            )
        ) from None
    with client:
        yield client


class _LossNotice(SchedulerPlugin):  # type: ignore[misc]
    def __init__(self, log: Log) -> None:
        self._log = log
        self._context: contextvars.Context | None = contextvars.copy_context()  # for --quiet

    def remove_worker(self, *_: Any, **__: Any) -> None:
        if self._context is not None:
            notice = f"a worker died; another takes over its tasks. {self._log.keep()}"
            self._context.run(progress.say, notice)

    def stop(self) -> None:
        self._context = None


def _prepare_for_workers() -> None:
    if sys.platform == "win32":
        return
    import resource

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
def local_client(resources: Resources, log: Log) -> Iterator[Any]:
    _prepare_for_workers()
    with contextlib.ExitStack() as running:
        running.enter_context(dask.config.set(_SETTINGS))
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
                local_directory=running.enter_context(tempfile.TemporaryDirectory()),
                silence_logs=logging.CRITICAL,  # the terminal only; the log is not affected
                preload=[__name__],
            )
        running.enter_context(cluster)
        client = running.enter_context(Client(cluster))
        cluster.scale(resources.threads)
        if importlib.util.find_spec("bokeh"):
            progress.say(f"dashboard: {cluster.dashboard_link}")
        with progress.step(f"start {resources.threads} worker(s)"):
            client.wait_for_workers(resources.threads, timeout=300)
        cluster.scheduler.add_plugin(losses := _LossNotice(log))
        running.callback(losses.stop)
        yield client
