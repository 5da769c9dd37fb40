"""Models that start from pretrained vectors: the figures of docs/guides/pretrained.md.

python benchmarks/pretrained.py [accuracy] [senses] [speed] [ROWS]

`accuracy` and `senses` take about ten minutes together. `speed` writes a start of ROWS rows
(default 2,000,000, which takes 4.5 GB), and must run alone.
"""

import functools
import shutil
import sys
import warnings
from typing import NamedTuple

import numpy as np
from documents import imdb_labelled, sst2_labelled
from gensim.models import KeyedVectors, Word2Vec
from measure import measure
from runs import STORE, made, ratio, show
from runs import gramfold as command
from setting import DATA, WORK
from sklearn.linear_model import LogisticRegression

import gramfold

START = DATA / "start" / "english-50k.npz"
LABELS, DRAWS, PLANTED = 200, 20, 60
SETTINGS = {"small": {"dim": 100, "min_count": 3}, "default": {}}
SETTINGS["not whitened"] = SETTINGS["small"] | {"whiten": False}


class Texts(NamedTuple):
    lines: list[str]
    labels: np.ndarray

    def take(self, rows) -> "Texts":
        return Texts([self.lines[row] for row in rows], self.labels[rows])

    def sample(self, count: int) -> "Texts":
        return self.take(np.random.default_rng(1).permutation(len(self.lines))[:count])


@functools.cache
def tasks() -> dict[str, tuple[Texts, Texts | None]]:
    """Each corpus, with test texts that no build sees."""
    rows = (DATA / "reviews" / "customer-reviews.tsv").read_text("utf-8").splitlines()
    labels, lines = zip(*(row.split("\t", 1) for row in rows), strict=True)
    products = Texts(lines, np.array(labels)).sample(len(lines))
    parts = ("train", "test")
    return {
        "imdb": tuple(Texts(*imdb_labelled(part)).sample(4000) for part in parts),
        "sst2": tuple(Texts(*sst2_labelled(part)) for part in parts),
        "products": (products, None),
        "products-split": (products.take(range(2800)), products.take(range(2800, len(lines)))),
    }


def built(task: str, setting: str, start=None):
    options = {"start": start, "name": "m", "overwrite": True, "progress": False}
    lines, store = tasks()[task][0].lines, WORK / f"start-{task}.zarr"
    return gramfold.build(lines, store, "refined", **options, **SETTINGS[setting])


def start_vectors() -> KeyedVectors:
    with np.load(START) as saved:
        vectors = KeyedVectors(saved["vectors"].shape[1])
        vectors.add_vectors(saved["keys"].tolist(), saved["vectors"])
    return vectors


def trained_on(lines: list[str], skip_gram: bool):
    """gensim's five epochs from the same start. Its unit vectors are then pooled like ours."""
    start, tokens = start_vectors(), list(map(gramfold.load(START).tokenize, lines))
    peer = Word2Vec(vector_size=start.vector_size, min_count=3, sg=skip_gram, workers=1)
    peer.build_vocab(tokens)
    shared = [word for word in peer.wv.index_to_key if word in start]
    peer.wv[shared] = start[shared]
    peer.train(tokens, total_examples=len(tokens), epochs=5)
    others = [word for word in start.index_to_key if word not in peer.wv]
    counts = peer.wv.expandos["count"]
    peer.wv.add_vectors(others, start[others])
    peer.wv.expandos["count"] = np.pad(counts, (0, len(others)))
    peer.wv.vectors = peer.wv.get_normed_vectors()
    return gramfold.load(peer.wv)


def scores(model, corpus: Texts, unseen: Texts | None) -> str:
    """Accuracy on the corpus's other texts and on the unseen ones, and then MEN."""
    rows = np.asarray(model.embed(corpus.lines, "weighted"))
    unseen_rows = unseen and np.asarray(model.embed(unseen.lines, "weighted"))
    random, found = np.random.default_rng(0), []
    for _ in range(DRAWS):
        train, test = np.split(random.permutation(len(rows)), [LABELS])
        fitted = LogisticRegression(C=10).fit(rows[train], corpus.labels[train])
        on_unseen = fitted.score(unseen_rows, unseen.labels) if unseen else np.nan
        found.append((fitted.score(rows[test], corpus.labels[test]), on_unseen))
    men = gramfold.evaluate(model, DATA / "similarity" / "men.txt").to_records()[0]["score"]
    return "seen {:.3f}  unseen {:.3f}  MEN {:.3f}".format(*np.mean(found, axis=0), men)


