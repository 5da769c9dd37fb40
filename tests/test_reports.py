"""What `focality` and `reproduce` measure and write."""

import json
import os
import re
import warnings
from pathlib import Path

import numpy as np
import pytest
import reference_paper
from helpers import SMALL, call

import gramfold
from gramfold import GramfoldError, Layer, plots

pytestmark = pytest.mark.filterwarnings("ignore:only .* usable word")
TALLY = ("wins", "losses")


@pytest.mark.filterwarnings("ignore:the corpus is too small")
def test_reproduce_measures_each_seed(corpus):
    report = gramfold.reproduce(corpus, "out", seeds=2, dim=10, samples=4000, contexts=20)
    data = json.loads(Path("out/report.json").read_bytes())
    assert sorted(os.listdir("out")) == ["report.html", "report.json"]
    assert [run["seed"] for run in data["seeds"]] == [0, 1]
    assert report.to_pandas()["verdict"][0] == "holds"
    options = {"dim": 10, "samples": 4000, "contexts": 20, "seed": 1, "tokenizer": "whitespace"}
    model = gramfold.build(corpus, "s.zarr", "1layer", **options)
    compared = data["seeds"][1]["comparisons"][0]
    centres = [key.split()[1] for key in model.keys]
    scores = gramfold.diagnostics.discrimination(model.vectors, centres, compared["pairs"])
    assert scores.tolist() == pytest.approx(compared["first_scores"])
    assert len(plots.pair_by_pair(report).axes) == 3
    wins, losses = (sum(run["comparisons"][0][key] for run in data["seeds"]) for key in TALLY)
    assert re.search(f"better for {wins} of .* worse for {losses} ", data["answer"])
    assert data["answer"].startswith("Yes") == (data["claims"][1]["verdict"] == "holds")


def test_reproduce_refuses_a_corpus_without_pairs():
    with pytest.raises(GramfoldError, match="between 25 and 250"):
        gramfold.reproduce(["a b c d", "b c a d"], "out")
    assert os.listdir() == []


def test_focality_compares_models_with_the_baselines(store):
    result = call("focality", store, "-o", "out")
    for row in ("one ", "two, random rotation", "ppmi ", "majority baseline"):
        assert f"\n{row}" in result.stdout
    data = json.loads(Path("out/report.json").read_bytes())
    found = data["models"]["two"]
    assert found["model"]["fitted"] > 1 - found["model"]["held_out_error"] > found["majority"]
    assert data["models"]["ppmi"]["model"]["distance_ratio"] > 1


def test_focality_takes_a_model(store):
    model = gramfold.load(store, "two")
    assert gramfold.focality(model).data == gramfold.focality(store, models=["two"]).data
    with pytest.raises(GramfoldError, match="lies in the store"):
        gramfold.focality(model, store / "report")
    with pytest.raises(GramfoldError, match="`models`"):
        gramfold.focality(model, models=["one"])


def test_a_model_is_called_focal_only_if_it_beats_chance(corpus):
    gramfold.build(corpus, "s.zarr", SMALL["one"], name="turned", rotation="varimax")
    gramfold.build(corpus, "s.zarr", SMALL["one"], name="line", dim=1)  # no rotation changes it
    data = gramfold.focality("s.zarr").data
    error = data["models"]["turned"]["model"]["held_out_error"]
    assert f"“turned” is focal, with {error:.1%} errors" in data["answer"]
    assert "“line” is not clearly focal" in data["answer"]


def test_dimensions_are_shown_by_frequent_phrases(store, text):
    data = gramfold.focality(store, models=["two"]).data
    repeated = [
        pair for pair in reference_paper.phrase_counts(text, 3).most_common() if pair[1] > 1
    ]
    phrases = [phrase for phrase, _ in repeated]
    assert (
        data["among"]["two"]
        == f"the {len(phrases)} most frequent phrases, each used at least 2 times"
    )
    vectors = gramfold.load(store, "two").transform(phrases)
    for ends, column in zip(data["dimensions"]["two"], vectors.T, strict=True):
        assert ends["lowest"][0] == phrases[column.argmin()]
        assert ends["highest"] == [phrases[row] for row in np.argsort(-column)[:8]]


def test_a_portable_file_is_shown_by_phrases_of_frequent_words(store):
    assert call("export", store, "--model", "two", "-o", "two.gramfold").returncode == 0
    data, whole = gramfold.focality("two.gramfold").data, gramfold.focality(store, models=["two"])
    assert (
        data["models"]["two"]["model"]["held_out"]
        == whole.data["models"]["two"]["model"]["held_out"]
    )
    words = list(gramfold.load("two.gramfold").words)
    shown = " ".join(key for ends in data["dimensions"]["two"] for key in ends["highest"])
    assert max(map(words.index, shown.split())) < len(words) / 4


