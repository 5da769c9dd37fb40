"""Time a whole process, and watch the memory of its tree."""

import contextlib
import os
import shutil
import subprocess
import tempfile
import time
from dataclasses import dataclass

import psutil


@dataclass(frozen=True)
class Run:
    seconds: float
    peak: int  # the largest sum of resident sizes over the process tree, in bytes
    worker_peak: int  # the largest resident size of any one child
    stdout: str
    stderr: str
    worker_sizes: list[tuple[float, int]]  # the time of day, and the largest child's size then
    proportional_peak: int  # like `peak`, but a page that processes share counts once
    cpu_seconds: float  # of the process and of the children that it waited for
    disk_peak: int  # the most that the disk of the folder `on_disk` held beyond its start, in bytes


def _children_cpu() -> float:
    times = os.times()
    return times.children_user + times.children_system


def measure(command: list[str], proportional: bool = False, on_disk: str = ".") -> Run:
    """`proportional` works only on Linux."""
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as err:
        started, cpu_before = time.perf_counter(), _children_cpu()
        process = subprocess.Popen(command, stdout=out, stderr=err)
        root = psutil.Process(process.pid)
        peak = worker_peak = proportional_peak = samples = 0
        worker_sizes, used = [], [shutil.disk_usage(on_disk).used]
        while True:
            with contextlib.suppress(psutil.Error):
                if samples % 10 == 0:  # finding children costs far more than reading their size
                    tree = [root, *root.children(recursive=True)]
                sizes = [each.memory_info().rss for each in tree]
                peak, worker_peak = max(peak, sum(sizes)), max([worker_peak, *sizes[1:]])
                worker_sizes.append((time.time(), max(sizes[1:], default=0)))
                if proportional and samples % 4 == 0:  # it takes milliseconds
                    shares = sum(each.memory_full_info().pss for each in tree)
                    proportional_peak = max(proportional_peak, shares)
            samples += 1
            used.append(shutil.disk_usage(on_disk).used)
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(0.05)
                break
        seconds = time.perf_counter() - started
        out.seek(0)
        err.seek(0)
        output, cpu = (out.read(), err.read()), _children_cpu() - cpu_before
        disk = max(used) - used[0]
        run = Run(seconds, peak, worker_peak, *output, worker_sizes, proportional_peak, cpu, disk)
    if process.returncode:
        raise SystemExit(f"{' '.join(command)} failed:\n{run.stderr[-3000:]}")
    return run
