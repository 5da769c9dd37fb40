"""Text vectors against tf-idf, in accuracy and in time: docs/guides/documents.md's figures.

python benchmarks/documents.py [accuracy] [labels] [meaning] [speed]

Run nothing else meanwhile. All parts take about fifteen minutes on two cores.
"""

import functools
import lzma
import sys
import tempfile
import time

import numpy as np
from runs import STORE, build, made, ratio, show
from runs import gramfold as command
from scipy.stats import spearmanr
from setting import DATA, WORK
from sklearn.cluster import KMeans
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import normalized_mutual_info_score
from sklearn.svm import LinearSVC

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


def columns(text: str) -> list[list[str]]:
    rows = [line.split("\t") for line in text.split("\n")[:-1]]
    return [list(column) for column in zip(*rows, strict=True)]


def reviews_labelled(part: str) -> tuple[list[str], np.ndarray]:
    """The customer reviews have no parts, so a random thousand of them are the test."""
    labels, texts = columns((DATA / "reviews" / "customer-reviews.tsv").read_text("utf-8"))
    order = np.random.default_rng(0).permutation(len(texts))
    rows = order[:1000] if part == "test" else order[1000:]
    return [texts[row] for row in rows], np.array(labels)[rows]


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
    corpus = sorted((DATA / "imdb").glob("train-*.txt.xz"))
    plain = gramfold.build(corpus, STORE, "refined", name="plain", tokenizer="prose", whiten=False)
    methods = {
        "weighted": gramfold.DocumentVectorizer(model),
        "weighted, not whitened": gramfold.DocumentVectorizer(plain),
        "tf-idf": TfidfVectorizer(),
        "tf-idf with word pairs": TfidfVectorizer(ngram_range=(1, 2), min_df=2, sublinear_tf=True),
    }
    for name, method in methods.items():
        for task, read in (("SST-2", sst2_labelled), ("IMDB", imdb_labelled)):
            (train, labels), (test, test_labels) = read("train"), read("test")
            rows = method.fit_transform(train)
            few, every = scores(rows, labels, method.transform(test), test_labels)
            print(f"{name:<24}{task:<7}{FEW_LABELS} labels {few:.3f}, all {every:.3f}", flush=True)


def labels() -> None:
    """`DocumentVectorizer()` beside tf-idf of words, both fitted on the labelled texts alone."""
    tasks = {"reviews": reviews_labelled, "SST-2": sst2_labelled, "IMDB": imdb_labelled}
    for task, read in tasks.items():
        (train, known), (test, test_labels) = read("train"), read("test")
        for count, draws in ((FEW_LABELS, 5), (2000, 1), (len(train), 1)):
            random, found = np.random.default_rng(0), []
            for _ in range(draws):
                chosen = random.permutation(len(train))[:count]
                for method in (gramfold.DocumentVectorizer(), TfidfVectorizer(sublinear_tf=True)):
                    rows = method.fit_transform([train[row] for row in chosen])
                    test_rows = method.transform(test)
                    for classifier in (LinearSVC(), LogisticRegression()):
                        classifier.fit(rows, known[chosen])
                        found.append(classifier.score(test_rows, test_labels))
            ours, theirs = np.reshape(found, (draws, 2, 2)).mean(axis=0)
            print(
                f"{task:<8}{count:>6} labels: LinearSVC {ours[0]:.3f} against {theirs[0]:.3f}, "
                f"LogisticRegression {ours[1]:.3f} against {theirs[1]:.3f} "
                "(target: at most .02 below)",
                flush=True,
            )


def with_and_without_whitening(corpus):
    """`refined` at 100 dimensions. The second build finds every stage in the store."""
    with tempfile.TemporaryDirectory(dir=WORK) as store:
        for whiten in (True, False):
            name = f"whiten-{whiten}"
            yield name, gramfold.build(corpus, store, "refined", name=name, dim=100, whiten=whiten)


def cluster_score(rows, groups: list[str]) -> float:
    found = (KMeans(20, random_state=seed).fit_predict(rows) for seed in range(3))
    return np.mean([normalized_mutual_info_score(groups, each) for each in found])


def meaning() -> None:
    """Clustering the 20 Newsgroups, and the STS Benchmark's development part."""
    groups, posts = columns(
        lzma.decompress((DATA / "newsgroups/posts.tsv.xz").read_bytes()).decode()
    )
    for name, model in with_and_without_whitening(posts):
        score = cluster_score(np.asarray(model.embed(posts, "weighted")), groups)
        print(f"{name}: NMI {score:.3f} (target with whitening: .65)", flush=True)
    score = cluster_score(gramfold.DocumentVectorizer().fit_transform(posts), groups)
    print(f"DocumentVectorizer(): NMI {score:.3f}", flush=True)
    grades, *sides = columns((DATA / "sts" / "stsb-dev.tsv").read_text("utf-8"))
    for name, model in with_and_without_whitening(sorted((DATA / "wiki").glob("part-*.txt.xz"))):
        first, second = (model.embed(side, "weighted") for side in sides)
        score = spearmanr((first * second).sum(axis=1), np.array(grades, float)).statistic
        print(f"{name}: STS-B {score:.3f} (target with whitening: .725)", flush=True)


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
    parts = {each.__name__: each for each in (accuracy, labels, meaning, speed)}
    for part in sys.argv[1:] or parts:
        parts[part]()
