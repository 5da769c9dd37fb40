"""Questions to what commit c3553e5 stored. `frozen/release-c3553e5.zip` holds the answers.

They use only the public interface. Each runs in a folder that holds the unpacked archive.
"""

import functools

import numpy as np

import gramfold

MODELS = {
    "plain": ("plain.zarr", "refined"),
    "phrases": ("plain.zarr", "2layer"),
    "table": ("plain.zarr", "1layer"),
    "syntax": ("plain.zarr", "syntax"),
    "started": ("started.zarr", None),
    "updated": ("updated.zarr", None),
    "terms": ("terms.zarr", None),
    "portable": ("terms.gramfold", None),
    "portable phrases": ("phrases.gramfold", None),
    "portable start": ("started.gramfold", None),
    "portable vectors": ("vectors.gramfold", None),
    "vectors": ("start.vec", None),
}
TEXTS = ["a1 b2 a1000 c3", "", "h0 g1 f2 e3 d4 h0 h0"]  # a1000 is unknown
# A stored model keeps its text rules, whatever the defaults become.
AWKWARD_TEXT = "L'état, c'est 3,5 well-known Bürger*innen don’t IŞIK 我们在这里"


def numbers(matrix):
    return np.asarray(matrix, float).tolist()


def ask_model(location, name):
    model = gramfold.load(location, name)
    span = model.recipe.layers[-1].span
    phrase = " ".join(["a1", "b0", "c1"][:span])
    answers = {
        "keys": list(model.keys[:200]),
        "words": list(model.words),
        "vectors": numbers(model.vectors[:20]),
        "tokens": model.tokenize(AWKWARD_TEXT),
        "neighbors": [[key, cosine] for key, cosine in model.neighbors(phrase)],
        "transform": numbers(model.transform([phrase, phrase.replace("a1", "a1000")])),
        "embed": {pool: numbers(model.embed(TEXTS, pool=pool)) for pool in ("none", "max", "mean")},
    }
    if model.recipe.layers[0].span == 1:
        answers["weighted"] = numbers(model.embed(TEXTS, pool="weighted"))
        answers["analogy"] = [[key, cosine] for key, cosine in model.analogy("a0", "a1", "b0")]
        answers["infer"] = numbers(model.infer("novel", ["a0 novel b1 c0", "d0 e0 novel"] * 5))
    if model.recipe.terms:
        answers["term"] = numbers(model["c0 d0"])
    return answers


def ask_index(location):
    index = gramfold.Index(location)
    found = {query: index.search(query, 3).to_records() for query in ("a1 c2", "h7", "b3 b4 e1")}
    return {"texts": len(index), "hits": found}


QUESTIONS = {
    **{label: functools.partial(ask_model, *place) for label, place in MODELS.items()},
    "index of lines": functools.partial(ask_index, "lines.index"),
    "index with ids": functools.partial(ask_index, "ids.index"),
}
