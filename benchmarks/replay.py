"""How a build would use many cores: run its tasks on one, and schedule them on N ideal ones.

python benchmarks/replay.py CORES [ARGUMENTS OF `gramfold build`, without -o]

Without such arguments it is `refined` on 50M tokens at 100 dimensions. Blocks are cut as for CORES
threads. Every time is CPU time, so the machine need not be quiet. A task starts as soon as its
inputs and a core are there, in Dask's order. What the client does between graphs takes one core.
Moving data costs nothing, and cores share no cache, memory bus or interpreter lock.
"""

import heapq
import importlib
import resource
import shutil
import sys
import time
from collections import Counter, defaultdict
from dataclasses import dataclass, field

import dask
import dask.local
import dask.utils
from runs import wikipedia
from setting import WORK

from gramfold._base import progress
from gramfold._cli import cluster
from gramfold._cli.main import run
from gramfold._engine import workers

STORE = WORK / "replay.zarr"
MEMORY_OF_A_CORE = 2 * 10**9
SHOWN_SHARE = 0.01  # of the time on one core or on all; smaller lines are only added up


@dataclass
class Graph:
    step: str
    client: float  # seconds since the last graph, and between this one's tasks
    seconds: dict = field(default_factory=dict)  # of each task, in the order in which they ran
    needs: dict = field(default_factory=dict)

    @property
    def name(self) -> str:
        """The step, and the kind of task that takes most of the time."""
        kinds = Counter()
        for key, seconds in self.seconds.items():
            kinds[dask.utils.key_split(key)] += seconds
        return f"{self.step}: {max(kinds, key=kinds.get, default='no tasks')}"

    def makespan(self, cores: int) -> float:
        keys = list(self.seconds)
        waits = [len(self.needs[key] & self.seconds.keys()) for key in keys]
        followers = defaultdict(list)
        for place, key in enumerate(keys):
            for needed in self.needs[key]:
                followers[needed].append(place)
        ready, running, now = [place for place, count in enumerate(waits) if not count], [], 0.0
        while ready or running:
            while ready and len(running) < cores:
                place = heapq.heappop(ready)
                heapq.heappush(running, (now + self.seconds[keys[place]], place))
            now, finished = heapq.heappop(running)
            for place in followers[keys[finished]]:
                waits[place] -= 1
                if not waits[place]:
                    heapq.heappush(ready, place)
        return now


class Recorder:
    """A Dask scheduler. It reads the process's clock, since Zarr works on threads of its own."""

    def __init__(self) -> None:
        self.graphs: list[Graph] = []
        self._last = time.process_time()

    def lap(self) -> float:
        before, self._last = self._last, time.process_time()
        return self._last - before

    def __call__(self, tasks, keys, **_):
        graph = Graph(progress._step.get() or "outside the steps", 0)
        self.graphs.append(graph)

        def before(key, _tasks, state):
            graph.client += self.lap()
            graph.needs[key] = set(state["dependencies"][key])

        def after(key, *_):
            graph.seconds[key] = self.lap()

        return dask.local.get_sync(tasks, keys, callbacks=[(None, None, before, after, None)])


def report(graphs: list[Graph], cores: int) -> tuple[float, float]:
    """Print the lines that matter, and return the seconds on one core and on all."""
    lines = defaultdict(Counter)
    for graph in graphs:
        work, spread = sum(graph.seconds.values()), graph.makespan(cores)
        lines[graph.name].update(graphs=1, tasks=len(graph.seconds), client=graph.client)
        lines[graph.name].update(one=graph.client + work, all=graph.client + spread)
    total = sum(lines.values(), Counter())
    print(f"{'':<44}graphs  tasks  client  1 core{cores:>4} cores    idle")
    for name, line in [*lines.items(), ("all", total)]:
        line["idle"] = line["all"] - line["one"] / cores
        if any(line[column] >= SHOWN_SHARE * total[column] for column in ("one", "all")):
            seconds = "{client:8.2f}{one:8.2f}{all:10.2f}{idle:8.2f}".format_map(line)
            print(f"{name[:43]:<44}{line['graphs']:6}{line['tasks']:7}{seconds}")
    worst = sorted(lines, key=lambda name: lines[name]["idle"], reverse=True)[:3]
    print(f"Most is lost in {'; '.join(worst)}.")
    return total["one"], total["all"]


if __name__ == "__main__":
    count, *arguments = sys.argv[1:] or sys.exit(__doc__)
    WORK.mkdir(parents=True, exist_ok=True)
    arguments = arguments or [*map(str, wikipedia()), "--dim", "100", "--tokenizer", "whitespace"]
    importlib.import_module("gramfold._fit.build")
    imports = time.process_time()
    importlib.import_module("dask_ml.decomposition")
    late_imports = time.process_time() - imports
    shutil.rmtree(STORE, ignore_errors=True)
    recorder = Recorder()
    cluster._MOST_TEXT_FOR_THREADS = float("inf")
    workers.machine_memory = lambda: int(count) * MEMORY_OF_A_CORE
    with dask.config.set(scheduler=recorder, num_workers=int(count)):
        if status := run(["build", *arguments, "-o", str(STORE), "--quiet"]):
            sys.exit(status)
    one, spread = report([*recorder.graphs, Graph("the end", recorder.lap())], int(count))
    print(f"{count} cores are {one / spread:.1f} times as fast as one.")
    whole = (imports + late_imports + one) / (imports + late_imports + spread)
    print(
        f"With the imports, {imports:.1f} s and dask-ml's {late_imports:.1f} s: {whole:.1f} times."
    )
    print(f"Peak memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6:.2f} GB")
    shutil.rmtree(STORE)