def test_a_word_models_report_leads_with_its_dimensions(corpus, recwarn):
    model = gramfold.build(corpus, "s.zarr", SMALL["ppmi"], rotation="fast-varimax", min_count=5)
    report = gramfold.focality("s.zarr", "out")
    assert not [each for each in recwarn if each.category is UserWarning]
    assert "\n\nThe first 10 of the 15 dimensions of ppmi\n" in repr(report)
    page = Path("out/report.html").read_text("utf-8")
    assert re.findall("<h2>(.*?)</h2>", page)[:2] == ["What each dimension means", "Focality"]
    assert "<td>–</td>" not in page
    assert "word pair" not in page
    assert report.to_pandas()["held-out error"].isna().all()

    vectors, plain = model.vectors.compute(), model.layers[0].svd1.compute()
    ratios = dict(report.to_pandas()[["model", "distance ratio"]].values)
    assert ratios["ppmi"] == pytest.approx(reference_paper.distance_ratio(vectors, vectors))
    assert ratios["ppmi, plain SVD"] == pytest.approx(
        reference_paper.distance_ratio(vectors, plain)
    )
    assert f"({ratios['ppmi']:.2f} against " in report.data["answer"]
    assert ratios["ppmi"] > max(ratios["ppmi, plain SVD"], ratios["ppmi, random rotation"])


@pytest.mark.filterwarnings("ignore:the corpus is too small")
@pytest.mark.parametrize("recipe", ["ppmi", "focal"])
def test_a_tiny_model_has_a_report(recipe):
    gramfold.build(["the cat sat on the mat", "a dog sat on a log"], "s.zarr", recipe)
    with warnings.catch_warnings(action="ignore"):
        report = gramfold.focality("s.zarr", "out")
    assert all(ends["highest"] for ends in report.data["dimensions"][recipe])
    assert "–" not in repr(report)
    assert "<td>–</td>" not in Path("out/report.html").read_text("utf-8")


def test_a_figure_at_its_ceiling_is_explained(corpus):
    gramfold.build(corpus, "s.zarr", SMALL["one"], weights=(1, 100, 1))
    notes = " ".join(gramfold.focality("s.zarr").data["notes"])
    assert "The fitted accuracy of 'one' and 'one, random rotation' is at its ceiling" in notes
    assert "M_θ of 'one' and 'one, random rotation' is 1, the least possible" in notes


def test_a_report_never_replaces_its_probe(store):
    Path("out").mkdir()
    Path("out/report.json").write_text("kept")
    result = call("focality", store, "-o", "out", "--probe", "out/report.json", "out/report.json")
    assert (result.returncode, "is an input" in result.stderr) == (2, True)
    assert Path("out/report.json").read_text() == "kept"


@pytest.mark.parametrize("probe", ["train.csv", ["train.csv"]])
def test_a_probe_needs_two_files(store, probe):
    with pytest.raises(GramfoldError, match="a training and a test file"):
        gramfold.focality(store, probe=probe)


def test_an_even_span_has_no_centre(corpus):
    gramfold.build(corpus, "s.zarr", SMALL["one"], layers=(Layer(span=2, dim=4),))
    with pytest.warns(UserWarning, match="no centre word"):
        assert "fitted" not in gramfold.focality("s.zarr").data["models"]["one"]["model"]


def conllu(lines):
    row = "{}\t{}\t_\t{}" + "\t_" * 6 + "\n"
    return "".join(
        "# sent\n" + "".join(row.format(n, word, word[0]) for n, word in enumerate(line, 1)) + "\n"
        for line in lines
    )


PROBES = {
    "a.conllu": conllu,
    "a.tsv": lambda lines: "\n".join("".join(f"{w}\t{w[0]}\r\n" for w in line) for line in lines),
    "a.csv": lambda lines: "label;Text\n" + "".join(f"{x[0][0]};{x[0]} {x[0]}\n" for x in lines),
    "b.tsv": lambda lines: "".join(f"{' '.join(x[:1] * 5)}\t{x[0][0]}\n" for x in lines),
}


@pytest.mark.parametrize("name", PROBES)
def test_probes(store, text, name):
    lines = [line.split() for line in text.split("\n") if line]
    for part, some in (("train", lines[:400]), ("test", lines[400:600])):
        Path(part + name).write_bytes(PROBES[name](some).encode())
    data = gramfold.focality(store, models=["two"], probe=("train" + name, "test" + name)).data
    found = data["models"]["two"]["probe"]["model"]
    assert [row["label"] for row in found["labels"]] == list("abcdefgh")
    assert found["one_dimension"] > 0.65
    assert found["all_dimensions"] > 0.7 > data["probe_baselines"]["majority baseline"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("text,label\na b,x\nc d,x\n", "only one class, 'x'"),
        ("text,label\na b,x\nc d,\n", "line 3: the label is empty"),
        ("text,p,q\na b,x,1\nc d,y,2\n", "which column holds the label"),
        ("a\tX\nb\tY\n" * 9 + "c\n", "line 19: expected a token and its label"),
        ("".join(f"{'XY'[n % 2]}\tw{n}\n" for n in range(100)), "put the token first"),
    ],
)
def test_bad_probes(store, content, message):
    Path("p.txt").write_text(content)
    result = call("focality", store, "-o", "out", "--probe", "p.txt", "p.txt")
    assert (result.returncode, message in result.stderr) == (2, True)
