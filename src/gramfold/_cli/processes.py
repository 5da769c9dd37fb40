"""Start worker processes on this machine, or connect to a scheduler."""

import contextlib
import contextvars
import importlib.util
import logging
import socket
import sys
import tempfile
import warnings
from collections.abc import Iterator
from typing import Any

import dask
from distributed import Client, LocalCluster, SchedulerPlugin

from gramfold._base import progress
from gramfold._base.errors import UsageError, without_credentials
from gramfold._cli.cluster import PRELOAD, Log, dask_settings
from gramfold._engine.memory import Resources

_HOST = "127.0.0.1"
_OPEN_FILES = 4096
_SETTINGS = {
    # Memory is planned, and a paused worker would never wake: tasks hold it, not stored results.
    "distributed.worker.memory.pause": False,
    "distributed.worker.memory.target": False,
    "distributed.worker.memory.spill": 0.85,
    "distributed.worker.profile.enabled": False,
    "distributed.admin.tick.limit": "10 minutes",
}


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


def _dashboard_port() -> int:
    with socket.socket() as probe:
        try:
            probe.bind((_HOST, 8787))
        except OSError:
            return 0
    return 8787


def _allow_more_open_files() -> None:
    """macOS allows 256 by default, and each worker holds several pipes and sockets open here."""
    if sys.platform != "win32":
        import resource

        allowed, most = resource.getrlimit(resource.RLIMIT_NOFILE)
        wanted = _OPEN_FILES if most == resource.RLIM_INFINITY else min(_OPEN_FILES, most)
        if 0 <= allowed < wanted:
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, most))


@contextlib.contextmanager
def local_client(resources: Resources, log: Log) -> Iterator[Any]:
    _allow_more_open_files()
    with contextlib.ExitStack() as running:
        running.enter_context(dask.config.set({**_SETTINGS, **dask_settings()}))
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Port 8787")  # taken since it was probed
            cluster = LocalCluster(
                n_workers=0,
                threads_per_worker=1,
                memory_limit=resources.task_memory,
                host=_HOST,
                protocol="tcp",
                dashboard_address=f"{_HOST}:{_dashboard_port()}",
                worker_dashboard_address=f"{_HOST}:0",
                local_directory=running.enter_context(tempfile.TemporaryDirectory()),
                silence_logs=logging.CRITICAL,  # the terminal only; the log is not affected
                preload=[PRELOAD, Log.__module__],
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
