"""Ask the workers what they have, and check that they can do the job, before any work."""

import functools
import hashlib
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import dask
import dask.utils

import gramfold
from gramfold import _progress
from gramfold._arrays.execute import active_client, local_threads
from gramfold._corpus.files import File
from gramfold._errors import UsageError, without_credentials
from gramfold._memory import Resources
from gramfold._store.claim import Claim
from gramfold._store.folder import Folder
from gramfold._urls import version_of

_FILES_CHECKED = 200


def parse_size(size: str | int, name: str = "--memory-limit") -> int:
    try:
        parsed = int(dask.utils.parse_bytes(size))
    except (ValueError, AttributeError, OverflowError):
        parsed = 0
    if parsed <= 0:
        raise UsageError(f"{name} must be a size such as 2GB, not {size!r}")
    return parsed


def machine_memory() -> int:
    from distributed.system import MEMORY_LIMIT  # it knows the limits of containers

    return int(MEMORY_LIMIT)


def local_resources(memory_limit: str | int | None, threads: int | None = None) -> Resources:
    threads = threads or local_threads()
    memory = machine_memory() // threads if memory_limit is None else parse_size(memory_limit)
    fixed = dask.config.get("gramfold.block-size", None)
    return Resources(memory, threads, machine_memory(), fixed and parse_size(fixed, "block-size"))


@functools.cache
def code_version() -> str:
    """Tells apart two copies that have one version number but other code."""
    checksum = hashlib.sha256()
    for path in sorted(Path(gramfold.__file__).parent.rglob("*.py")):
        checksum.update(path.read_bytes().replace(b"\r\n", b"\n"))
    return f"{gramfold.__version__}+{checksum.hexdigest()[:8]}"


def find_problem(files: Sequence[File], claims: Folder, claim: str) -> str | None:
    """Runs on a worker."""
    for file in files:
        try:
            file.open().close()
            details = file.details()
        except Exception as error:  # each remote file system has its own
            return f"cannot reach the corpus ({error}); put it where every worker sees it"
        if details is None or version_of(details) != file.version:
            return f"sees another {file.name} than this machine does; use one shared copy"
    try:
        if claims.read(claim) is None:
            raise FileNotFoundError("it is not there")
        probe = f"probe-{os.urandom(8).hex()}"
        claims.write_json(probe, {})
        (claims / probe).remove()
    except Exception as error:
        return f"cannot reach the store ({error}); put it on a shared folder or an object store"
    return None


def _greeting() -> Callable[..., tuple[str, int, int]]:
    # A nested function is sent by value, so it runs even where gramfold is missing.
    def greet(dask_worker: Any) -> tuple[str, int, int]:
        import importlib

        try:
            version = importlib.import_module("gramfold._build.workers").code_version()
        except ImportError as error:
            version = f"that cannot be imported ({error})"
        return version, dask_worker.memory_manager.memory_limit or 0, dask_worker.state.nthreads

    return greet


def _refuse(problems: dict[str, str | None]) -> None:
    if lines := [f"worker {address} {problem}" for address, problem in problems.items() if problem]:
        raise UsageError(without_credentials("\n".join(lines)))


def cluster_resources(client: Any, memory_limit: str | int | None) -> Resources:
    """What a client's workers offer, once it is sure that they all run this code."""
    while not (answers := client.run(_greeting())):
        _progress.say("waiting for a worker to join the scheduler")
        client.submit(int, pure=False).result()  # a task also wakes an adaptive cluster
    ours = code_version()
    _refuse(
        {
            address: f"has gramfold {version}, but this machine has {ours}; install the same"
            for address, (version, _, _) in answers.items()
            if version != ours
        }
    )
    limits = [limit // threads for _, limit, threads in answers.values() if limit]
    threads = sum(threads for _, _, threads in answers.values())
    return local_resources(memory_limit or min(limits, default=None), threads)


def enlist(files: Sequence[File], claim: Claim, memory_limit: str | int | None) -> Resources:
    """The active client's workers, checked, or else this machine's threads."""
    client = active_client()
    if not hasattr(client, "run"):
        return local_resources(memory_limit)
    resources = cluster_resources(client, memory_limit)
    spread = files[:: -(-len(files) // _FILES_CHECKED) or 1]
    _refuse(client.run(find_problem, spread, claim.folder, claim.name))
    return resources
