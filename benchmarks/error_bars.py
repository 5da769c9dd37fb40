"""How often the 95% intervals cover the truth, and what the resamples cost.

python benchmarks/error_bars.py [files] [one_file] [start] [cost] [small_cost]

The corpora are disjoint draws of 1M tokens, by article, from Wikipedia. The truth of a figure is
its mean over the other corpora that have its words. Nothing is tuned on these draws.
"""

import csv
import functools
import itertools
import lzma
import os
import shutil
import sys
import warnings

import numpy as np
from measure import measure
from runs import ratio, wikipedia
from setting import DATA, WORK

import gramfold

TOKENS, DIM = 1_000_000, 50
CORPORA = int(os.environ.get("GRAMFOLD_CORPORA", 24))
RESAMPLED = int(os.environ.get("GRAMFOLD_RESAMPLED", 3))
LEAST_OTHERS = CORPORA // 2  # that must have a figure's words, for its truth to be known
BANDS = {"5 to 19": (5, 20), "20 to 99": (20, 100), "100 or more": (100, np.inf)}
POLES = [
    (["he", "his", "man", "father"], ["she", "her", "woman", "mother"]),
    (["war", "battle", "army"], ["music", "art", "film"]),
    (["good", "best", "success"], ["bad", "poor", "failure"]),
]
FOLDER, START = WORK / "error-bars", DATA / "start" / "english-50k.npz"


def articles():
    lines = itertools.chain.from_iterable(part.open("rb") for part in wikipedia())
    with lzma.open(DATA / "wiki" / "articles.tsv.xz", "rt", encoding="utf-8") as listing:
        for row in csv.DictReader(listing, delimiter="\t", quoting=csv.QUOTE_NONE):
            text, tokens = [], 0
            while tokens < int(row["tokens"]) and (line := next(lines, None)):
                text.append(line)
                tokens += len(line.split())
            if text:
                yield b"".join(text), tokens


def draw_corpora() -> None:
    """Each as a folder with a file for each article, and as one file."""
    if (FOLDER / f"{CORPORA - 1}.txt").exists():
        return
    found = list(articles())
    shuffled = (found[at] for at in np.random.default_rng(0).permutation(len(found)))
    for corpus in range(CORPORA):
        (FOLDER / str(corpus)).mkdir(parents=True, exist_ok=True)
        texts, size = [], 0
        while size < TOKENS:
            text, tokens = next(shuffled)
            (FOLDER / str(corpus) / f"{len(texts):04}.txt").write_bytes(text)
            texts.append(text)
            size += tokens
        (FOLDER / f"{corpus}.txt").write_bytes(b"".join(texts))


@functools.cache
def model(corpus: str, start: bool, resamples: int) -> gramfold.Model:
    settings = {"dim": DIM, "tokenizer": "whitespace", "start": START if start else None}
    store, name = FOLDER / f"{corpus}.zarr", f"start-{start}-{resamples}"
    return gramfold.build(
        FOLDER / corpus, store, "refined", name=name, resamples=resamples, **settings
    )


def coverage(label: str, suffix: str, start: bool) -> None:
    plain = [model(f"{at}.txt", start, 0) for at in range(CORPORA)]
    counts = [dict(zip(each.words, each.word_counts, strict=True)) for each in plain]
    covered = {}
    for at in range(RESAMPLED):
        own, random = model(f"{at}{suffix}", start, 16), np.random.default_rng(at)
        others = [(plain[other], counts[other]) for other in range(CORPORA) if other != at]

        def check(kind, band, words, figure, low, high, others=others):
            values = [figure(each) for each, uses in others if all(map(uses.get, words))]
            if len(values) >= LEAST_OTHERS:
                covered.setdefault((kind, band), []).append(low <= np.mean(values) <= high)

        frequent = [word for word, uses in counts[at].items() if uses >= 20]
        for band, (least, most) in BANDS.items():
            words = [word for word, uses in counts[at].items() if least <= uses < most]
            words = random.choice(words, 400, replace=False).tolist()
            # Neighbours come from another corpus: a corpus's own are those that chance favoured.
            judge = others[0][0]
            near = [(w, judge.neighbors(w, min_count=20)[2][0]) for w in words if w in judge]
            pairs = {
                "random pairs": zip(words, random.choice(frequent, 400).tolist(), strict=True),
                "near pairs": [pair for pair in near if counts[at].get(pair[1])],
            }
            for kind, each in pairs.items():
                for a, b, _, *interval in own.similarities(each):
                    check(kind, band, (a, b), lambda m, a=a, b=b: m.similarity(a, b), *interval)
            for poles in POLES:
                for word, _, *interval in own.associate(words[:150], poles):
                    score = functools.partial(plain_score, word, poles)
                    check("associate", band, [word], score, *interval)
    print(label)
    for (kind, band), hits in sorted(covered.items(), key=lambda item: item[0][0]):
        print(f"  {kind:<14}{band + ' uses':<18}{np.mean(hits):.1%} of {len(hits):,} (90 to 98%)")


def plain_score(word, poles, model) -> float:
    first, second = (mean_direction(model, *pole) for pole in poles)
    return mean_direction(model, word) @ (first - second)


@functools.cache
def mean_direction(model, *words):
    return np.mean([model[word] / np.linalg.norm(model[word]) for word in words], axis=0)


def cost(dim: int) -> None:
    print(f"{dim} dimensions")
    runs = []
    for resamples in (0, 0, 16):  # the first compiles
        shutil.rmtree(store := FOLDER / "cost.zarr", ignore_errors=True)
        flags = [FOLDER / "0", "-o", store, "--dim", dim, "--resamples", resamples]
        runs.append(measure([sys.executable, "-m", "gramfold", "build", *map(str, flags)]))
    ratio("time with 16 resamples / without", runs[2].seconds / runs[1].seconds, "7 or less")
    ratio("memory with 16 resamples / without", runs[2].peak / runs[1].peak, "1 or less")


PARTS = {
    "files": lambda: coverage("A file for each article", "", False),
    "one_file": lambda: coverage("One file", ".txt", False),
    "start": lambda: coverage("A file for each article, with a start", "", True),
    "cost": lambda: cost(300),
    "small_cost": lambda: cost(DIM),
}

if __name__ == "__main__":
    WORK.mkdir(parents=True, exist_ok=True)
    warnings.simplefilter("ignore")
    draw_corpora()
    for part in sys.argv[1:] or PARTS:
        PARTS[part]()
