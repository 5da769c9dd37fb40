"""`refined` from a thousand sentences to 50M tokens, against gensim and an earlier release.

python benchmarks/sizes.py RELEASED_SRC [first] [small] [large] [update] [limits] [curve]

RELEASED_SRC is the src folder of that release. Run nothing else meanwhile. All parts take about
35 minutes on two cores, 20 of them for gensim in `curve`, which draws docs/sizes.png.
GRAMFOLD_TOKENS lowers the largest size, to try the script out.
"""

import functools
import itertools
import os
import shutil
import sys
import time
import timeit
from pathlib import Path
from unittest import mock

import numpy as np
from measure import Run, measure
from runs import made, ratio, wikipedia
from setting import DATA, ROOT, WORK

LARGEST = int(os.environ.get("GRAMFOLD_TOKENS", 50_000_000))
CURVE = [size for size in (100_000, 1_000_000, 5_000_000) if size < LARGEST] + [LARGEST]
STORE, CACHES = WORK / "sizes.zarr", WORK / "kernel-caches"
OURS = str(ROOT / "src")


def text(stop: int, start: int = 0) -> Path:
    """The lines of Wikipedia that begin between these two numbers of tokens."""

    def lines():
        tokens = 0
        for part in wikipedia():
            for line in part.read_bytes().splitlines(keepends=True):
                if tokens >= stop:
                    return
                if tokens >= start:
                    yield line
                tokens += line.count(b" ") + 1

    return made(f"tokens-{start}-{stop}.txt", lines())


def show(label: str, run: Run) -> Run:
    print(f"{label:<52}{run.seconds:7.1f} s {run.proportional_peak / 1e9:5.2f} GB", flush=True)
    return run


