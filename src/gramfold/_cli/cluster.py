"""Where a command's tasks run: on its own threads, on local workers, or on a scheduler's."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import dask
import dask.system

from gramfold._base.errors import UsageError
from gramfold._base.recipe import whole_number
from gramfold._engine.memory import Footprint, Resources, check_memory, keep_freed_memory
from gramfold._engine.workers import cluster_resources, local_resources, machine_memory, parse_size

_MOST_WORKERS = 16  # unless asked: each takes seconds and 250 MB to start
# Bytes of text. Threads start at once and share their memory. Processes pay on a long job, where
# one that dies is replaced.
_MOST_TEXT_FOR_THREADS = 2**29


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
            threads = dask.config.get("num_workers", self.resources().threads)
            with dask.config.set(num_workers=threads):
                yield None
            return
        from gramfold._cli import processes  # slow to import

        with processes.logging_to_file() as log:
            if self.scheduler:
                connection = processes.remote_client(self.scheduler)
            else:
                connection = processes.local_client(self.resources(), log)
            with connection as client:
                yield client
