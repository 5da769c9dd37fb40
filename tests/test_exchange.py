"""Exports, and evaluation of our own and outside vectors."""

import csv
import gzip
import json
import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import call

import gramfold
from gramfold import GramfoldError

gensim = pytest.importorskip("gensim", reason="gensim has no release for this Python")


@pytest.fixture
def words(store):
    return gramfold.load(store, "ppmi")


@pytest.fixture
def pairs(words):
    random = np.random.default_rng(0)
    rows = [
        (*words.words[random.choice(200, 2, False)], f"{random.random():.2f}") for _ in range(60)
    ]
    rows.append(("A0", "unseen", "1.0"))
    Path("pairs.txt").write_text("".join("\t".join(row) + "\n" for row in rows))
    return rows


@pytest.mark.parametrize("name", ["v.txt", "v.bin"])
def test_gensim_reads_our_exports_and_agrees(words, pairs, name):
    gramfold.export(words, name)
    theirs = gensim.models.KeyedVectors.load_word2vec_format(name, binary=name.endswith("bin"))
    np.testing.assert_array_equal(theirs.vectors, words.vectors.compute())
    assert [key for key, _ in theirs.most_similar("a0")] == [
        key for key, _ in words.neighbors("a0")
    ]
    for row in gramfold.evaluate(words, "pairs.txt", compare=[name]).to_records():
        assert row["score"] == pytest.approx(theirs.evaluate_word_pairs("pairs.txt")[1].statistic)
        assert (row["covered"], row["total"]) == (60, 61)
        assert row["low"] < row["score"] < row["high"]


def test_analogies_agree_with_gensim_by_section(words):
    random, lines = np.random.default_rng(0), []
    for section in ("easy", "hard"):
        lines.append(f": {section}")
        for _ in range(30):
            asked = words.words[random.choice(100, 3, False)]
            answer = words.analogy(*asked)[random.integers(2 if section == "easy" else 5)][0]
            lines.append(" ".join([*asked, answer]).upper())
    Path("q.txt").write_text("\n".join([*lines, "a0 b0 c0 unseen"]))
    gramfold.export(words, "v.bin")
    theirs = gensim.models.KeyedVectors.load_word2vec_format("v.bin", binary=True)
    ours = {(row[2], row[3]): row[4] for row in gramfold.evaluate(words, "q.txt")}
    total, sections = theirs.evaluate_word_analogies("q.txt")
    assert ours["all", "3CosAdd"] == total
    assert ours["easy", "3CosAdd"] == len(sections[0]["correct"]) / 30
    asked = [line.lower().split() for line in lines if ":" not in line]
    correct = [theirs.most_similar_cosmul([b, c], [a], 1)[0][0] == d for a, b, c, d in asked]
    assert ours["all", "3CosMul"] == pytest.approx(np.mean(correct), abs=0.02)


@pytest.mark.parametrize(
    ("top", "row"),
    [
        ("", "{} {} {}\r\n"),
        ("# a comment\n\nWord 1,Word 2,Human (mean)\n", "{},{},{}\n"),
        ("\ufeffMy test\nword1;word2;score\n", '"{}";"{}";{}\n'),
        ("word1\tword2\tPOS\tSimLex999\tconc\n", "{}\t{}\tN\t{}\t4.1\n"),
        (",word1,word2,similarity\n", "7,{},{},{}\n"),
    ],
)
def test_test_files_as_published(words, pairs, top, row):
    Path("other.csv").write_bytes((top + "".join(row.format(*pair) for pair in pairs)).encode())
    first, second = gramfold.evaluate(words, ["pairs.txt", "other.csv"])
    assert first[2:] == second[2:]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a0 b0 1\na0 c0\na1 b0 2\n", "line 2: expected two words and a score"),
        ("a0 b0 high\na0 c0 3\na1 b0 2\n", "line 1: expected two words and a score"),
        ("a0 b0 1\na0 c0 3\na1 b0 nan\n", "line 3"),
        (": s\na b c d\na b c\n", "line 3: expected the four words"),
        ("# nothing\n", "holds no questions"),
    ],
)
def test_a_malformed_test_file(words, content, message):
    Path("bad.txt").write_text(content)
    with pytest.raises(GramfoldError, match=message):
        gramfold.evaluate(words, "bad.txt")


@pytest.mark.parametrize("content", ["x y 1\ny z 2\nz x 3\n", "w x y z\n"])
def test_an_uncovered_test_gives_no_score(store, content):
    Path("t.txt").write_text(content)
    result = call("evaluate", store, "t.txt", "--model", "two", "--json")
    assert json.loads(result.stdout)[0]["score"] is None
    assert "t.txt has no score" in result.stderr


