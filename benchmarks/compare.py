"""How right and how fast `compare` is: the figures in docs/comparing.md.

python benchmarks/compare.py [planted] [splits] [semeval] [speed]

Run nothing else during `speed`.
"""

import lzma
import shutil
import sys
import tarfile
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from measure import measure
from scipy.linalg import orthogonal_procrustes
from scipy.stats import spearmanr
from setting import DATA, WORK
from sklearn.metrics import roc_auc_score

import gramfold

RECIPE = "refined"
FOLDER = WORK / "compare"
STORE = FOLDER / "models.zarr"
SHARES = {"a tenth": 0.1, "a quarter": 0.25, "half": 0.5}
PLANTED = 300  # words of each kind
SPLITS = 6


def build(name, corpus, **overrides):
    settings = {"dim": 100, "tokenizer": "whitespace"} | overrides
    return gramfold.build(corpus, STORE, RECIPE, name=name, overwrite=True, **settings)


def wiki_lines(part):
    with lzma.open(DATA / "wiki" / f"part-{part}.txt.xz", "rt", encoding="utf-8") as text:
        return text.read().split("\n")[:-1]


def written(name, lines):
    path = FOLDER / f"{name}.txt"
    content = "".join(f"{line}\n" for line in lines).encode()
    if not path.exists() or path.read_bytes() != content:
        path.write_bytes(content)
    return path


def procrustes(first, second):
    """The usual method: the cosine distance of each word in two models, one turned to the other."""
    vectors = [model.to_pandas() for model in (first, second)]
    words = vectors[0].index.intersection(vectors[1].index)
    left, right = (each.loc[words].to_numpy() for each in vectors)
    left, right = (each - each.mean(axis=0) for each in (left, right))
    left, right = (each / np.linalg.norm(each, axis=1, keepdims=True) for each in (left, right))
    turned = left @ orthogonal_procrustes(left, right)[0]
    return pd.Series(1 - (turned * right).sum(axis=1), words)


class Planting:
    """The lines of Wikipedia's first part in two random groups, whose second can be altered."""

    def __init__(self, seed):
        self.random = np.random.default_rng(seed)
        lines = wiki_lines(1)
        self.ids, self.words = pd.factorize(np.array(" \n ".join(lines).split(" "), object))
        line_end = list(self.words).index("\n")
        self.is_second = self.random.random(len(lines)) < 0.5
        places = np.flatnonzero(self.is_second[np.cumsum(self.ids == line_end)])
        self.places = pd.Series(places).groupby(self.ids[places]).indices
        self.second = places
        self.counts = np.bincount(self.ids)
        middling = np.flatnonzero((self.counts >= 100) & (self.counts <= 1000))
        self.untouched = self.random.permutation(middling).tolist()
        self.words = np.append(self.words, "<removed>")

    def uses(self, word):
        return self.random.permutation(self.second[self.places[word]])

    def remove(self, share):
        """An untouched word loses a share of its uses in the second group."""
        word = self.untouched.pop()
        uses = self.uses(word)
        self.ids[uses[: (lost := round(share * len(uses)))]] = len(self.words) - 1
        return word, lost

    def replace(self, share):
        """And it gets as many uses of another word."""
        word, lost = self.remove(share)
        donor = next(each for each in self.untouched if len(self.places[each]) >= lost)
        self.untouched.remove(donor)
        self.ids[self.uses(donor)[:lost]] = word
        return word

    def groups(self, name):
        lines = np.array(" ".join(self.words[self.ids]).split(" \n "), object)
        halves = {"first": lines[~self.is_second], "second": lines[self.is_second]}
        return {group: written(f"{name}-{group}", half) for group, half in halves.items()}


def planted():
    text = Planting(seed=2)  # the weight of the contexts was chosen with seed 0
    kinds = {kind: [text.replace(s) for _ in range(PLANTED)] for kind, s in SHARES.items()}
    kinds["only rarer"] = [text.remove(0.75)[0] for _ in range(PLANTED)]
    groups, unchanged = text.groups("planted"), text.words[text.untouched]
    model = build("planted", list(groups.values()))
    found = gramfold.compare(model, groups).to_pandas().set_index("word")
    halves = [build(f"planted-{name}", path) for name, path in groups.items()]
    for method, scores in {"compare": found["change"], "Procrustes": procrustes(*halves)}.items():
        normal = scores.reindex(unchanged).dropna()
        for kind, words in kinds.items():
            altered = scores.reindex(text.words[words]).dropna()
            area = roc_auc_score([0] * len(normal) + [1] * len(altered), [*normal, *altered])
            print(f"{method}, {kind}: area under the curve {area:.3f} ({len(altered)} words)")
        bias = spearmanr(normal, found["uses"].reindex(normal.index), nan_policy="omit").statistic
        print(f"{method}, unchanged words: Spearman's correlation with frequency {bias:.3f}")
    named = {kind: text.words[words] for kind, words in kinds.items()} | {"unchanged": unchanged}
    for kind, words in named.items():
        rows = found.reindex(words).dropna(subset="p")
        alarms = f"p ≤ .05 for {(rows.p <= 0.05).mean():.1%}, q for {(rows.q <= 0.05).mean():.1%}"
        print(f"{kind}: {alarms} of {len(rows):,} words")

    text = Planting(seed=1)
    word = text.words[text.replace(0.75)]
    others = text.words[text.untouched[:4999]]
    found = gramfold.compare(model, text.groups("lone"), [word, *others]).to_pandas()
    print(f"one changed word, {word}, among {len(found):,}:\n{found.head(3).iloc[:, :6]}")


