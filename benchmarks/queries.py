"""Queries against gensim's, the portable file's size, terms and `infer`: docs/usage.md's figures.

python benchmarks/queries.py [loops] [terms] [infer]

Run nothing else meanwhile. All parts take about five minutes on two cores.
"""

import statistics
import sys
import time

import numpy as np
from gensim.models import KeyedVectors
from runs import STORE, build, ratio, show, wikipedia
from runs import gramfold as command
from setting import WORK

import gramfold

REFINED = ("--recipe", "refined", "--dim", "100")
QUERIES = 1000


def seconds(function, queries) -> float:
    started = time.perf_counter()
    for query in queries:
        function(*query)
    return time.perf_counter() - started


def loops() -> None:
    build("", wikipedia(), "--recipe", "words", "--dim", "100")
    file, vectors = WORK / "words.gramfold", WORK / "words.bin"
    for path in (file, vectors):
        gramfold.export(gramfold.load(STORE), path)
    for place in (STORE, file):
        show(f"a first query of {place.name} (1.2 s or less)", command("neighbors", place, "paris"))
    ours, theirs = gramfold.load(file), KeyedVectors.load_word2vec_format(vectors, binary=True)
    ratio("the file / the vectors", file.stat().st_size / theirs.vectors.nbytes, "1.25 or less")
    pairs = np.random.default_rng(0).choice(ours.words[:30_000], (QUERIES, 2)).tolist()
    words = [pair[:1] for pair in pairs]
    for label, rivals, queries, target in (
        ("neighbors", (ours.neighbors, theirs.most_similar), words, "1 or less"),
        ("similarity", (ours.similarity, theirs.similarity), pairs, "2 or less"),
    ):
        rounds = [[seconds(function, queries) for function in rivals] for _ in range(3)]
        own, gensim = map(statistics.median, zip(*rounds, strict=True))
        print(f"{QUERIES:,} × {label}: {own:.3f} s, and gensim {gensim:.3f} s")
        ratio("our time / gensim's", own / gensim, target)


def terms() -> None:
    plain = build("refined", wikipedia(), *REFINED)
    with_terms = build("refined, with terms", wikipedia(), *REFINED, "--terms", "auto")
    print(f"     {gramfold.load(STORE).info()['terms']:,} terms")
    ratio("time with terms / without", with_terms.seconds / plain.seconds, "1.33 or less")
    ratio("memory with terms / without", with_terms.peak / plain.peak, "about 1")


def ranks_from_uses(model, lines: list[list[str]], words: int = 500, uses: int = 10) -> list[int]:
    """Where each word's own vector ranks among the neighbours of the one inferred for it."""
    random = np.random.default_rng(0)
    found = {word: [] for word in random.permutation(model.words[2000:10_000]).tolist()}
    for line in lines:
        for place, word in enumerate(line):
            if word in found:
                found[word].append((line, place))
    unit = model.vectors.compute()
    unit /= np.linalg.norm(unit, axis=1, keepdims=True)
    ranks = []
    for word in [word for word in found if len(found[word]) >= uses][:words]:
        chosen = [found[word][index] for index in random.choice(len(found[word]), uses, False)]
        # Each text is cut down to one use, and the word is given a name that the model never saw.
        texts = [
            [
                "¤" if at == place else "¤¤" if token == word else token
                for at, token in enumerate(line)
            ]
            for line, place in chosen
        ]
        inferred = model.infer("¤", texts)
        own = model[word] @ inferred / np.linalg.norm(model[word])
        ranks.append(1 + int((unit @ inferred > own + 1e-6).sum()))
    return ranks


def infer() -> None:
    first, second = wikipedia()[:2]
    build("", [first], *REFINED)
    lines = [line.split() for line in second.read_text("utf-8").splitlines()]
    rank = statistics.median(ranks_from_uses(gramfold.load(STORE), lines))
    ratio("median rank from ten uses", rank, "10 or less")


if __name__ == "__main__":
    WORK.mkdir(exist_ok=True)
    for part in sys.argv[1:] or ("loops", "terms", "infer"):
        {"loops": loops, "terms": terms, "infer": infer}[part]()
