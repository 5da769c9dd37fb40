"""Run gramfold and its peers in turn, as whole processes: the figures in docs/benchmarks.md.

python benchmarks/speed.py [paper] [scale] [growth] [inputs] [dense] [words]

Run nothing else meanwhile. All parts take about 40 minutes on two cores, and 40 GB of disk.
"""

import functools
import json
import lzma
import shutil
import sys
from collections import Counter
from pathlib import Path

from measure import Run, measure
from setting import DATA, WORK

HERE = Path(__file__).parent
GRAMFOLD = [sys.executable, "-m", "gramfold"]
STORE = WORK / "speed.zarr"
WORDS = ("--recipe", "words", "--dim", "100")
TRIGRAMS = ("--recipe", "1layer", "--min-count", "5", "--samples")


def show(label: str, run: Run, note: str = "") -> Run:
    print(f"{label:<44}{run.seconds:7.1f} s {run.peak / 1e9:5.2f} GB  {note}", flush=True)
    return run


def ratio(label: str, value: float, target: str) -> None:
    print(f"  => {label}: {value:.2f} (target: {target})", flush=True)


def peer(name: str, *arguments: Path) -> Run:
    command = [sys.executable, str(HERE / "peers.py"), name, *map(str, arguments)]
    return show(f"peer: {name}", measure(command))


def gramfold(*arguments: object) -> Run:
    return measure([*GRAMFOLD, *map(str, arguments)])


def build(label: str, corpus: list[Path], *flags: str, tokenizer: str = "whitespace") -> Run:
    shutil.rmtree(STORE, ignore_errors=True)
    running = ("--tokenizer", tokenizer, "--workers", "2", "--memory-limit", "1GB", "--json")
    run = gramfold("build", *corpus, "-o", STORE, *flags, *running)
    if "a worker died" in run.stderr:
        raise SystemExit(f"{label}: a worker was restarted")
    if not label:
        return run
    info, seconds = json.loads(run.stdout), Counter()
    for name, stage in info["stages"].items():
        seconds[name.split("-")[0]] += stage["seconds"]
    seconds["other"] = run.seconds - seconds.total()  # start-up, and the corpus's fingerprint
    plan = json.loads(gramfold("build", *corpus, "-o", STORE, *flags, *running, "--dry-run").stdout)
    predicted = max(step["worker"] for step in plan["steps"])
    size = sum(stage["bytes"] for stage in info["stages"].values())
    show(label, run, ", ".join(f"{kind} {s / run.seconds:.0%}" for kind, s in seconds.items()))
    print(
        f"     {info['layers'][-1]['rows']:,} rows, store {size / 1e9:.2f} GB, largest worker "
        f"{run.worker_peak / 1e6:.0f} MB (predicted {predicted / 1e6:.0f} MB)"
    )
    return run


def made(name: str, pieces) -> Path:
    """A file of the work folder, written on first use."""
    path = WORK / name
    if not path.exists():
        with open(draft := path.with_suffix(".part"), "wb") as file:
            file.writelines(pieces)
        draft.rename(path)
    return path


def wikipedia() -> list[Path]:
    names = [f"part-{number}.txt" for number in range(1, 6)]
    packed = [[(DATA / "wiki" / f"{name}.xz").read_bytes()] for name in names]
    return [
        made(name, map(lzma.decompress, each)) for name, each in zip(names, packed, strict=True)
    ]


def copies(count: int):
    return (part.read_bytes() for part in wikipedia() * count)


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
    study = ("reproduce", DATA / "polarity", "-o", WORK / "study", "--workers", 2)
    show("reproduce, 10 seeds", gramfold(*study, "--memory-limit", "1GB"))


def scale() -> None:
    stock = stock_dask_ml()
    small = build("1layer, 1M trigrams", wikipedia(), *TRIGRAMS, "1000000")
    large = build("1layer, 10M trigrams", wikipedia(), *TRIGRAMS, "10000000")
    ratio("dask-ml's time for 100,000 / ours for 10M", stock.seconds / large.seconds, "1 or more")
    ratio("time, 10M / 1M", large.seconds / small.seconds, "11 or less")
    ratio("memory, 10M / 1M", large.peak / small.peak, "1.25 or less")
    build("2layer, all trigrams", wikipedia(), "--min-count", "5", "--samples", "all")
    show("  a word's neighbours", gramfold("neighbors", STORE, "paris"))
    show("  a phrase's neighbours", gramfold("neighbors", STORE, "the city of"))


def growth() -> None:
    small = build("words, 50M tokens", wikipedia(), *WORDS)
    large = build("words, 500M tokens", [made("ten.txt", copies(10))], *WORDS, "--min-count", "50")
    ratio("time, 500M / 50M", large.seconds / small.seconds, "11 or less")
    ratio("memory, 500M / 50M", large.peak / small.peak, "1.25 or less")


def inputs() -> None:
    flags = ("--min-count", "5")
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
    measure([*script, "write"])
    run = measure([*script, "fit"])
    show("FocalSVD, 8 GB on 2 × 1 GB", run, run.stdout.strip())


def words() -> None:
    tests = [DATA / "similarity/ws353.txt", DATA / "similarity/men.txt", DATA / "analogy"]

    def scores(label: str, vectors: Path, *others: Path) -> None:
        compared = [flag for other in others for flag in ("--compare", other)]
        rows = json.loads(gramfold("evaluate", vectors, *tests, *compared, "--json").stdout)
        for name in dict.fromkeys(row["vectors"] for row in rows):
            found = [r for r in rows if r["vectors"] == name and r["section"] == "all"]
            listed = [f"{r['test']} {r['score']:.3f}" for r in found if r["measure"] != "3CosMul"]
            print(f"     {label}, {name}: {', '.join(listed)}", flush=True)

    first = wikipedia()[0]
    theirs = peer("hyperhyper", first, WORK / "hyperhyper.bin")
    ours = build("words, 100 dimensions, part 1", [first], *WORDS)
    ratio("hyperhyper's time / ours", theirs.seconds / ours.seconds, "4 or more")
    scores("part 1", STORE, WORK / "hyperhyper.bin")
    build("words, 300 dimensions", wikipedia(), "--recipe", "words")
    scores("300 dimensions", STORE)
    ours = build("words, 100 dimensions", wikipedia(), *WORDS)
    theirs = peer("skip_gram", made("all.txt", copies(1)), WORK / "skip-gram.bin")
    ratio("skip-gram's time / ours", theirs.seconds / ours.seconds, "15 or more")
    scores("100 dimensions", STORE, WORK / "skip-gram.bin")


if __name__ == "__main__":
    WORK.mkdir(parents=True, exist_ok=True)
    parts = {part.__name__: part for part in (paper, scale, growth, inputs, dense, words)}
    chosen = [parts[name] for name in sys.argv[1:] or parts]
    for flags in ((*WORDS, "--min-count", "2"), ("--inputs", "implicit"), (*TRIGRAMS, "1000000")):
        build("", [DATA / "polarity"], *flags)  # so that every kernel is compiled and cached
    for part in chosen:
        part()