def splits():
    """Whatever is found between random halves of the messages is a false alarm."""
    with tarfile.open(DATA / "sotu" / "speeches.tar.xz") as archive:
        archive.extractall(FOLDER, filter="data")
    files = sorted((FOLDER / "speeches").iterdir())
    model = build("speeches", DATA / "sotu" / "speeches.tar.xz", tokenizer="prose")
    for unit, count in (("file", SPLITS), ("line", 1)):
        rows = []
        for seed in range(count):
            order = np.random.default_rng(seed).permutation(len(files))
            groups = {half: [files[at] for at in order[half::2]] for half in (0, 1)}
            result = gramfold.compare(model, groups, unit=unit, seed=seed)
            words = result.to_pandas().dropna(subset="p")
            leans = result.to_pandas("neighbors").groupby("word")["low"].max() > 0
            rows.append([(words.p <= 0.05).mean(), (words.q <= 0.05).any(), leans.mean()])
        alarms, any_found, leaning = np.array(rows, float).T
        print(
            f"--unit {unit}, {count} splits: p ≤ .05 for {alarms.mean():.1%} of the words "
            f"({alarms.min():.1%} to {alarms.max():.1%}); some q ≤ .05 in {any_found.sum():.0f} "
            f"splits; a leaning above 0 for {leaning.mean():.1%} of the described words"
        )


def semeval():
    groups = {name: DATA / "semeval" / f"{name}.txt" for name in ("ccoha1", "ccoha2")}
    graded = pd.read_csv(DATA / "semeval" / "graded.txt", sep="\t", names=["word", "graded"])
    graded = graded.set_index("word")["graded"]
    rows = []
    for seed in range(5):
        model = build("semeval", list(groups.values()), seed=seed)
        found = gramfold.compare(model, groups, graded.index).to_pandas().set_index("word")
        halves = [build(name, path, seed=seed) for name, path in groups.items()]
        scores = pd.DataFrame({"compare": found["change"], "Procrustes": procrustes(*halves)})
        scores = scores.reindex(graded.index)
        rows.append(scores.corrwith(graded, method="spearman"))
    print(f"words with a score, of {len(graded)}: {scores.count().to_dict()}")
    print(f"Spearman's correlation over five seeds:\n{pd.DataFrame(rows).agg(['mean', 'std'])}")


def speed():
    def run(label, *arguments):
        flags = ("--workers", "2", "--memory-limit", "1GB")
        done = measure([sys.executable, "-m", "gramfold", *map(str, arguments), *flags])
        sizes = f"{done.peak / 1e9:.2f} GB, largest worker {done.worker_peak / 1e9:.2f} GB"
        print(f"{label:<40}{done.seconds:7.1f} s  {sizes}", flush=True)
        return done

    def halves(parts) -> list[Path]:
        lines = [line for part in parts for line in wiki_lines(part)]
        return [written(f"wiki-{len(parts)}-{half}", lines[half::2]) for half in (0, 1)]

    small, large, store = halves([1]), halves([1, 2, 3, 4, 5]), FOLDER / "speed.zarr"
    for dim in (300, 100):
        shutil.rmtree(store, ignore_errors=True)
        flags = ("--recipe", RECIPE, "--dim", dim, "--tokenizer", "whitespace")
        built = run(f"build, 10M tokens, {dim} dimensions", "build", *small, "-o", store, *flags)
        compared = run("compare", "compare", store, *small, "-o", FOLDER / "report")
        print(f"  => time over the build's: {compared.seconds / built.seconds:.2f} (target: 2)")
    larger = run("compare, 50M tokens", "compare", store, *large, "-o", FOLDER / "report")
    print(f"  => memory over that for 10M: {larger.peak / compared.peak:.2f} (target: flat)")


if __name__ == "__main__":
    FOLDER.mkdir(parents=True, exist_ok=True)
    warnings.filterwarnings("ignore", "too few units for a single word")
    parts = {part.__name__: part for part in (planted, splits, semeval, speed)}
    for chosen in sys.argv[1:] or parts:
        print(f"== {chosen}", flush=True)
        parts[chosen]()
