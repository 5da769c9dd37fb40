"""A word's uses, senses and shared contexts, and `gramfold word`."""

import json
import math
import pickle
import zipfile
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import ROOT, SMALL, blocks_of, call, made_up_text

import gramfold
from gramfold import GramfoldError

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
ALL = 10**6


def plain_uses(files, phrase):
    run, rows = phrase.split(), []
    for name, text in files.items():
        for number, tokens in enumerate(map(str.split, text.splitlines()), 1):
            for at in range(len(tokens)):
                if tokens[at : at + len(run)] == run:
                    left, right = tokens[:at][-20:], tokens[at + len(run) :][:20]
                    rows.append((" ".join(left), phrase, " ".join(right), f"{name}, line {number}"))
    return rows


def write(files, folder):
    for name, text in files.items():
        Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
        Path(folder, name).write_text(text, "utf-8", newline="")


@pytest.mark.parametrize("block", ["100kB", "8MB"])
def test_uses_and_their_sources_are_those_of_a_plain_search(block):
    files = {
        "a.txt": made_up_text(300, seed=1) + "once in all the text",
        "empty.txt": "",
        "sub/b.txt": made_up_text(7000, seed=2).replace("\n", "\r\n"),
        "sub/long.txt": made_up_text(50, seed=3).replace("\n", " "),
    }
    write(files, "private")
    with blocks_of(block):
        model = gramfold.build(Path("private").resolve(), "s.zarr", SMALL["ppmi"])
    for phrase in ("a0", "h49", "once", "text", "a0 a1"):
        assert model.uses(phrase, ALL) == plain_uses(files, phrase)
    sample = model.uses("A0")
    assert len(sample) == 20
    assert sample == [row for row in plain_uses(files, "a0") if row in sample]
    assert sample == pickle.loads(pickle.dumps(model)).uses("a0")
    gramfold.export(model, "m.gramfold")
    assert b"long.txt" not in Path("m.gramfold").read_bytes()
    assert "private" not in Path("s.zarr/models/ppmi/sources/zarr.json").read_text()


