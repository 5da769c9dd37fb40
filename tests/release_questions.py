"""Questions whose answers at commit 5bb5fff are kept in `frozen/release-5bb5fff.zip`.

They use only what that release offered. Each runs in a folder that holds the unpacked archive.
"""

import json

from helpers import call

import gramfold

TEXTS = ["a1 b2 a1000 c3", "", "h0 g1 f2 e3 d4"]  # a1000 is unknown


def described(model):
    cosines = [[model.similarity(a, b) for b in model.keys[:12]] for a in model.keys[:12]]
    return {
        "keys": list(model.keys),
        "singular_values": model.singular_values.tolist(),
        "cosines": cosines,
    }


def build(preset):
    return described(
        gramfold.build("first.txt", "built.zarr", preset, dim=24, check_spelling=False)
    )


def update():
    return described(gramfold.update("store.zarr", "third.txt", model="updated", name="again"))


def query(location, name=None):
    model = gramfold.load(location, name)
    return {
        "neighbors": [list(row) for word in ("a1", "c0 d0") for row in model.neighbors(word)],
        **{pool: model.embed(TEXTS, pool=pool).tolist() for pool in ("max", "mean", "weighted")},
        "tokens": model.embed(TEXTS).tolist(),
    }


def commands():
    model = ["store.zarr", "--model", "updated", "--json"]
    lines = {
        "neighbors": ["neighbors", *model, "a1"],
        "embed": ["embed", "terms.gramfold", "second.txt", "--pool", "max", "-o", "o", "--json"],
    }
    return {verb: json.loads(call(*line).stdout) for verb, line in lines.items()}


def compare():
    """What is measured stays. Tests and intervals may be corrected, so only their names do."""
    groups = {"first": "first.txt", "second": "second.txt"}
    result = gramfold.compare("terms.gramfold", groups, ["a0", "a1", "b0", "c0", "d1"], "line")
    words = result.to_pandas().set_index("word")
    result.save("report")
    with open("report/report.json", encoding="utf-8") as file:
        report = json.load(file)
    return {
        "change": words["change"].to_dict(),
        "columns": dict.fromkeys(words.columns),
        "groups": report["groups"],
        "report": dict.fromkeys(report),
    }


QUESTIONS = {
    "refined": lambda: build("refined"),
    "topics": lambda: build("topics"),
    "syntax": lambda: build("syntax"),
    "update": update,
    "store": lambda: query("store.zarr", "updated"),
    "portable": lambda: query("terms.gramfold"),
    "commands": commands,
    "compare": compare,
}
