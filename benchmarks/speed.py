"""Run gramfold and its peers in turn, as whole processes: the figures in docs/benchmarks.md.

python benchmarks/speed.py [paper] [scale] [growth] [inputs] [dense]

Run nothing else meanwhile. All parts take about 15 minutes on two cores, and 40 GB of disk.
With GRAMFOLD_BASELINE set to the src folder of another checkout, its builds run in between.
"""

import functools
import json
import shutil
import sys
from pathlib import Path

from measure import Run, measure
from runs import BASELINE, RUNNING, STORE, build, copies, gramfold, made, ratio, show, wikipedia
from setting import DATA, WORK

HERE = Path(__file__).parent
WORDS = ("--recipe", "words", "--dim", "100")
PAPER = ("--recipe", "2layer", "--min-count", "5")
TRIGRAMS = ("--recipe", "1layer", "--min-count", "5", "--samples")


def peer(name: str, *arguments: Path) -> Run:
    command = [sys.executable, str(HERE / "peers.py"), name, *map(str, arguments)]
    return show(f"peer: {name}", measure(command))


@functools.cache
def papers_matrix() -> Path:
    info = json.loads(build("", [DATA / "polarity"], "--recipe", "1layer").stdout)
    stage = next(name for name in info["stages"] if name.startswith("inputs"))
    return shutil.copytree(STORE / "stages" / stage / "matrix", WORK / "matrix", dirs_exist_ok=True)


@functools.cache
def stock_dask_ml() -> Run:
    return peer("dask_ml", papers_matrix())


def paper() -> None:
    stock, arpack = stock_dask_ml(), peer("arpack", papers_matrix())
    ours = build("1layer, polarity", [DATA / "polarity"], "--recipe", "1layer")
    ratio("dask-ml's time / ours", stock.seconds / ours.seconds, "6 or more")
    ratio("ARPACK's time / ours", arpack.seconds / ours.seconds, "above 1")
    study = ("reproduce", DATA / "polarity", "-o", WORK / "study", *RUNNING)
    if BASELINE:
        show("  the baseline, for the next row", gramfold(*study, source=BASELINE))
    show("reproduce, 10 seeds", gramfold(*study))


def scale() -> None:
    stock = stock_dask_ml()
    small = build("1layer, 1M trigrams", wikipedia(), *TRIGRAMS, "1000000")
    large = build("1layer, 10M trigrams", wikipedia(), *TRIGRAMS, "10000000")
    ratio("dask-ml's time for 100,000 / ours for 10M", stock.seconds / large.seconds, "1 or more")
    ratio("time, 10M / 1M", large.seconds / small.seconds, "11 or less")
    ratio("memory, 10M / 1M", large.peak / small.peak, "1.25 or less")
    build("2layer, all trigrams", wikipedia(), *PAPER, "--samples", "all")
    show("  a word's neighbours", gramfold("neighbors", STORE, "paris"))
    show("  a phrase's neighbours", gramfold("neighbors", STORE, "the city of"))


def growth() -> None:
    small = build("words, 50M tokens", wikipedia(), *WORDS)
    large = build("words, 500M tokens", [made("ten.txt", copies(10))], *WORDS, "--min-count", "50")
    ratio("time, 500M / 50M", large.seconds / small.seconds, "11 or less")
    ratio("memory, 500M / 50M", large.peak / small.peak, "1.25 or less")


def inputs() -> None:
    flags = PAPER
    plain = build("2layer, whitespace tokeniser", wikipedia(), *flags)
    default = build("2layer, words tokeniser", wikipedia(), *flags, tokenizer="words")
    ratio("time, words / whitespace", default.seconds / plain.seconds, "1.3 or less")
    line = made("line.txt", (text.replace(b"\n", b" ") for text in copies(1)))
    build("2layer, one line of 300 MB", [line], *flags)
    numbers = (range(start, start + 10**6) for start in range(0, 3 * 10**7, 10**6))
    rare = made("rare.txt", (b"".join(b"id%d\n" % n for n in batch) for batch in numbers))
    build("2layer, 30M distinct tokens", [wikipedia()[0], rare], *flags)


def dense() -> None:
    script = [sys.executable, str(HERE / "dense.py")]
    if BASELINE:
        measure([*script, "write"])
        run = measure(["env", f"PYTHONPATH={BASELINE}", *script, "fit"])
        show("  the baseline, for the next row", run)
    measure([*script, "write"])  # each fit removes its matrix
    run = measure([*script, "fit"])
    show("FocalSVD, 8 GB on 2 × 1 GB", run, run.stdout.strip())


if __name__ == "__main__":
    WORK.mkdir(parents=True, exist_ok=True)
    parts = {part.__name__: part for part in (paper, scale, growth, inputs, dense)}
    chosen = [parts[name] for name in sys.argv[1:] or parts]
    for flags in (
        (*WORDS, "--min-count", "2"),
        (*PAPER, "--inputs", "implicit"),
        (*TRIGRAMS, "1000000"),
    ):
        build("", [DATA / "polarity"], *flags)  # so that every kernel is compiled and cached
    for part in chosen:
        part()