def test_a_question_reads_only_a_part_of_a_long_text():
    line = "the " * 63 + "\n"
    Path("long.txt").write_text("first of all\n" + line * 2**17 + "the very last")
    recipe = SMALL["ppmi"].replace(window=1, min_count=1, dim=2)
    with blocks_of("32MB"):
        gramfold.build("long.txt", "s.zarr", recipe)
    chunks = sorted(Path("s.zarr/stages").glob("segment-*/ids/c/*"), key=lambda x: int(x.name))
    assert gramfold.load("s.zarr").uses("the very")[0][3] == f"long.txt, line {2**17 + 2}"
    chunks[len(chunks) // 2].unlink()
    assert gramfold.load("s.zarr").uses("first") == [("", "first", "of all", "long.txt, line 1")]


def test_a_source_follows_a_renamed_file_and_lines_that_end_in_cr():
    write({"a.txt": made_up_text(9000).replace("\n", "\r") + "a0 qq"}, "texts")
    assert gramfold.build("texts", "s", SMALL["ppmi"]).uses("qq")[0][3] == "a.txt, line 9001"
    Path("texts/a.txt").rename("texts/b.txt")
    renewed = gramfold.build("texts", "s", SMALL["ppmi"], overwrite=True)
    assert renewed.uses("qq")[0][3] == "b.txt, line 9001"


def test_sources_after_updates_and_of_other_kinds_of_text(text):
    write(
        {"2019/a.txt": text, "2020/a.txt": "a0 qq\n", "t.csv": 'id,text\n1,b0\n2,"qq a0\nb1"\n'},
        ".",
    )
    gramfold.build([Path("2019/a.txt").resolve(), Path("2020/a.txt").resolve()], "s", SMALL["ppmi"])
    gramfold.update("s", "t.csv", overwrite=True)
    gramfold.update("s", iter(["b0", "", "c0 qq"]), overwrite=True)
    Path("2019/a.txt").write_text(text + "d0 qq\n")
    assert gramfold.update("s", "2019", overwrite=True).uses("qq") == [
        ("a0", "qq", "", "2020/a.txt, line 1"),
        ("", "qq", "a0", "t.csv, record 2"),
        ("c0", "qq", "", "the given lines, line 3"),
        ("d0", "qq", "", "a.txt (added part), line 1"),
    ]


@pytest.mark.parametrize("archive", ["format-1-rare-words", "format-2", "release-c3553e5"])
def test_stores_of_earlier_releases_answer_without_sources(archive):
    with zipfile.ZipFile(ROOT / f"tests/frozen/{archive}.zip") as frozen:
        frozen.extractall()
    records = list(Path().glob("**/models/*/zarr.json"))
    assert records
    for record in records:
        model = gramfold.load(record.parents[2], record.parent.name)
        uses = model.uses(model.words[3], ALL)
        assert len(uses) == model.word_counts[3]
        assert {source for *_, source in uses} == {None}
        assert "source" not in str(uses)


def topical_lines(count, seed):
    """Three topics. "bank" is used in the first two, and "coin" in the first alone."""
    random = np.random.default_rng(seed)
    for topic in random.choice(["money", "river", "music"], count, p=[0.5, 0.25, 0.25]):
        tokens = [f"{random.choice([topic, topic, 'any'])}{random.integers(30)}" for _ in range(12)]
        own = {"money": ["bank", "coin", "pay"], "river": ["bank", "reed", "ford"]}
        tokens.insert(random.integers(12), random.choice(own.get(topic, ["tune"])))
        yield topic, " ".join(tokens)


@pytest.fixture(scope="module")
def topical(tmp_path_factory):
    store, lines = tmp_path_factory.mktemp("senses"), [x for _, x in topical_lines(3000, 0)]
    gramfold.build([*lines, "bank", "seldom any1"], store, "ppmi", dim=8, min_count=2)
    return store


def test_planted_senses_are_found_and_one_meaning_gets_one_sense(topical):
    model = gramfold.load(topical)
    senses = model.senses("bank")
    assert senses.columns == ("sense", "share", "words", "example")
    assert [row[:2] for row in senses] == [
        (1, pytest.approx(2 / 3, abs=0.05)),
        (2, pytest.approx(1 / 3, abs=0.05)),
    ]
    for (sense, _, words, example), topic in zip(senses, ["money", "river"], strict=True):
        assert all(word.startswith(topic) for word in words)
        assert topic in example
        uses = model.uses("bank", 15, sense=sense)
        assert [topic in left + right for left, _, right, _ in uses] == [True] * 15
    for word in ("coin", "tune", "reed"):
        assert [row[:2] for row in model.senses(word)] == [(1, 1.0)]
    assert pickle.loads(pickle.dumps(senses)) == senses

    new = list(topical_lines(200, 1))
    expected = [{"money": 1, "river": 2}[topic] if "bank" in x else None for topic, x in new]
    assert senses.assign([line for _, line in new]) == expected
    first_counts = "river1 Bank river2" + " zz" * 30 + " money1 bank money2"
    assert senses.assign([first_counts, "bank", "", "zz bank"]) == [2, None, None, None]


def test_near_keeps_the_uses_that_are_like_another_word(topical):
    model = gramfold.load(topical)
    for near, topic in [("reed", "river"), ("coin", "money")]:
        uses = model.uses("bank", 30, near=near)
        assert [topic in left + right for left, _, right, _ in uses] == [True] * 30


def test_shared_contexts_are_those_of_a_plain_count(store, text):
    model, lines = gramfold.load(store, "ppmi"), [line.split() for line in text.splitlines()]
    everywhere, reach = Counter(text.split()), model.recipe.window

    def strengths(word):
        near = Counter()
        for line in lines:
            for at in (at for at, token in enumerate(line) if token == word):
                near.update(line[max(at - reach, 0) : at] + line[at + 1 : at + 1 + reach])
        shares = {key: count / near.total() for key, count in near.items() if key in model}
        ratios = {key: shares[key] * everywhere.total() / everywhere[key] for key in shares}
        return {key: math.sqrt(shares[key]) * math.log(ratios[key]) for key in shares}

    first, second = strengths("a0"), strengths("a1")
    shared = {key: min(first[key], second[key]) for key in first.keys() & second.keys()}
    expected = {key: x for key, x in shared.items() if x > 0 and key not in ("a0", "a1")}
    found = model.shared_contexts("a0", "a1", ALL)
    assert dict(found) == pytest.approx(expected)
    assert model.shared_contexts("a1", "a0") == sorted(found, key=lambda row: -row[1])[:10]


@pytest.mark.parametrize(
    ("ask", "message"),
    [
        (lambda m: m.uses("bnak"), "does not occur.*did you mean 'bank'"),
        (lambda m: m.uses("bank tune"), "does not occur"),
        (lambda m: m.uses(""), "expected one word or term"),
        (lambda m: m.uses("bank", 0), "n.* must be"),
        (lambda m: m.uses("bank", sense=3), "has 2 sense"),
        (lambda m: m.uses("bank", sense=0), "sense.* must be"),
        (lambda m: m.uses("bank", near="zz"), "not in the vocabulary"),
        (lambda m: m.senses("seldom"), "has 1 use.* need 40"),
        (lambda m: m.senses("bank").assign(["no such word"]), "does not occur"),
        (lambda m: m.senses("bank").assign("a river bank"), "put a line of text in a list"),
        (lambda m: m.shared_contexts("seldom", "seldom any1"), "share no context"),
    ],
)
def test_a_question_without_an_answer_is_an_error(topical, ask, message):
    with pytest.raises(GramfoldError, match=message):
        ask(gramfold.load(topical))


@pytest.mark.parametrize(("name", "remedy"), [("m.gramfold", "store"), ("m.vec", "build a model")])
def test_a_model_without_text_says_what_it_needs(topical, name, remedy):
    gramfold.export(gramfold.load(topical), name)
    model = gramfold.load(name)
    for ask in (model.uses, model.senses, lambda word: model.shared_contexts(word, "coin")):
        with pytest.raises(GramfoldError, match=f"has no text.*{remedy}"):
            ask("bank")
    shown = call("word", name, "bank")
    assert (shown.returncode, "cosine" in shown.stdout, remedy in shown.stdout) == (0, True, True)


def test_the_command_shows_a_word_on_one_screen(topical):
    model = gramfold.load(topical)
    found = json.loads(call("word", topical, "Bank", "--json").stdout)
    assert found["count"] == len(model.uses("bank", ALL))
    assert found["neighbors"] == model.neighbors("bank", 8).to_records()
    assert found["senses"] == model.senses("bank").to_records()
    assert found["uses"] == model.uses("bank", 8).to_records()
    lines = call("word", topical, "bank").stdout.splitlines()
    assert len(lines) <= 40
    assert len({line.index("  bank  ") for line in lines[-8:]}) == 1

    rare = json.loads(call("word", topical, "seldom", "--json").stdout)
    assert (rare["count"], rare["neighbors"], rare["senses"]) == (1, None, None)
    assert set(rare["missing"]) == {"neighbors", "senses"}
    assert call("word", topical, "bnak").returncode == 2
    assert call("word", topical, "bank", "--sense", "3").returncode == 2


def test_a_model_of_phrases_has_uses_too(store, text):
    model = gramfold.load(store, "one")
    assert len(model.uses("a0", ALL)) == text.split().count("a0")
    phrase = model.keys[0]
    found = json.loads(call("word", store, "--model", "one", *phrase.split(), "--json").stdout)
    assert found["count"] == len(plain_uses({"": text}, phrase))
    assert found["neighbors"] == model.neighbors(phrase, 8).to_records()


def test_a_comparison_gives_each_senses_share_in_each_group(topical):
    gramfold.export(gramfold.load(topical), "m.gramfold")
    lines = list(topical_lines(2400, 2))
    early = [line for topic, line in lines[:1200]]
    late = [
        line for at, (topic, line) in enumerate(lines[1200:]) if topic != "money" or at % 5 == 0
    ]
    groups, named = {"early": early, "late": late}, ["bank", {"cash": ["coin", "pay"]}]
    result = gramfold.compare("m.gramfold", groups, named, unit="line")
    table = result.to_pandas("senses")
    assert table[table.word == "cash"].share.tolist() == pytest.approx([1, 1])
    for row in (bank := table[table.word == "bank"]).itertuples():
        topic, uses = row.words[:5], [line for line in groups[row.group] if "bank" in line]
        assert row.share == pytest.approx(np.mean([topic in line for line in uses]), abs=0.02)
        assert row.share - 0.12 < row.low < row.share < row.high < row.share + 0.12
    assert sorted(bank.words.str[:5]) == ["money", "money", "river", "river"]
    assert f"({row.low:.2f} to {row.high:.2f})" in str(result)
    result.save("report")
    pd.testing.assert_frame_equal(pd.read_csv("report/report-senses.csv"), table)
    with blocks_of("20kB"):
        again = gramfold.compare("m.gramfold", groups, named, unit="line")
    assert again.data["senses"] == result.data["senses"]
    assert gramfold.compare("m.gramfold", groups, unit="line").data["senses"] == []
