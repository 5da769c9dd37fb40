"""Portable files whose checksums hold, but whose content is wrong, are refused quickly.

GRAMFOLD_FUZZ_CASES sets how many are tried.
"""

import os
import random
import tracemalloc
import warnings
from pathlib import Path

import google_crc32c
import numcodecs
import pytest
from helpers import SMALL, call, made_up_text
from portable_files import members_of, records_of, save, with_record

import gramfold
from gramfold import GramfoldError, Layer

CASES = int(os.environ.get("GRAMFOLD_FUZZ_CASES", "80"))
ODD = [
    None,
    0,
    -1,
    1,
    7,
    3 * 10**8,
    10**30,
    0.5,
    float("nan"),
    "",
    "str",
    True,
    [],
    {},
    [[]],
    [0, 0],
]


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    """The members of one file for each kind of model."""
    folder, lines, found = tmp_path_factory.mktemp("fuzz"), made_up_text(300, 160).splitlines(), {}
    recipes = {
        "table": SMALL["one"],
        "layers": SMALL["two"].replace(groups=[{"kind": "suffixes", "contexts": 5}]),
        "words": SMALL["ppmi"].replace(layers=[Layer(dim=6, spelling=0.5)], terms=["e0 f0"]),
    }
    lines.append("e0 f0 a0")
    built = {
        name: gramfold.build(lines, folder / "s.zarr", recipe, name=name)
        for name, recipe in recipes.items()
    }
    gramfold.export(built["words"], folder / "v.npz")
    built["imported"] = gramfold.load(folder / "v.npz")
    built["started"] = gramfold.build(
        lines[:150],
        folder / "s.zarr",
        recipes["words"],
        name="started",
        start=folder / "v.npz",
        terms=(),
    )
    for name, model in built.items():
        with warnings.catch_warnings(action="ignore"):  # imported vectors have no counts
            gramfold.export(model, folder / "m.gramfold")
        found[name] = members_of(folder / "m.gramfold")
    return found


def path_of(members, part, ending):
    return next(path for path in members if part in path and path.endswith(ending))


def with_chunk(members, path, content):
    return members | {path: content + google_crc32c.value(content).to_bytes(4, "little")}


def with_words_entry(members, **entry):
    path = next(path for path in records_of(members) if "tokens" in path)
    return with_record(members, path, lambda record: record["arrays"]["words"].update(entry))


def expanding(members):
    zeros = bytes(numcodecs.Zstd().encode(bytes(2**28)))
    return with_chunk(members, path_of(members, "tokens", "words/c/0"), zeros)


FAULTS = {
    "a member that expands": expanding,
    "300 million words": lambda members: with_words_entry(members, shape=[3 * 10**8]),
    "one word too few": lambda members: with_words_entry(members, shape=[79], chunk_rows=79),
    "chunks without rows": lambda members: with_words_entry(members, chunk_rows=0),
    "no layers": lambda m: with_record(m, "models/words/zarr.json", lambda r: r["layers"].clear()),
    "deep JSON": lambda members: members | {"models/words/zarr.json": b"[" * 10**5},
    "a missing member": lambda m: {k: v for k, v in m.items() if "ngram_vectors/c/" not in k},
}


@pytest.mark.parametrize("fault", FAULTS)
def test_is_refused_in_little_memory(models, fault):
    save(FAULTS[fault](models["words"]))
    tracemalloc.start()
    results = [call("info", "m.gramfold", "--verify"), call("neighbors", "m.gramfold", "a0")]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 200e6
    for result in results:
        assert result.returncode == 1
        assert "export the model again" in result.stdout + result.stderr
        assert "--" not in result.stderr


def test_a_file_without_words_is_refused(models):
    save(with_words_entry(models["table"], shape=[0], chunk_rows=1))
    with pytest.raises(GramfoldError, match="export the model again"):
        gramfold.load("m.gramfold")


def change_somewhere(value, draw):
    """Replace or delete one entry, at any depth."""
    key = draw.choice(list(value) if isinstance(value, dict) else range(len(value)))
    if isinstance(value[key], dict | list) and value[key] and draw.random() < 0.9:
        change_somewhere(value[key], draw)
    elif draw.random() < 0.2:
        del value[key]
    else:
        value[key] = draw.choice(ODD)


def mutated(members, draw):
    if draw.random() < 0.7:
        path = draw.choice(records_of(members))
        return with_record(members, path, lambda record: change_somewhere(record, draw))
    path = draw.choice([path for path in members if "/c/" in path])
    content = members[path][:-4]
    is_packed = content.startswith(b"\x28\xb5\x2f\xfd")
    content = bytearray(numcodecs.Zstd().decode(content) if is_packed else content)
    at = draw.randrange(len(content))
    content[at : at + draw.choice([4, 4, 4, 0, 10**6])] = draw.randbytes(4)
    return with_chunk(
        members, path, bytes(numcodecs.Zstd().encode(content) if is_packed else content)
    )


def ask_everything():
    model = gramfold.load("m.gramfold")
    texts = [" ".join(model.words[:9]) + " a1x"]
    yield lambda: model.neighbors(model.words[0])
    yield lambda: model.neighbors(model.keys[0])
    yield lambda: model.embed(texts)
    yield lambda: model.embed(texts, "weighted")
    yield lambda: model.infer("a1x", texts)
    yield lambda: gramfold.export(model, "again.gramfold")


def test_a_changed_file_is_refused_or_answers(models):
    refused = 0
    for case in range(CASES):
        draw = random.Random(case)
        save(mutated(draw.choice(list(models.values())), draw))
        if call("info", "m.gramfold", "--verify").returncode:
            refused += 1
            continue
        for ask in ask_everything():
            try:
                with warnings.catch_warnings(action="ignore"):
                    ask()
            except GramfoldError as error:  # a changed word may be unknown, but nothing is damaged
                assert "export the model again" not in str(error), case  # noqa: PT017
                assert "open the model's store" not in str(error), case  # noqa: PT017
    assert CASES / 5 < refused < CASES
    assert Path("again.gramfold").exists()
