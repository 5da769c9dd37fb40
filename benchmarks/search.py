"""An index beside bm25s and all-MiniLM-L6-v2. It needs the benchmark extra.

    python benchmarks/search.py quality [COLLECTION...]
    python benchmarks/search.py speed [REVIEWS]
    python benchmarks/search.py memory [REVIEWS]

all-MiniLM-L6-v2 is left out unless sentence-transformers is installed. Models, and that one's
vectors, are kept in the work folder.
"""

import importlib.util
import itertools
import json
import lzma
import shutil
import statistics
import sys
import time
import warnings

import numpy as np
from measure import measure
from setting import DATA, WORK

import gramfold

LANGUAGES = {
    **dict.fromkeys(["scifact", "cranfield", "cisi"], "english"),
    "xquad-de": "german",
    "xquad-zh": "none",
}
HOME = WORK / "search"
COMMAND = [sys.executable, "-m", "gramfold"]
BM25S = """
import sys, bm25s, Stemmer
texts = open(sys.argv[1], encoding="utf-8").read().splitlines()
tokens = bm25s.tokenize(texts, stopwords="en", stemmer=Stemmer.Stemmer("english"))
index = bm25s.BM25()
index.index(tokens)
index.save(sys.argv[2], corpus=texts)
"""


def collection(name):
    """Its records, its queries, and each query's grades by id."""
    folder = DATA / "retrieval" / name
    with lzma.open(folder / "corpus.jsonl.xz", "rt", encoding="utf-8") as lines:
        records = [
            {"id": each["_id"], "text": f"{each['title']} {each['text']}".strip()}
            for each in map(json.loads, lines)
        ]
    queries = list(map(json.loads, (folder / "queries.jsonl").read_text("utf-8").splitlines()))
    grades = {query["_id"]: {} for query in queries}
    for line in (folder / "qrels.tsv").read_text("utf-8").splitlines()[1:]:
        query, text, grade = line.split("\t")
        grades[query][text] = max(int(grade), 0)
    return records, [query["text"] for query in queries], list(grades.values())


def ndcg_of_each(rankings, grades):
    def gain(found):
        return sum(grade / np.log2(rank + 2) for rank, grade in enumerate(found[:10]))

    return [
        gain([known.get(each, 0) for each in ranking]) / gain(sorted(known.values())[::-1])
        for ranking, known in zip(rankings, grades, strict=True)
    ]


def timed(function, *arguments, **options):
    started = time.process_time()
    return function(*arguments, **options), time.process_time() - started


def bm25s_rows(texts, queries, language, model):
    import bm25s
    import Stemmer

    def tokens(lines):
        if language == "none":  # the model's words, without punctuation
            return [[word for word in model.tokenize(line) if word.isalnum()] for line in lines]
        stemmer = Stemmer.Stemmer(language)
        return bm25s.tokenize(lines, stopwords=language, stemmer=stemmer, show_progress=False)

    index = bm25s.BM25()
    _, seconds = timed(lambda: index.index(tokens(texts), show_progress=False))
    return index.retrieve(tokens(queries), k=10, show_progress=False)[0], seconds


def minilm_rows(name, texts, queries):
    if not (kept := HOME / f"minilm-{name}.npz").exists():
        import sentence_transformers
        import torch

        torch.set_num_threads(1)
        peer = sentence_transformers.SentenceTransformer("all-MiniLM-L6-v2", device="cpu")
        vectors, seconds = timed(peer.encode, texts, normalize_embeddings=True)
        np.savez(kept, texts=vectors, queries=peer.encode(queries), seconds=seconds)
    with np.load(kept) as saved:
        return nearest(saved["queries"], saved["texts"]), float(saved["seconds"])


def nearest(queries, texts):
    return np.argsort(-np.asarray(queries) @ np.asarray(texts).T, axis=1)[:, :10]