def accuracy() -> None:
    for task, (corpus, unseen) in tasks().items():
        methods = {
            "own vectors": functools.partial(built, task, "small"),
            "start alone": functools.partial(gramfold.load, START),
            "both": functools.partial(built, task, "small", START),
            "both, not whitened": functools.partial(built, task, "not whitened", START),
            "both, refined's defaults": functools.partial(built, task, "default", START),
            "gensim, CBOW": functools.partial(trained_on, corpus.lines, False),
            "gensim, skip-gram": functools.partial(trained_on, corpus.lines, True),
        }
        for name, make in methods.items():
            print(f"{task:<16}{name:<26}{scores(make(), corpus, unseen)}", flush=True)


def senses() -> None:
    """Give some words each other's start vectors, and take as many out of the start."""
    true = start_vectors()
    for setting in ("small", "default"):
        model = built("imdb", setting, START)
        uses = zip(model.words, model.word_counts, strict=True)
        candidates = [word for word, count in uses if 100 <= count <= 1000 and word in true]
        righted, ranks = [], []
        for seed in range(5):
            chosen = np.random.default_rng(seed).choice(candidates, 2 * PLANTED, replace=False)
            swapped, withheld = chosen[:PLANTED].tolist(), chosen[PLANTED:].tolist()
            wrong = dict(zip(swapped, np.roll(swapped, 1), strict=True))
            keys = [word for word in true.index_to_key if word not in withheld]
            start = KeyedVectors(true.vector_size)
            start.add_vectors(keys, true[[wrong.get(word, word) for word in keys]])
            model = built("imdb", setting, start)
            for word in swapped:
                to_true, to_wrong = true.distances(model[word], [word, wrong[word]])
                righted.append(to_true < to_wrong)
            for word in withheld:
                distances = true.distances(model[word])
                ranks.append((distances <= distances[true.get_index(word)]).sum())
        print(f"{setting}: {np.mean(righted):.0%} righted, median rank {np.median(ranks):g}")
        print(
            f"  and these moved most: {built('imdb', setting, START).info()['start']['most_moved']}"
        )


def speed(rows: int) -> None:
    """The start has the real one's rows, and then the same again under made-up words."""
    true = start_vectors()
    values = [b" %.4f" * true.vector_size % tuple(row) + b"\n" for row in true.vectors.tolist()]

    def lines():
        yield b"%d %d\n" % (rows, true.vector_size)
        for row in range(rows):
            copy, place = divmod(row, len(values))
            yield (
                f"{true.index_to_key[place]}{f'-{copy}x' if copy else ''}".encode() + values[place]
            )

    start = made(f"start-{rows}.vec", lines())
    reviews = Texts(*imdb_labelled("train")).sample(4000).lines
    corpus = made("reviews.txt", (f"{line}\n".encode() for line in reviews))
    shutil.rmtree(STORE, ignore_errors=True)
    flags = ("-o", STORE, "--recipe", "refined", "--start", start)
    ours = show(f"build, from a start of {rows:,} rows", command("build", corpus, *flags))
    load = f"import gensim; gensim.models.KeyedVectors.load_word2vec_format({str(start)!r})"
    theirs = show("peer: gensim loads the start", measure([sys.executable, "-c", load]))
    ratio("our time / gensim's", ours.seconds / theirs.seconds, "below 1")
    ratio("our memory in GB", ours.peak / 1e9, "1.5 or less")


if __name__ == "__main__":
    WORK.mkdir(exist_ok=True)
    warnings.filterwarnings("ignore", "the vectors come without counts")
    size = next((int(each) for each in sys.argv[1:] if each.isdigit()), 2_000_000)
    parts = {"accuracy": accuracy, "senses": senses, "speed": functools.partial(speed, size)}
    for part in [each for each in sys.argv[1:] if not each.isdigit()] or parts:
        parts[part]()