def test_outside_vectors_are_compared_on_shared_words(words, pairs):
    gramfold.export(words, "v.txt")
    lines = Path("v.txt").read_text().split("\n")
    Path("glove.gz").write_bytes(gzip.compress("\n".join(lines[1:120]).upper().encode()))
    ours, theirs = gramfold.evaluate(words, "pairs.txt", compare=["glove.gz"])
    assert ours[2:] == theirs[2:]
    assert 3 < ours[-2] < 60
    gramfold.export(words, "v.bin")
    Path("cut.bin").write_bytes(Path("v.bin").read_bytes()[:-99])
    Path("cut.txt").write_text("\n".join(lines[:50]))
    Path("bad.txt").write_text("a 1 2\nb 1\n")
    for name, message in (
        ("cut.bin", "ends after"),
        ("cut.txt", "49 vectors"),
        ("bad.txt", "line 2"),
    ):
        with pytest.raises(GramfoldError, match=message):
            gramfold.evaluate(name, "pairs.txt")


@pytest.mark.filterwarnings("ignore:the corpus is too small")
@pytest.mark.parametrize("layer", [0, 1])
def test_awkward_keys_survive_every_format(layer):
    lines = ["a_b c d", "a b_c d", "a\\ _b d", 'null nan <unk> #x " d', "nan null a c"]
    model = gramfold.build(lines, "s.zarr", "2layer", tokenizer="whitespace")
    keys, vectors = list(model.layers[layer].keys), model.layers[layer].vectors.compute()
    for name, kind in (("v.npz", None), ("v.txt", None), ("v.bin", None), ("tb", "projector")):
        assert gramfold.export(model, name, kind, layer=layer) == len(keys)
    with np.load("v.npz", allow_pickle=False) as saved:
        assert saved["keys"].tolist() == keys
        np.testing.assert_array_equal(saved["vectors"], vectors)
    labels = csv.reader(Path("tb/metadata.tsv").read_text().splitlines(), delimiter="\t")
    assert [label for (label,) in labels] == keys
    gramfold.export(model, "v.csv", layer=layer)
    gramfold.export(model, "v.parquet", layer=layer)
    for frame in (pd.read_csv("v.csv", keep_default_na=False), pd.read_parquet("v.parquet")):
        assert frame.pop("key").tolist() == keys
        np.testing.assert_array_equal(frame.to_numpy(np.float32), vectors)
    np.testing.assert_array_equal(np.loadtxt("tb/vectors.tsv", np.float32), vectors)
    for name in ("v.txt", "v.bin"):
        found = gensim.models.KeyedVectors.load_word2vec_format(
            name, binary=name == "v.bin"
        ).index_to_key
        unescaped = [re.sub(r"\\(.)|_", lambda m: m[1] or " ", key) for key in found]
        assert (unescaped if layer else found) == keys


@pytest.mark.filterwarnings("ignore:the corpus is too small")
def test_no_label_of_the_projector_is_a_formula():
    words = ["=cmd", "+1", "-x", "@a", '"=b"', "-", "a=b"]
    model = gramfold.build([words, words[::-1]], "s.zarr", "ppmi", dim=2)
    gramfold.export(model, "tb", "projector")
    labels = set(Path("tb/metadata.tsv").read_text().splitlines())
    assert labels == {"'=cmd", "'+1", "'-x", "'@a", '\'"=b"', "-", "a=b"}
    gramfold.export(model, "v.csv")
    assert set(pd.read_csv("v.csv")["key"]) == labels


def test_an_unknown_ending_is_refused_unless_a_format_is_named(words):
    with pytest.raises(GramfoldError, match=r"\.xlsx names no format.*\.gramfold, \.npz"):
        gramfold.export(words, "v.xlsx")
    assert not list(Path().iterdir())
    assert gramfold.export(words, "v.w2v", "word2vec") == len(gramfold.load("v.w2v").words)


def test_context_vectors_export(store, words):
    assert call("export", store, "--model", "ppmi", "--context", "-o", "c.npz").returncode == 0
    with np.load("c.npz") as saved:
        assert words.words == saved["keys"].tolist()
        np.testing.assert_allclose(saved["vectors"], words.context_vectors, atol=1e-6)


def test_a_failed_export_leaves_the_old_file(words, store):
    broken = Path(shutil.copytree(store, "broken.zarr"))
    shutil.rmtree(broken / words.info()["layers"][0]["vectors"] / "matrix" / "c")
    Path("out").mkdir()
    Path("out/v.txt").write_text("old")
    with pytest.raises(GramfoldError, match="the store is damaged"):
        gramfold.export(gramfold.load(broken, "ppmi"), "out/v.txt")
    assert {path.name: path.read_text() for path in Path("out").iterdir()} == {"v.txt": "old"}
    with pytest.raises(GramfoldError, match="lies in the store"):
        gramfold.export(words, store / "zarr.json", "npz")


def test_zero_vectors_are_left_out_for_tools_that_take_cosines(text):
    model = gramfold.build([*text.split("\n"), "hermit"], "s.zarr", "ppmi", dim=5)
    with pytest.warns(UserWarning, match=r"^1 of the [\d,]+ vectors are zero"):
        assert gramfold.export(model, "v.bin") == len(model.words) - 1
    theirs = gensim.models.KeyedVectors.load_word2vec_format("v.bin", binary=True)
    assert theirs.index_to_key == [word for word in model.words if word != "hermit"]
    np.testing.assert_array_equal(theirs.vectors, model.transform(theirs.index_to_key))
    assert gramfold.export(model, "v.csv") == len(model.words)  # a table keeps the model's rows
