"""Test files and vector files as they are distributed."""

import pickle

import numpy as np
import pytest
from scipy.stats import spearmanr
from test_reading import as_zip, write

import gramfold
from gramfold import GramfoldError

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
WORDS = ["ant", "bee", "cow", "doe", "eel", "fox", "gnu", "hen"]
MATRIX = np.random.default_rng(0).normal(size=(8, 5)).round(3)
UNIT = dict(zip(WORDS, MATRIX / np.linalg.norm(MATRIX, axis=1, keepdims=True), strict=True))
PAIRS = [(a, b, f"{5 + 5 * UNIT[a] @ UNIT[b]:.4f}") for a in WORDS[:3] for b in WORDS[3:]]
VECTORS = "".join(f"{w} {' '.join(map(str, row))}\n" for w, row in zip(WORDS, MATRIX, strict=True))
PERFECT = (pytest.approx(1), 15, 15)


def table(top, row, end=""):
    noise = np.random.default_rng(1).random(15).round(2)
    rows = (
        row.format(*pair, n=n, x=noise[n], more="\t3" * (n % 4)) for n, pair in enumerate(PAIRS)
    )
    return top + "\n".join(rows) + "\n" + end


def scored(test, vectors=None):
    rows = gramfold.evaluate(vectors or write("v.txt", VECTORS), test)
    return {row[2]: (row[4], *row[-2:]) for row in rows if row[3] != "3CosMul"}


def best(a, b, c):
    others = set(WORDS) - {a, b, c}
    return max(others, key=lambda word: UNIT[word] @ (UNIT[b] - UNIT[a] + UNIT[c]))


@pytest.mark.parametrize(
    "content",
    [
        table("w1,w2,rating 1,rating 2,Average\n", "{},{},{x},{x},{}"),
        table("id;score;term_a;term_b\n", "{n};{2};{0};{1}"),
        table("Word 1\tWord 2\tHuman (mean)\t1\t2\n", "{}\t{}\t{}\t{x}\t4"),
        table("word1\tword2\tSD(Sim)\tSimAssoc\tSim\n", "{}\t{}\t{x}\t{x}\t{}"),
        table('"word1" "word2" "value"\n', '"{n}" "{}" "{}" {}'),
        table(",word1,word2,gold\n", "{n},{},{},{}", "15,,,\n,,,\n"),
        table("", "{2} {0} {1}"),
        table("", "{}\t{}\tV\t{}\tNONE"),
        table("", "{} {} {}").replace(".", ","),
        table("word1,word2,n_ratings,mean_rt,rating,mean_sd\n", "{},{},{n},{x},{},{x}"),
        table("# Word 1\tWord 2\tRater\tHuman (mean)\n", "{}\t{}\t{x}\t{}"),
        table("pair,first,second,sim\n", "p{n},{},{},{}"),
        table("", "i\t{}\t{}\t{}"),
        table("", "{n}\t{}\tn\t{}\tv\tsome words of context\t{}"),
        table("left,right,value\n", "{},{},{}"),
        table("left right sim\n", "{n} {} {} {}"),
        table("Our similarity set\nant;bee;score\n", "{};{};{}"),
    ],
    ids=range(17),
)
def test_the_score_is_found(content):
    assert scored(write("t", content))["all"] == PERFECT


@pytest.mark.parametrize(
    ("content", "warning"),
    [
        (table("", "{}\t{}\t{}\t{x}{more}"), "column 3 is used"),
        (table("word1,word2,p,q\n", "{},{},{},{x}"), r"column 3 \('p'\) is used"),
        (table("", "{}-n {}-j {}"), "endings -n, -v and -j"),
        (table("Animal pairs,,\n,,\n", "{},{},{}"), "line 1: skipped as a title"),
    ],
    ids=range(4),
)
def test_an_assumption_is_announced(content, warning):
    with pytest.warns(UserWarning, match=warning):
        assert scored(write("t", content))["all"] == PERFECT


@pytest.mark.parametrize(
    "content",
    [
        table("gnu yak 1\nox human high\n", "{} {} {}"),
        table("word1,word2,mean\nox,human,high\n", "{},{},{}"),
        table("left,right,score\nox,yak,NaN\n", "{},{},{}"),
        ": s\nant bee cow human 90\n" + "doe eel fox gnu\n" * 3,
    ],
    ids=range(4),
)
def test_a_malformed_line_is_not_taken_for_the_header(content):
    with pytest.raises(GramfoldError, match="line 2: expected"):
        scored(write("t", content))


