"""Senses against labelled sentences, and the speed of `uses` and `senses`: docs/guides/evidence.md.

python benchmarks/senses.py [quality] [speed] [--store STORE]

Without a store it builds `refined` at 100 dimensions on the 50M tokens of Wikipedia. Then each
part takes under a minute.
"""

import argparse
import lzma
import sys
import time
from collections import defaultdict

import numpy as np
from measure import measure
from runs import STORE, build, wikipedia
from setting import DATA
from sklearn.metrics import adjusted_rand_score

import gramfold

# Both lists are model-labelled. The settings were tuned on the first, on all of CoarseWSD-20, and
# on every other word of SemEval-2010, from the first on.
ONE_MEANING = {
    "tuned on": """oxygen giraffe violin tuesday potato kilometres cathedral surgeon helicopter
        volcano wheat poetry railway daughter malaria rainfall bicycle parliament copenhagen
        molecule winter eleven hospital quickly museum guitar election vegetables airport sister""",
    "held out": """nitrogen elephant piano thursday tomato centimetres mosque physician submarine
        glacier barley novelist locomotive grandmother tuberculosis humidity automobile legislature
        lisbon enzyme""",
}
ASKED = ("bank", "the", "giraffe", "new york")
# It prints the wall and CPU seconds of a first question, once the model is open.
FIRST_QUESTION = """
import sys, time, gramfold
ask = getattr(gramfold.load(sys.argv[1]), sys.argv[2])
wall, cpu = time.perf_counter(), time.process_time()
ask(sys.argv[3])
print(time.perf_counter() - wall, time.process_time() - cpu)
"""


def labelled(name: str) -> dict[str, list[tuple[str, str]]]:
    """For each word, its labels and sentences. The labelled use is the only one, uninflected."""
    found = defaultdict(list)
    with lzma.open(DATA / "senses" / f"{name}.tsv.xz", "rt", encoding="utf-8") as lines:
        for entry, label, place, sentence in (line.rstrip("\n").split("\t") for line in lines):
            word = entry.split(".")[0]
            tokens = ["_" if token.lower() == word else token for token in sentence.split(" ")]
            tokens[int(place)] = word
            found[entry].append((label, " ".join(tokens)))
    return found


def quality(store: str) -> None:
    model = gramfold.load(store)
    for name, target in (("coarsewsd20-test", 0.50), ("semeval2010", 0.14)):
        scores, counts = [], []
        for entry, rows in labelled(name).items():
            labels, sentences = zip(*rows, strict=True)
            try:
                senses = model.senses(entry.split(".")[0])
                found = [sense or 1 for sense in senses.assign(iter(sentences))]
                counts.append(len(senses))
            except gramfold.GramfoldError as error:  # it scores as one sense would
                print(f"  {error}")
                found = [1] * len(labels)
            scores.append(adjusted_rand_score(labels, found))
        print(
            f"{name}: adjusted Rand index {np.mean(scores):.3f} ({target:.2f} or more), "
            f"{np.mean(scores[::2]):.3f} and {np.mean(scores[1::2]):.3f} on alternate words; "
            f"{np.mean(counts):.1f} senses a word"
        )
    for name, text in ONE_MEANING.items():
        shares = {word: model.senses(word)[0][1] for word in text.split()}
        split = [f"{word} {share:.2f}" for word, share in shares.items() if share < 0.9]
        print(
            f"one meaning, {name}: {len(shares) - len(split)} of {len(shares)} have a sense with "
            f"90% of their uses (three in four or more). Not: {', '.join(split)}"
        )


def speed(store: str) -> None:
    model = gramfold.load(store)
    model.senses("river")
    for question in ("uses", "senses"):
        for word in ASKED:
            run = measure([sys.executable, "-c", FIRST_QUESTION, store, question, word])
            wall, cpu = map(float, run.stdout.split())
            started = time.process_time()
            getattr(model, question)(word)
            print(
                f"{question}({word!r}): first question {wall:.2f} s (2 or less), {cpu:.2f} s of "
                f"CPU; a later one {time.process_time() - started:.2f} s of CPU"
            )
    run = measure([sys.executable, "-m", "gramfold", "word", store, "bank"])
    print(f"gramfold word, the whole process: {run.seconds:.2f} s, {run.cpu_seconds:.2f} s of CPU")


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("parts", nargs="*", default=["quality", "speed"])
    parser.add_argument("--store")
    options = parser.parse_args()
    if not options.store:
        build("", wikipedia(), "--recipe", "refined", "--dim", "100")
    for part in options.parts:
        {"quality": quality, "speed": speed}[part](options.store or str(STORE))
