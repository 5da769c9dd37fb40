"""Size the blocks, add up what the stages say they need, and refuse a job that cannot fit."""

import ctypes
import functools
import math
import platform
import sys
from dataclasses import dataclass

from gramfold._base.errors import UsageError, human_size

WORKER_BASELINE = 260_000_000  # an idle worker with NumPy, Dask and numba loaded
CLIENT_BASELINE = 400_000_000  # the same with dask-ml, the scheduler and a graph
BLOCK_COPIES = 9  # the most block-sized arrays that a task holds at once
_USABLE = 0.9  # Dask ends a worker at 0.95 of its limit
# Then a task's blocks take two fifths of its free memory, and the rest is left for its state.
_BLOCKS_IN_MEMORY = 22
# Smaller blocks spend their time in the scheduler, and larger ones are no quicker.
_SMALLEST_BLOCK, _LARGEST_BLOCK = 2**21, 2**26
_LARGEST_LOCAL_BLOCK = 2**24  # on one machine, a task costs little
_WORTH_A_TASK = 2**20  # bytes; less is not split up just to keep the threads busy
# Dask's default returns every freed block to the system, and faulting it in again for the next task
# can cost more than the task. One arena keeps what is held back small. Each setting of glibc has a
# variable for a new process, a number for a running one, and our value.
_ALLOCATOR = (
    ("MALLOC_TRIM_THRESHOLD_", -1, 2**26),
    ("MALLOC_MMAP_THRESHOLD_", -3, 2**25),
    ("MALLOC_ARENA_MAX", -8, 1),
)
ALLOCATOR_ENVIRONMENT = {variable: str(value) for variable, _, value in _ALLOCATOR}


@dataclass(frozen=True)
class Budget:
    """What a stage may use. It is stored as the stage's plan, and fixes all its block sizes."""

    block_bytes: int
    threads: int

    def _count(self, size: float, for_each_thread: int) -> int:
        """How many blocks: they fit, and are so many that no thread idles during the last."""
        busy = min(size // _WORTH_A_TASK, for_each_thread * self.threads)
        count = int(max(math.ceil(size / self.block_bytes), busy, 1))
        return count + (-count % self.threads if count > self.threads else 0)

    def share(self, items: int, item_bytes: float) -> int:
        """Items in a block. A thread gets two blocks or more, as their times differ."""
        even = max(-(-items // self._count(items * item_bytes, 2)), _WORTH_A_TASK / item_bytes)
        return max(1, int(min(self.block_bytes / item_bytes, even)))

    def bounds(self, items: int, item_bytes: float) -> list[int]:
        """Bounds of equal blocks, as few as will do."""
        count = self._count(items * item_bytes, 1)
        return [items * index // count for index in range(count + 1)]

    def rows(self, rows: int, width: int) -> int:
        """Rows in a dense block: a power of two, so that blocks always line up with chunks."""
        return 1 << self.share(rows, 4 * width).bit_length() - 1


@dataclass(frozen=True)
class Footprint:
    """What one step takes, in bytes."""

    step: str
    state: float  # what a task holds beside its blocks
    client: float = 0
    disk: float = 0
    remedy: str = "keep fewer words with `min_count` or `max_vocab`"
    blocks: float = BLOCK_COPIES


@dataclass(frozen=True)
class Resources:
    task_memory: int  # a worker's memory limit, divided among its threads
    threads: int
    client_memory: int
    block_bytes: int | None = None  # a fixed block size, instead of one that follows the limit
    local_threads: int = 0  # how many of the threads share the client's machine
    usable: float = _USABLE  # the share of task_memory at which a worker pauses or is ended

    @property
    def budget(self) -> Budget:
        fitting = (self.task_memory - WORKER_BASELINE) // _BLOCKS_IN_MEMORY
        size = self.block_bytes or min(max(fitting, _SMALLEST_BLOCK), self.largest_block)
        return Budget(size, self.threads)

    @property
    def largest_block(self) -> int:
        return _LARGEST_LOCAL_BLOCK if self.local_threads == self.threads else _LARGEST_BLOCK

    def peak(self, footprint: Footprint) -> int:
        """The predicted size of a worker that runs one task of this step."""
        return int(WORKER_BASELINE + footprint.blocks * self.budget.block_bytes + footprint.state)

    def machine_peak(self, footprint: Footprint) -> int:
        """The predicted size of the client and of the workers on its machine, together."""
        return int(CLIENT_BASELINE + footprint.client + self.local_threads * self.peak(footprint))


def check_memory(steps: list[Footprint], resources: Resources) -> None:
    """Refuse a job whose state cannot fit, before it kills a worker."""
    worst = max(steps, key=resources.peak)
    if (peak := resources.peak(worst)) > resources.usable * resources.task_memory:
        # A higher limit brings larger blocks, so the advice must leave room for them.
        largest = resources.largest_block
        grown = peak if resources.budget.block_bytes == largest else 2 * peak
        enough = min(grown, WORKER_BASELINE + worst.blocks * largest + worst.state)
        raise UsageError(
            f"{worst.step} needs about {human_size(peak)} for one task, and a worker thread has "
            f"{human_size(resources.task_memory)}, of which {resources.usable:.0%} is usable; "
            f"raise `memory_limit` to {int(enough / resources.usable / 1e8) / 10 + 0.1:.1f}GB"
            + (f", or {worst.remedy}" if worst.state else "")
        )
    worst = max(steps, key=resources.machine_peak)
    if (peak := resources.machine_peak(worst)) > resources.client_memory:
        threads = resources.local_threads
        raise UsageError(
            f"{worst.step} needs about {human_size(peak)} on this machine, which has "
            f"{human_size(resources.client_memory)}"
            + (
                f", for the client and {threads} workers; lower --workers, or"
                if threads > 1
                else ";"
            )
            + f" {worst.remedy}"
        )


def check_disk(step: str, needed: float, free: int | None) -> None:
    if free is not None and needed > free:
        raise UsageError(
            f"{step} needs about {human_size(needed)} of disk, and {human_size(free)} is free; "
            "free some (gramfold prune), choose another output, or lower `samples` or `dim`"
        )


@functools.cache
def glibc() -> ctypes.CDLL | None:
    """The C library, if it is the one whose allocator can be told what to keep."""
    is_glibc = sys.platform == "linux" and platform.libc_ver()[0] == "glibc"
    return ctypes.CDLL(None) if is_glibc else None


def return_freed_memory() -> None:
    """What was kept for the next task would otherwise lie under all that comes later."""
    if library := glibc():
        library.malloc_trim(0)


def keep_freed_memory() -> None:
    """Give this process's allocator the settings that a worker gets from its environment."""
    if library := glibc():
        for _, option, value in _ALLOCATOR:
            library.mallopt(option, value)
