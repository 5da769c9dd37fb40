"""The tools that gramfold is compared with, each run as a whole process: peers.py NAME ARGS..."""

import sys
import tempfile
from pathlib import Path


def dask_ml(matrix: str) -> None:
    """Stock settings, on Dask's threads and with no memory limit."""
    import dask.array as da
    from dask_ml.decomposition import TruncatedSVD

    rows = da.from_zarr(matrix, chunks=(10_000, -1))
    TruncatedSVD(100).fit(rows).transform(rows).compute()


def arpack(matrix: str) -> None:
    import zarr
    from sklearn.decomposition import TruncatedSVD

    rows = zarr.open_array(matrix, mode="r")[:]
    TruncatedSVD(100, algorithm="arpack", random_state=0).fit(rows).transform(rows)


GENSIM = {
    "vector_size": 100,
    "window": 5,
    "min_count": 5,
    "sample": 1e-4,
    "epochs": 5,
    "workers": 2,
}


def skip_gram(corpus: str, output: str, dim: str = "100") -> None:
    from gensim.models import Word2Vec

    model = Word2Vec(corpus_file=corpus, sg=1, **GENSIM | {"vector_size": int(dim)})
    model.wv.save_word2vec_format(output, binary=True)


def cbow(corpus: str, output: str, dim: str = "100") -> None:
    from gensim.models import Word2Vec

    model = Word2Vec(corpus_file=corpus, sg=0, **GENSIM | {"vector_size": int(dim)})
    model.wv.save_word2vec_format(output, binary=True)


def fasttext(corpus: str, output: str, pairs: str, spelled_output: str) -> None:
    """`spelled_output` gets a vector for every word of a similarity test, known or not."""
    from gensim.models import FastText, KeyedVectors

    vectors = FastText(corpus_file=corpus, sg=1, **GENSIM).wv
    vectors.save_word2vec_format(output, binary=True)
    lines = Path(pairs).read_text().lower().splitlines()
    words = sorted({word for line in lines for word in line.split()[:2]})
    spelled = KeyedVectors(vectors.vector_size)
    spelled.add_vectors(words, vectors[words])
    spelled.save_word2vec_format(spelled_output, binary=True)


def hyperhyper(corpus: str, output: str) -> None:
    """The window, subsampling, vocabulary and dimension of the `words` recipe."""
    import hyperhyper as hy

    with tempfile.TemporaryDirectory() as folder:
        text = hy.Corpus.from_file(corpus, preproc_func=split, no_below=5, keep_n=None)
        vectors = hy.Bunch(Path(folder) / "bunch", text).svd(
            dim=100,
            pair_args={"window": 5, "subsample": "dirty", "subsample_factor": 1e-4},
            keyed_vectors=True,
            evaluate=False,
        )
    vectors.save_word2vec_format(output, binary=True)


def split(lines: list[str]) -> list[list[str]]:
    return [line.split() for line in lines]


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
