"""How well `syntax` tags, and what each of its parts brings: the figures in docs/tagging.md.

python benchmarks/tagging.py [seeds] [parts]
"""

import sys

import numpy as np
from treebank import JOINT, build, logistic, one_dimension_pos, show, treebank, unknown_tokens

from gramfold import Recipe


def scores(model, thinning=1):
    """Accuracy on all tokens and on unknown words, and one-dimension POS."""
    (train, train_tags), (dev, dev_tags) = treebank("train"), treebank("dev")
    train, dev = np.asarray(model.embed(train))[::thinning], np.asarray(model.embed(dev))
    train_tags, dev_tags = train_tags[::thinning, 1], dev_tags[:, 1]
    is_right = logistic().fit(train, train_tags).predict(dev) == dev_tags
    by_one = one_dimension_pos(train, train_tags, dev, dev_tags)
    return is_right.mean(), is_right[unknown_tokens()].mean(), by_one


def seeds():
    print(f"All tokens, unknown words ({unknown_tokens().mean():.1%}), and one-dimension POS")
    for recipe, seed in [*(("syntax", seed) for seed in range(3)), ("focal", 0)]:
        show(f"{recipe}, seed {seed}", scores(build(JOINT, recipe, seed=seed)))


def parts():
    """Change one choice of the recipe at a time; the tagger sees a quarter of its data."""
    syntax = Recipe.load("syntax")
    suffixes, shapes = syntax.groups
    changes = {
        "none": {},
        "no suffixes": {"groups": [shapes]},
        "no shapes": {"groups": [suffixes]},
        "lower case only": {"keep_case": False},
        "case not pooled": {"pool_case": False},
        "min_count 1": {"min_count": 1},
        "100 dimensions": {"dim": 100},
        "rotation fast-varimax": {"rotation": "fast-varimax"},
    }
    for label, change in changes.items():
        show(label, scores(build(JOINT, syntax.replace(**change)), thinning=4))


if __name__ == "__main__":
    for name in sys.argv[1:] or ("seeds", "parts"):
        globals()[name]()