def test_other_files_in_a_folder_are_skipped_by_name():
    write("set/pairs.txt", table("", "{} {} {}"))
    write("set/README", "Please cite our paper\n")
    write("set/instructions.txt", "Rate each pair from 0 to 10.\nTake your time.\n")
    with pytest.warns(UserWarning, match="README|instructions") as caught:
        assert scored("set")["all"] == PERFECT
    assert len(caught) == 2


@pytest.mark.parametrize(
    ("top", "row"),
    [
        ("A\tA*\tB\tB*\n", "{}\t{}\t{}\t{}\n"),
        ("a a_prime b b_prime\n", "{} {} {} {}\n"),
        ("target,word3,word2,word1\n", "{3},{2},{1},{0}\n"),
        ("d,c,b,a\n", "{3},{2},{1},{0}\n"),
        ("id,answer,word1,word2,word3\n", "7,{3},{0},{1},{2}\n"),
    ],
)
def test_analogies_below_a_header(top, row):
    questions = [(*WORDS[n : n + 3], best(*WORDS[n : n + 3])) for n in range(4)]
    assert scored(write("t", top + "".join(row.format(*q) for q in questions))) == {
        "all": (1, 4, 4)
    }


def test_related_pairs_become_analogies_with_any_answer_accepted():
    related = {"ant": ["bee", "gnu"], "cow": ["doe", "yak", "hen"], "eel": ["fox"], "yak": ["ant"]}
    write("t", "".join(f"{word}\t{'/'.join(each)}\n" for word, each in related.items()))
    known = list(related)[:3]
    right = [best(a, related[a][0], c) in related[c] for a in known for c in known if a != c]
    assert 0 < np.mean(right) < 1
    assert scored("t")["all"] == (pytest.approx(np.mean(right)), 6, 12)


def test_semantic_and_syntactic_parts():
    answer = best(*WORDS[:3])
    right, wrong = (f"ant bee cow {word}\n" for word in (answer, "ant"))
    found = scored(write("t", f": family\n{right}: city\n{wrong}: gram1-plural\n{right * 3}"))
    assert (found["semantic"], found["syntactic"]) == ((0.5, 2, 2), (1, 3, 3))


def test_a_model_that_can_spell_is_scored_on_all_pairs_too(corpus):
    model = gramfold.build(corpus, "s.zarr", "ppmi", layers=[gramfold.Layer(dim=6, spelling=0.5)])
    pairs = [("a0", word) for word in [*model.words[10:25], "a12x", "øøø"]]
    with pytest.warns(UserWarning, match="spelling alone"):
        cosines = [*(model.similarity(*pair) for pair in pairs[:-1]), 0]
    found = scored(write("t", "".join(f"{a} {b} {n}\n" for n, (a, b) in enumerate(pairs))), model)
    known, every = (pytest.approx(spearmanr(cosines[:n], range(n)).statistic) for n in (15, 17))
    assert found == {"all": (known, 15, 17), "all pairs": (every, 16, 17)}


def test_vector_files():
    test = write("t", table("", "{} {} {}"))
    assert scored(test, write("glove", f"8 5\n{VECTORS}<unk> 1 1 1 1 1\n"))["all"] == PERFECT
    assert scored(test, write("v.zip", as_zip({"README": "a", "v": VECTORS})))["all"] == PERFECT
    cut = write("cut", f"{VECTORS}ёж 1 1 1 1 1\n".encode() + b"\xd1\x91\xd0 1 1 1 1 1\n")
    with pytest.warns(UserWarning, match="replaced 1 "):
        assert scored(test, cut)["all"] == PERFECT


@pytest.mark.parametrize("name", ["v.npz", "v.gramfold"])
def test_our_own_exports(store, name):
    model = gramfold.load(store, "ppmi")
    write("t", "".join(f"a0 {word} {n}\n" for n, word in enumerate(model.words[:30])))
    gramfold.export(model, name)
    assert scored("t", name) == scored("t", model)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"\xba\x16\x4f\x2f\x0c" + bytes(99), r"fastText model; give the \.vec file"),
        (pickle.dumps({}), "pickle.*save_word2vec_format"),
        (as_zip({"50d.txt": VECTORS, "99d.txt": VECTORS}), r"several files \(50d.txt, 99d.txt\)"),
        (as_zip({"vectors.npy": ""}), "both keys and vectors"),
        (as_zip({"keys.npy": "x", "vectors.npy": "y"}), "cannot read v"),
    ],
    ids=range(5),
)
def test_other_formats_are_named(content, message):
    with pytest.raises(GramfoldError, match=message):
        scored(write("t", table("", "{} {} {}")), write("v", content))
