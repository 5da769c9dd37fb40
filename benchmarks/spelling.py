"""How many neighbours only look like their word, with and without spelling.

python benchmarks/spelling.py [DIM...]

A neighbour is a mere look-alike if difflib's ratio of the two words is 0.6 or more, their Snowball
stems differ in the first four letters, and neither stem lies in the other word. Every word of five
or more letters with 20 or more uses is asked for its ten neighbours.
"""

import difflib
import functools
import shutil
import sys

import numpy as np
import Stemmer
from runs import ratio
from setting import DATA, WORK

import gramfold

CORPORA = {"sotu": DATA / "sotu" / "speeches.tar.xz", "novels": DATA / "novels"}
VARIANTS = {"none": {"spelling": 0}, "unchecked": {"check_spelling": False}, "default": {}}
NEIGHBOURS = 10
stem = functools.cache(Stemmer.Stemmer("english").stemWord)


@functools.cache
def only_looks_alike(first: str, second: str) -> bool:
    if stem(first)[:4] == stem(second)[:4] or stem(first) in second or stem(second) in first:
        return False
    matcher = difflib.SequenceMatcher(None, first, second)
    return matcher.quick_ratio() >= 0.6 and matcher.ratio() >= 0.6


def share_of_look_alikes(model: gramfold.Model) -> float:
    words, counts, vectors = list(model.words), model.word_counts, model.vectors.compute()
    found = []
    for rank, word in enumerate(words):
        if counts[rank] >= 20 and len(word) >= 5 and word.isalpha():
            cosines = vectors @ vectors[rank]
            cosines[rank] = -1
            nearest = np.argpartition(cosines, -NEIGHBOURS)[-NEIGHBOURS:]
            found += [only_looks_alike(word, words[other]) for other in nearest]
    return float(np.mean(found))


if __name__ == "__main__":
    for corpus, path in CORPORA.items():
        store = WORK / f"spelling-{corpus}.zarr"
        shutil.rmtree(store, ignore_errors=True)
        for dim in map(int, sys.argv[1:] or [100, 300]):
            shares = {
                name: share_of_look_alikes(
                    gramfold.build(
                        path, store, "refined", name=f"{name}-{dim}", dim=dim, **settings
                    )
                )
                for name, settings in VARIANTS.items()
            }
            print(f"{corpus}, {dim}: " + ", ".join(f"{k} {v:.1%}" for k, v in shares.items()))
            ratio("default / none", shares["default"] / shares["none"], "1.5 or less")