def quality(*names):
    """nDCG@10, and in brackets the CPU seconds to index."""
    gains = []
    for name in names or LANGUAGES:
        (records, queries, grades), language = collection(name), LANGUAGES[name]
        texts, ids = [each["text"] for each in records], np.array([each["id"] for each in records])
        (corpus := HOME / f"{name}.jsonl").write_text("\n".join(map(json.dumps, records)), "utf-8")
        model, building = timed(gramfold.build, corpus, HOME / f"{name}.zarr", "refined", dim=100)
        shutil.rmtree(place := HOME / f"{name}.index", ignore_errors=True)
        index, indexing = timed(gramfold.index, model, corpus, place, id_field="id")
        found = {"index": ([[hit[0] for hit in hits] for hits in index.search(queries)], indexing)}
        rows = {"bm25s": bm25s_rows(texts, queries, language, model)}
        vectors, seconds = timed(model.embed, texts, "weighted")
        rows["vectors alone"] = nearest(model.embed(queries, "weighted"), vectors), seconds
        is_kept = (HOME / f"minilm-{name}.npz").exists()
        if language == "english" and (is_kept or importlib.util.find_spec("sentence_transformers")):
            rows["all-MiniLM-L6-v2"] = minilm_rows(name, texts, queries)
        found |= {way: (ids[best], seconds) for way, (best, seconds) in rows.items()}
        scores = {way: ndcg_of_each(rankings, grades) for way, (rankings, _) in found.items()}
        cells = [f"{way} {np.mean(scores[way]):.4f} ({found[way][1]:.1f} s)" for way in found]
        print(f"{name}, model {building:.1f} s: {', '.join(cells)}", flush=True)
        if language == "english":
            gains.append(np.subtract(scores["index"], scores["bm25s"]))
    if gains:
        error = sum(each.var(ddof=1) / len(each) for each in gains) ** 0.5 / len(gains)
        mean = np.mean([each.mean() for each in gains])
        print(f"mean gain over bm25s in English: {mean:.4f}, standard error {error:.4f}")


def reviews_and_model(count):
    files = (lzma.decompress(path.read_bytes()) for path in sorted((DATA / "imdb").glob("*.xz")))
    reviews = itertools.chain.from_iterable(file.splitlines(keepends=True) for file in files)
    corpus = HOME / f"imdb-{count}.txt"
    corpus.write_bytes(b"".join(itertools.islice(reviews, count)))
    gramfold.build(corpus, store := corpus.with_suffix(".zarr"), "refined", dim=100)
    return corpus, store


def indexing(store, *corpus):
    shutil.rmtree(HOME / "imdb.index", ignore_errors=True)
    return measure([*COMMAND, "index", *map(str, [store, *corpus, "-o", HOME / "imdb.index"])])


def speed(count=100_000):
    import bm25s
    import Stemmer

    corpus, store = reviews_and_model(int(count))
    ours = indexing(store, corpus)
    theirs = measure([sys.executable, "-c", BM25S, str(corpus), str(HOME / "imdb.bm25s")])
    print(
        f"indexing: {ours.seconds:.1f} s in {ours.peak / 1e9:.2f} GB, bm25s {theirs.seconds:.1f} s "
        f"in {theirs.peak / 1e9:.2f} GB; ratio {ours.seconds / theirs.seconds:.2f} (at most 2)"
    )
    random, texts = np.random.default_rng(0), corpus.read_text("utf-8").splitlines()
    # Three to eight words in a row, from the middle of a review.
    queries = [
        " ".join(words[len(words) // 2 :][: random.integers(3, 9)])
        for words in (texts[at].split() for at in random.choice(len(texts), 300))
    ]
    index, peer = gramfold.Index(HOME / "imdb.index"), bm25s.BM25.load(HOME / "imdb.bm25s")
    vectors = np.load(HOME / "imdb.index" / "edition-1" / "vectors.npy")
    stemmer, quiet = Stemmer.Stemmer("english"), {"show_progress": False}
    ways = {
        "index": index.search,
        "bm25s": lambda query: peer.retrieve(
            bm25s.tokenize(query, stemmer=stemmer, **quiet), **quiet
        ),
        "product": lambda _: vectors @ vectors[0],
    }
    took = {}
    for way, answer in ways.items():
        answer("an unspeled word")
        started = time.perf_counter()
        for query in queries:
            answer(query)
        took[way] = 1000 * (time.perf_counter() - started) / len(queries)
    ratio = took["index"] / (took["bm25s"] + took["product"])
    listed = ", ".join(f"{way} {each:.2f} ms" for way, each in took.items())
    print(f"a query: {listed}; ratio to the sum of the last two {ratio:.2f} (at most 3)")
    search = [*COMMAND, "search", str(HOME / "imdb.index"), "--query"]
    seconds = statistics.median(measure([*search, query]).seconds for query in queries[:5])
    print(f"a query from the command line: {seconds:.2f} s (about 1)")


def memory(count=100_000):
    corpus, store = reviews_and_model(int(count))
    copies = [shutil.copyfile(corpus, HOME / f"copy-{number}.txt") for number in range(10)]
    once, tenfold = indexing(store, corpus), indexing(store, *copies)
    for copy in copies:
        copy.unlink()
    print(
        f"{once.peak / 1e9:.2f} GB in {once.seconds:.0f} s, and for ten times the text "
        f"{tenfold.peak / 1e9:.2f} GB in {tenfold.seconds:.0f} s; "
        f"ratio {tenfold.peak / once.peak:.2f} (at most 1.5)"
    )


if __name__ == "__main__":
    HOME.mkdir(parents=True, exist_ok=True)
    warnings.filterwarnings("ignore", "no text has a word")
    {"quality": quality, "speed": speed, "memory": memory}[sys.argv[1]](*sys.argv[2:])
