"""What a build and a first query cost, against an earlier release and against stock dask-ml.

python benchmarks/release.py RELEASED_PYTHON [builds] [paper] [scale] [words] [large]

RELEASED_PYTHON is an interpreter that imports the release. Run nothing else meanwhile. All parts
take about eight minutes on two cores, and 6 GB of disk. `large` runs only where
GRAMFOLD_LARGE_CORPUS names a folder of text; for 336M words it takes as long again, and 8 GB.
"""

import itertools
import os
import shutil
import statistics
import sys
from pathlib import Path

from measure import Run, measure
from runs import RUNNING, STORE, gramfold, made, ratio, wikipedia
from setting import DATA, WORK
from speed import TRIGRAMS, stock_dask_ml

POLARITY = [DATA / "polarity"]
REFINED = ("--recipe", "refined")
ALLOWED_SECONDS, ALLOWED_SHARE = 2.5, 0.1


def build(python: str, corpus: list[Path], *flags: str) -> Run:
    shutil.rmtree(STORE, ignore_errors=True)
    splitting = () if "--tokenizer" in flags else ("--tokenizer", "whitespace")
    command = ("build", *corpus, "-o", STORE, *splitting, *flags)
    return measure([python, "-m", "gramfold", *map(str, command)], on_disk=str(WORK))


def both(label: str, corpus: list[Path], *flags: str, rounds: int = 1) -> tuple[Run, Run]:
    """Each side's quickest build. This checkout comes last, and its store stays."""
    sides = (RELEASED, sys.executable)
    runs = [[build(python, corpus, *flags) for python in sides] for _ in range(rounds)]
    before, now = (min(each, key=lambda run: run.seconds) for each in zip(*runs, strict=True))
    print(label)
    for name, run in (("the release", before), ("this checkout", now)):
        cpu, memory = f"{run.cpu_seconds:6.1f} s of CPU", f"{run.peak / 1e9:5.2f} GB"
        disk = f"{run.disk_peak / 1e9:5.2f} GB of disk"
        print(f"  {name:<16}{run.seconds:6.1f} s {cpu} {memory} {disk}")
    return before, now


def compare(label: str, corpus: list[Path], *flags: str, rounds: int = 1) -> Run:
    before, now = both(label, corpus, *flags, rounds=rounds)
    allowed = ALLOWED_SECONDS + ALLOWED_SHARE * before.seconds
    ratio("added seconds", now.seconds - before.seconds, f"{allowed:.2f} or less")
    return now


def first_lines(count: int) -> list[Path]:
    with wikipedia()[0].open("rb") as lines:
        return [made(f"first-{count}-lines.txt", itertools.islice(lines, count))]


def first_query() -> None:
    runs = [gramfold("neighbors", STORE, word) for word in ("city", "war", "music")]
    cpu = statistics.median(run.cpu_seconds for run in runs)
    seconds = statistics.median(run.seconds for run in runs)
    ratio(f"seconds for a first query ({cpu:.2f} s of CPU)", seconds, "1.2 or less")


def builds() -> None:
    compare("refined, 300 paragraphs", first_lines(300), *REFINED, rounds=3)
    compare("refined, 30,000 paragraphs", first_lines(30_000), *REFINED)
    first_query()
    compare("words, 10,000 paragraphs", first_lines(10_000), "--recipe", "words")
    compare("2layer, polarity", POLARITY, "--recipe", "2layer", rounds=2)


def paper() -> None:
    ours = compare("1layer, polarity: 100,000 trigrams", POLARITY, "--recipe", "1layer", rounds=2)
    stock = stock_dask_ml()
    cpu = stock.cpu_seconds / ours.cpu_seconds
    ratio(f"dask-ml's time / ours ({cpu:.2f} by CPU)", stock.seconds / ours.seconds, "5 or more")


def scale() -> None:
    ours = compare("1layer, 10M trigrams", wikipedia(), *TRIGRAMS, "10000000", *RUNNING)
    ratio("GB of memory", ours.peak / 1e9, "under 1.5")
    shutil.rmtree(STORE)


def words() -> None:
    before, now = both("refined, 50M tokens", wikipedia(), *REFINED, "--dim", "100")
    ratio("the release's time / ours", before.seconds / now.seconds, "1.4 or more")
    ratio("GB of memory", now.peak / 1e9, "under 0.6")


def large() -> None:
    if not (folder := os.environ.get("GRAMFOLD_LARGE_CORPUS")):
        return
    flags = (*REFINED, "--dim", "100", "--tokenizer", "words", "--workers", "2")
    before, now = both(f"refined, {folder}", [Path(folder)], *flags)
    ratio("the release's time / ours", before.seconds / now.seconds, "1.5 or more")
    ratio("GB of memory", now.peak / 1e9, "1 or less")
    ratio("GB of disk at the peak", now.disk_peak / 1e9, "5 or less")
    shutil.rmtree(STORE)


if __name__ == "__main__":
    RELEASED, *names = sys.argv[1:] or sys.exit(__doc__)
    WORK.mkdir(parents=True, exist_ok=True)
    parts = {part.__name__: part for part in (builds, paper, scale, words, large)}
    # So that every kernel is compiled and cached. `words` needs a wide table for its solver.
    for python in (RELEASED, sys.executable):
        for recipe in ("refined", "words", "2layer"):
            flags = ("--recipe", recipe, "--min-count", "1", "--dim", "20")
            build(python, first_lines(300), *flags)
        build(python, first_lines(300), *TRIGRAMS, "1000", "--inputs", "implicit")
    for name in names or parts:
        parts[name]()
