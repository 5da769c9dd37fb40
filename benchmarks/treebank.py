"""The tagging task that several benchmarks share, and their other scores."""

import functools
import lzma
import warnings

import numpy as np
from setting import DATA, WORK
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import gramfold
from gramfold import diagnostics

TAGS = ("NOUN", "VERB", "ADJ", "ADV", "PRON", "DET", "ADP", "AUX", "CCONJ", "PUNCT")
POLARITY = [DATA / "polarity"]
JOINT = [DATA / "polarity", DATA / "ud-ewt/train.conllu.xz"]
STORE = WORK / "focal.zarr"


def build(corpus, recipe, **overrides):
    """Both corpora are tokenised already, so they are split at white space by default."""
    options = {"name": "model", "overwrite": True, "inputs": "implicit", "progress": False}
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "not UTF-8")
        settings = {"tokenizer": "whitespace", **overrides}
        return gramfold.build(corpus, STORE, recipe, **options, **settings)


@functools.cache
def treebank(part):
    """Sentences as token lists, and the tags of the left, centre and right word of each token."""
    sentences, tags = [], []
    for block in lzma.decompress((DATA / f"ud-ewt/{part}.conllu.xz").read_bytes()).split(b"\n\n"):
        rows = [line.split("\t") for line in block.decode().split("\n")]
        words = [row for row in rows if row[0].isdigit()]
        if words:
            sentences.append(["_".join(row[1].split()) for row in words])
            padded = ["edge", *(row[3] for row in words), "edge"]
            tags += [padded[place : place + 3] for place in range(len(words))]
    return sentences, np.array(tags)


def unknown_tokens():
    """Which development tokens are words that the joint corpus lacks, in any letter case."""
    reviews = b" ".join(file.read_bytes() for file in POLARITY[0].glob("rt-polarity.*"))
    known = set(reviews.decode("cp1252").lower().split())
    known |= {word.lower() for sentence in treebank("train")[0] for word in sentence}
    return np.array([word.lower() not in known for line in treebank("dev")[0] for word in line])


def trigram_ids(sentences, id_of):
    """Tokens × 3: the ids of each token and its two neighbours, with −1 beyond the sentence."""
    padded = ([-1, *map(id_of, sentence), -1] for sentence in sentences)
    return np.array([ids[at : at + 3] for ids in padded for at in range(len(ids) - 2)])


def logistic():
    return make_pipeline(StandardScaler(), LogisticRegression(max_iter=500, tol=3e-4))


def one_dimension_pos(train, train_tags, test, test_tags):
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "no score for")  # rare tags, which are not among TAGS
        by_tag = diagnostics.probe(train, train_tags, test, test_tags)
    return np.mean([row[-1] for row in by_tag if row[0] in TAGS])


def word_pairs(model, seed):
    """Pairs of word ids, among the words on which at least five sampled trigrams are centred."""
    centres = model.layers[-1].word_ids[:, 1].compute()
    is_sampled = np.bincount(centres, minlength=len(model.words)) >= 5
    return centres, diagnostics.word_pairs(model.word_counts * is_sampled, seed=seed)


def pair_error(model, seed=0):
    centres, pairs = word_pairs(model, seed)
    return 1 - diagnostics.discrimination(model.vectors, centres, pairs, folds=5, seed=seed).mean()


def show(label, values):
    print(f"| {label} | " + " | ".join(f"{value:.3f}" for value in values) + " |", flush=True)
