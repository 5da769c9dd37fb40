"""Focality and usefulness of phrase vectors: the figures in docs/focality.md.

python benchmarks/focal.py [rotations] [tagging] [polarity] [search]
"""

import itertools
import sys

import numpy as np
from setting import DATA
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedKFold, cross_val_score
from sklearn.pipeline import make_pipeline
from treebank import (
    JOINT,
    POLARITY,
    STORE,
    build,
    logistic,
    one_dimension_pos,
    pair_error,
    show,
    treebank,
)

import gramfold
from gramfold import Layer, Recipe


def tagging_scores(model, thinning=1):
    """One-dimension POS, and then the left, centre and right tag from all dimensions."""
    (train, train_tags), (dev, dev_tags) = treebank("train"), treebank("dev")
    train, dev = np.asarray(model.embed(train))[::thinning], np.asarray(model.embed(dev))
    train_tags = train_tags[::thinning]
    scores = [one_dimension_pos(train, train_tags[:, 1], dev, dev_tags[:, 1])]
    for place in range(3):
        fitted = logistic().fit(train, train_tags[:, place])
        scores.append(fitted.score(dev, dev_tags[:, place]))
    return scores


def rotations():
    print("Held-out pair error on the polarity corpus: seeds 0 to 4, and their mean")
    for recipe, rotation in itertools.product(
        ("1layer", "2layer"), ("none", "svd", "varimax", "ica")
    ):
        errors = [
            pair_error(build(POLARITY, recipe, rotation=rotation, seed=s), s) for s in range(5)
        ]
        show(f"{recipe}, {rotation}", [*errors, np.mean(errors)])


def tagging():
    print("Joint corpus: pair error, one-dimension POS, and the left, centre and right tag")
    for recipe, seed in [*itertools.product(("1layer", "focal"), range(3)), ("2layer", 0)]:
        model = build(JOINT, recipe, seed=seed)
        show(f"{recipe}, seed {seed}", [pair_error(model, seed), *tagging_scores(model)])
    probe = (DATA / "ud-ewt/train.conllu.xz", DATA / "ud-ewt/dev.conllu.xz")
    for name, score in gramfold.focality(STORE, probe=probe).data["probe_baselines"].items():
        show(name, [score])


def polarity():
    print("Sentence polarity, 10 folds, with vectors built on each training part: mean, deviation")
    files = [DATA / f"polarity/rt-polarity.{side}" for side in ("neg", "pos")]
    sides = [file.read_bytes().decode("cp1252").split("\n")[:-1] for file in files]
    texts, labels = sides[0] + sides[1], np.repeat([0, 1], [len(side) for side in sides])
    words = CountVectorizer(analyzer=str.split, binary=True)
    pipelines = {"bag of words": make_pipeline(words, LogisticRegression(max_iter=1000))}
    for name in ("1layer", "2layer", "focal"):
        recipe = Recipe.load(name).replace(tokenizer="whitespace")
        pipelines[f"{name}, max"] = make_pipeline(
            gramfold.DocumentVectorizer(recipe=recipe, pool="max"), logistic()
        )
    for name, pipeline in pipelines.items():
        folds = StratifiedKFold(10, shuffle=True, random_state=0)
        scores = cross_val_score(pipeline, texts, labels, cv=folds)
        show(name, [scores.mean(), scores.std()])


def search():
    """Change one choice of the focal recipe at a time; the tagger sees a quarter of its data."""
    focal = Recipe.load("focal")
    top = focal.layers[-1]
    changes = [
        {},
        *({"weighting": kind} for kind in ("sqrt", "tfidf", "ppmi", "cca")),
        {"edges": not focal.edges},
        *({"contexts": count} for count in (100, 250, 500)),
        *({"weights": (1, weight, 1)} for weight in (1, 1.5, 2, 3)),
        *(
            {"layers": (*(Layer(dim=dim, rotation="none") for dim in dims), top)}
            for dims in ((), (100,))
        ),
        *({"rotation": kind} for kind in ("svd", "ica")),
    ]
    for change in changes:
        if not change or focal.replace(**change) != focal:
            model = build(JOINT, focal.replace(**change))
            label = f"{len(change['layers'])} layer(s)" if "layers" in change else change or "focal"
            show(label, [pair_error(model), *tagging_scores(model, thinning=4)])


if __name__ == "__main__":
    for name in sys.argv[1:] or ("rotations", "tagging", "polarity"):
        globals()[name]()