def median(runs) -> Run:
    return sorted(runs, key=lambda run: run.seconds)[len(runs) // 2]


def cache_of(source: str) -> Path:
    return CACHES / ("ours" if source == OURS else "released")


def command(source: str, *arguments: object) -> Run:
    settings = (f"PYTHONPATH={source}", f"NUMBA_CACHE_DIR={cache_of(source)}")
    program = ["env", *settings, sys.executable, "-m", "gramfold"]
    return measure([*program, *map(str, arguments)], proportional=True)


def build(source: str, corpus: Path, *flags: object) -> Run:
    shutil.rmtree(STORE, ignore_errors=True)
    return command(source, "build", corpus, "-o", STORE, "--recipe", "refined", *flags)


@functools.cache
def warm(source: str) -> str:
    """Fill the cache. More than 2¹⁶ words may need kernels of their own."""
    build(source, text(min(2_000_000, LARGEST)), "--dim", 2, "--min-count", 1)
    return source


def gensim(name: str, tokens: int, dim: int) -> Run:
    peers = Path(__file__).with_name("peers.py")
    arguments = (peers, name, text(tokens), WORK / "peer.bin", dim)
    return measure([sys.executable, *map(str, arguments)], proportional=True)


def build_tokens(source: str, tokens: int) -> Run:
    return build(warm(source), text(tokens), "--dim", 100)


def first(released: str) -> None:
    corpus, cold = text(250_000), {}
    for label, source in (("the release", released), ("now", OURS)):
        shutil.rmtree(cache_of(source), ignore_errors=True)
        measure(["env", f"PYTHONPATH={source}", sys.executable, "-m", "compileall", "-q", source])
        cold[source] = show(f"250,000 tokens, empty cache, {label}", build(source, corpus))
    warm.cache_clear()
    ratio("now / the release", cold[OURS].seconds / cold[released].seconds, "0.33 or less")
    ours = show("250,000 tokens, warm", median([build(OURS, corpus) for _ in range(3)]))
    theirs = show("  skip-gram", median([gensim("skip_gram", 250_000, 300) for _ in range(3)]))
    ratio("our time / skip-gram's", ours.seconds / theirs.seconds, "1 or less")


def small(_: str) -> None:
    ours = show("2M tokens", median([build(warm(OURS), text(2_000_000)) for _ in range(3)]))
    theirs = show("  skip-gram", gensim("skip_gram", 2_000_000, 300))
    ratio("skip-gram's time / ours", theirs.seconds / ours.seconds, "5 or more")
    ratio("our memory in GB", ours.proportional_peak / 1e9, "0.6 or less")
    lines = (DATA / "polarity" / "rt-polarity.pos").read_text("cp1252").split("\n")[:1000]
    sentences = made("sentences.txt", (f"{line}\n".encode() for line in lines))
    ours = show("1,000 sentences", median([build(OURS, sentences) for _ in range(3)]))
    python = median([measure([sys.executable, "-c", "import numpy"]) for _ in range(3)])
    ratio("seconds more than Python with NumPy", ours.seconds - python.seconds, "2 or less")


def in_turn(*jobs) -> list[Run]:
    """Each job's median of three rounds, so that a slow minute does not fall on one side alone."""
    rounds = [[job() for job in jobs] for _ in range(3)]
    return [median(runs) for runs in zip(*rounds, strict=True)]


def large(released: str) -> None:
    sources = (OURS, released)
    ours, theirs = in_turn(*(functools.partial(build_tokens, each, LARGEST) for each in sources))
    show(f"{LARGEST:,} tokens, 100 dimensions", ours)
    show("  the release", theirs)
    ratio("the release's time / ours", theirs.seconds / ours.seconds, "1.5 or more")
    ratio("our memory in GB", ours.proportional_peak / 1e9, "0.8 or less")


def update(_: str) -> None:
    def add_last_eleventh(tokens: int) -> Run:
        held = tokens * 10 // 11
        build_tokens(OURS, held)
        return command(OURS, "update", STORE, text(tokens, held), "--overwrite")

    add_last_eleventh(110_000)  # compiles its kernels
    rebuilt, updated = in_turn(
        lambda: build_tokens(OURS, LARGEST), lambda: add_last_eleventh(LARGEST)
    )
    show(f"{LARGEST:,} tokens, 100 dimensions", rebuilt)
    show("  adding its last eleventh to the rest", updated)
    ratio("the update's time / the rebuild's", updated.seconds / rebuilt.seconds, "0.4 or less")


def limits(_: str) -> None:
    """The solves of a real build, on one thread, against what one core can do at best."""
    import dask
    from threadpoolctl import threadpool_limits

    import gramfold
    from gramfold._fit.refine import kernels as solve

    kernel, seconds, values, sizes = solve._solve, [], [], []

    def timed(indptr, indices, cells, codes, spread, *rest):
        kernel(indptr[:1], indices, cells, codes, spread, *rest[:4], rest[4][:0], *rest[5:])
        started = time.perf_counter()  # after that call without rows, which may have compiled
        loss = kernel(indptr, indices, cells, codes, spread, *rest)
        seconds.append(time.perf_counter() - started)
        values.append(len(cells) * len(spread))
        sizes.append(codes.nbytes)
        return loss

    shutil.rmtree(STORE, ignore_errors=True)
    with dask.config.set(num_workers=1), mock.patch.object(solve, "_solve", timed):
        gramfold.build(text(min(2_000_000, LARGEST)), STORE, "refined")
    # Each value of a cell's vector is fetched three times, and multiplied and added five times.
    fetching, computing = (each * sum(values) / sum(seconds) / 1e9 for each in (3 * 2, 5 * 2))
    square, memory = np.ones((1500, 1500), np.float32), np.ones(max(sizes) // 4, np.int32)
    with threadpool_limits(1):
        product = min(timeit.repeat(lambda: square @ square, number=1))
    most_computing = 2 * len(square) ** 3 / product / 1e9
    most_fetching = memory.nbytes / min(timeit.repeat(memory.max, number=1, repeat=20)) / 1e9
    print(f"the solve computes {computing:.0f} GFLOP/s, and BLAS {most_computing:.0f}")
    print(f"it fetches {fetching:.1f} GB/s, and a scan of as large an array {most_fetching:.1f}")


def curve(_: str) -> None:
    import matplotlib.pyplot as plt

    seconds = {label: [] for label in ("gramfold", *PEERS)}
    for tokens, label in itertools.product(CURVE, seconds):
        run = gensim(PEERS[label], tokens, 100) if label in PEERS else build_tokens(OURS, tokens)
        show(f"{tokens:,} tokens, 100 dimensions, {label}", run)
        seconds[label].append(run.seconds)
    for label in PEERS:
        ratios = np.divide(seconds[label], seconds["gramfold"]).round(1).tolist()
        print(f"  => {label}'s time / ours: {ratios}")
    figure, axes = plt.subplots(figsize=(6, 3.6), layout="constrained")
    for label, times in seconds.items():
        axes.loglog(CURVE, times, "o-", label=label)
    axes.set_xticks(CURVE, [f"{tokens / 1e6:g}M" for tokens in CURVE])
    axes.yaxis.set_major_formatter("{x:g}")
    axes.set(xlabel="tokens", ylabel="seconds, as a whole process")
    axes.grid(alpha=0.3)
    axes.legend(frameon=False)
    figure.savefig(ROOT / "docs" / "sizes.png", dpi=130)


PEERS = {"skip-gram": "skip_gram", "CBOW": "cbow"}
PARTS = {part.__name__: part for part in (first, small, large, update, limits, curve)}

if __name__ == "__main__":
    if len(sys.argv) < 2 or not Path(sys.argv[1], "gramfold").is_dir():
        raise SystemExit(__doc__)
    WORK.mkdir(parents=True, exist_ok=True)
    for part in [PARTS[name] for name in sys.argv[2:] or PARTS]:
        part(os.path.abspath(sys.argv[1]))
