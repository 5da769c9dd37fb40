"""Weighted text vectors against tf-idf, in accuracy and in time: docs/documents.md's figures.

python benchmarks/documents.py [accuracy] [speed]

Run nothing else meanwhile. Both parts take about ten minutes on two cores.
"""

import functools
import lzma
import sys
import time

import numpy as np
from runs import STORE, build, made, ratio, show
from runs import gramfold as command
from setting import DATA, WORK
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression

import gramfold

FEW_LABELS, DRAWS = 200, 10
PENALTIES = (1, 10, 100)  # the inverse strength C; each method is shown at its best


def imdb(*parts: str) -> list[str]:
    packed = ((DATA / "imdb" / f"{part}.txt.xz").read_bytes() for part in parts)
    return [line for each in packed for line in lzma.decompress(each).decode().split("\n")[:-1]]


def imdb_labelled(part: str) -> tuple[list[str], np.ndarray]:
    negative, positive = imdb(f"{part}-neg"), imdb(f"{part}-pos")
    return negative + positive, np.repeat([0, 1], [len(negative), len(positive)])


def sst2_labelled(part: str) -> tuple[list[str], np.ndarray]:
    lines = (DATA / "sst2" / f"{part}.txt").read_text("utf-8").splitlines()
    return [line[2:] for line in lines], np.array([int(line[0]) for line in lines])


@functools.cache
def model_file():
    """`refined`, from the text of IMDB's training part and none of its labels."""
    corpus = sorted((DATA / "imdb").glob("train-*.txt.xz"))
    build("refined, IMDB's training text", corpus, "--recipe", "refined", tokenizer="prose")
    gramfold.export(gramfold.load(STORE), WORK / "imdb.gramfold")
    return WORK / "imdb.gramfold"


def scores(train, labels, test, test_labels) -> tuple[float, float]:
    """The accuracy with few labels, as a mean over draws, and with all of them."""
    random = np.random.default_rng(0)
    draws = [random.choice(len(labels), FEW_LABELS, replace=False) for _ in range(DRAWS)]
    solver = "lbfgs" if isinstance(train, np.ndarray) else "liblinear"  # the quicker for each

    def score(rows, c: float) -> float:
        classifier = LogisticRegression(C=c, solver=solver, max_iter=1000)
        return classifier.fit(train[rows], labels[rows]).score(test, test_labels)

    few = max(np.mean([score(rows, c) for rows in draws]) for c in PENALTIES)
    return few, max(score(slice(None), c) for c in PENALTIES)


def accuracy() -> None:
    model = gramfold.load(model_file())
    methods = {
        "weighted": gramfold.TextVectorizer(model, pool="weighted"),
        "tf-idf": TfidfVectorizer(),
        "tf-idf with word pairs": TfidfVectorizer(ngram_range=(1, 2), min_df=2, sublinear_tf=True),
    }
    for name, method in methods.items():
        for task, read in (("SST-2", sst2_labelled), ("IMDB", imdb_labelled)):
            (train, labels), (test, test_labels) = read("train"), read("test")
            rows = method.fit_transform(train)
            few, every = scores(rows, labels, method.transform(test), test_labels)
            print(f"{name:<24}{task:<7}{FEW_LABELS} labels {few:.3f}, all {every:.3f}", flush=True)


def speed() -> None:
    texts = imdb("train-neg", "train-pos", "train-unsup", "test-neg", "test-pos")
    content = "".join(f"{text}\n" for text in texts).encode()
    once, tenfold = made("imdb.txt", [content]), made("imdb-10.txt", [content] * 10)
    peer = TfidfVectorizer().fit(texts)
    started = time.perf_counter()
    peer.transform(texts)
    theirs = time.perf_counter() - started
    print(f"{'peer: TfidfVectorizer.transform alone':<44}{theirs:7.1f} s")
    flags = ("--pool", "weighted", "-o", WORK / "embedded.npz")
    small = show("embed, as a whole process", command("embed", model_file(), once, *flags))
    large = show("embed, ten times the text", command("embed", model_file(), tenfold, *flags))
    ratio("our time / scikit-learn's", small.seconds / theirs, "1 or less")
    ratio("memory, ten times the text / once", large.peak / small.peak, "about 1")


if __name__ == "__main__":
    WORK.mkdir(exist_ok=True)
    for part in sys.argv[1:] or ("accuracy", "speed"):
        {"accuracy": accuracy, "speed": speed}[part]()
