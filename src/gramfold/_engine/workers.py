"""Ask the workers what they have, and check that they can do the job, before any work."""

import contextlib
import dataclasses
import functools
import hashlib
import importlib
import os
import socket
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import dask
import dask.utils
import psutil

import gramfold
from gramfold._base import progress
from gramfold._base.errors import UsageError, without_credentials
from gramfold._engine.claim import Claim
from gramfold._engine.execute import active_client, local_threads
from gramfold._engine.folder import Folder
from gramfold._engine.memory import Resources
from gramfold._engine.urls import is_local, version_of

_FILES_CHECKED = 200
_CONTAINER_LIMITS = (
    *("memory.max", "memory.high"),
    *("memory/memory.limit_in_bytes", "memory/memory.soft_limit_in_bytes"),
)
_STORE_PROBLEM = "cannot reach the store ({error}); put it on a shared folder or an object store"


def parse_size(size: str | int, name: str = "`memory_limit`") -> int:
    try:
        parsed = int(dask.utils.parse_bytes(size))
    except (ValueError, AttributeError, OverflowError):
        parsed = 0
    if parsed <= 0:
        raise UsageError(f"{name} must be a size such as 2GB, not {size!r}")
    return parsed


def machine_memory() -> int:
    """Not from `distributed.system`, which takes a container's reserved memory for its limit."""
    limits = [int(psutil.virtual_memory().total)]
    for name in _CONTAINER_LIMITS:
        with contextlib.suppress(OSError, ValueError):  # absent, or "max"
            limits.append(int(Path("/sys/fs/cgroup", name).read_text()))
    return min(limit for limit in limits if limit > 0)


def local_resources(memory_limit: str | int | None, threads: int | None = None) -> Resources:
    """What this machine offers to its own threads or worker processes."""
    threads = threads or local_threads()
    memory = machine_memory() // threads if memory_limit is None else parse_size(memory_limit)
    fixed = dask.config.get("gramfold.block-size", None)
    block_bytes = fixed and parse_size(fixed, "block-size")
    return Resources(memory, threads, machine_memory(), block_bytes, local_threads=threads)


@functools.cache
def code_version() -> str:
    """Tells apart two copies that have one version number but other code."""
    checksum = hashlib.sha256()
    for path in sorted(Path(gramfold.__file__).parent.rglob("*.py")):
        checksum.update(path.read_bytes().replace(b"\r\n", b"\n"))
    return f"{gramfold.__version__}+{checksum.hexdigest()[:8]}"


def _find_problem(versions: Mapping[str, str], claim_file: Folder, problem: str) -> str | None:
    """Runs on a worker."""
    for file in map(Folder, versions):
        try:
            details = file.details()
            if is_local(file.url):  # which tells its details also to those who may not read it
                file.parent.open(file.name).close()
        except Exception as error:  # each remote file system has its own
            return f"cannot reach the corpus ({error}); put it where every worker sees it"
        if version_of(details) != versions[file.url]:
            return f"sees another {file} than this machine does; use one shared copy"
    try:
        if not claim_file.is_file():
            raise FileNotFoundError("it is not there")
        probe = claim_file.parent / f"probe-{os.urandom(8).hex()}"
        probe.parent.write_json(probe.name, {})
        probe.remove()
    except Exception as error:
        return problem.format(error=error)
    return None


def _refuse(problems: dict[str, str | None], who: str = "worker ") -> None:
    if lines := [f"{who}{name} {problem}" for name, problem in problems.items() if problem]:
        raise UsageError(without_credentials("\n".join(lines)))


@dataclasses.dataclass(frozen=True)
class _Offer:
    host: str
    threads: int
    memory: int | None
    pauses_at: float  # the share of its memory at which the worker starts no more tasks


def _offer(dask_worker: Any) -> _Offer:
    manager = dask_worker.memory_manager
    pauses_at = manager.memory_pause_fraction or 1
    return _Offer(socket.gethostname(), dask_worker.state.nthreads, manager.memory_limit, pauses_at)


def cluster_resources(client: Any, memory_limit: str | int | None) -> Resources:
    """What a client's workers offer, once it is sure that they all run this code."""
    ours = code_version()

    # A nested function is sent by value, so it runs even where gramfold is missing.
    def compare_code() -> str | None:
        try:
            theirs = importlib.import_module("gramfold._engine.workers").code_version()
        except Exception as error:  # missing, too old, or broken by its own dependencies
            theirs = f"that cannot be imported ({error})"
        problem = f"has gramfold {theirs}, but this machine has {ours}; install the same"
        return None if theirs == ours else problem

    # The scheduler unpacks every graph, so it needs the code too.
    _refuse({"scheduler": client.run_on_scheduler(compare_code)}, "the ")
    while not (problems := client.run(compare_code)):
        progress.say("waiting for a worker to join the scheduler")
        client.submit(int, pure=False).result()  # a task also wakes an adaptive cluster
    _refuse(problems)
    offers = client.run(_offer, workers=list(problems)).values()
    limits = [offer.memory // offer.threads for offer in offers if offer.memory]
    threads = sum(offer.threads for offer in offers)
    resources = local_resources(memory_limit or min(limits, default=None), threads)
    return dataclasses.replace(
        resources,
        local_threads=sum(each.threads for each in offers if each.host == socket.gethostname()),
        usable=min([resources.usable, *(offer.pauses_at for offer in offers if offer.memory)]),
    )


def check_workers(
    versions: Mapping[str, str],
    claim: Claim,
    memory_limit: str | int | None = None,
    problem: str = _STORE_PROBLEM,
) -> Resources:
    """The active client's workers, or else this machine's threads.

    Each worker must see these versions of the files, by URL, and be able to write to the claimed
    folder. `problem` says so when one cannot, with the cause in place of `{error}`.
    """
    claim.confirm()
    client = active_client()
    if not hasattr(client, "run"):
        return local_resources(memory_limit)
    resources = cluster_resources(client, memory_limit)
    spread = dict(list(versions.items())[:: 1 + len(versions) // _FILES_CHECKED])
    _refuse(client.run(_find_problem, spread, claim.folder / claim.name, problem))
    return resources
