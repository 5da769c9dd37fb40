"""Strata, frequencies, axes, sets, baselines and single uses, as a user of `compare` asks them."""

import json
import os
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import reference_compare as reference
from helpers import blocks_of, call
from test_compare import TOPICS, replace, spelled, topical_lines

import gramfold
from gramfold import GramfoldError

WORDS = 5  # in each topic


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    lines = spelled(topical_lines(np.random.default_rng(0), 2000, WORDS))
    return gramfold.build(lines, tmp_path_factory.mktemp("topics") / "m.zarr", "ppmi", dim=TOPICS)


@pytest.fixture(scope="module")
def talks():
    """The period moves w1 and makes w10 rare. The party mostly follows it, and does w3 and w14."""
    random, talk = np.random.default_rng(0), np.arange(48).repeat(60)
    lines, is_late = topical_lines(random, len(talk), WORDS), talk >= 24
    is_b = is_late != (talk % 6 == 0)
    for is_affected, moved, rarer in ((is_late, 1, 10), (is_b, 3, 14)):
        own = lines[is_affected]
        own[(own == rarer) & (random.random(own.shape) < 0.75)] = -1
        replace(random, own, moved, 0.3)
        lines[is_affected] = own
    columns = {"talk": [f"t{at}" for at in talk], "year": 1976 + talk}
    return pd.DataFrame(columns | {"party": np.where(is_b, "B", "A"), "text": spelled(lines)})


def compared(model, talks, words=("w1", "w10", "w3", "w14"), **options):
    options = {"by": "party", "unit": "talk", "text_field": "text", "permutations": 199} | options
    return gramfold.compare(model, talks, words, **options)


def significant(result, table):
    return set(result.to_pandas(table).query("p <= 0.01").word)


def test_strata_remove_what_the_period_explains_and_keep_the_rest(model, talks):
    axes = {"topics": (["w21", "w23"], ["w22", "w24"])}
    naive, controlled = (compared(model, talks, within=x, axes=axes) for x in (None, "year:2000"))
    for table, of_period, of_party in (
        ("words", "w1", "w3"),
        ("axes", "w1", "w3"),
        ("frequency", "w10", "w14"),
    ):
        assert {of_period, of_party} <= significant(naive, table)
        assert {of_period, of_party} & significant(controlled, table) == {of_party}
    strata = controlled.data["strata"]
    assert [(x["name"], x["units"]) for x in strata] == [
        ("before 2000", [20, 4]),
        ("from 2000", [4, 20]),
    ]


@pytest.mark.parametrize("unit", ["line", "talk"])
def test_frequencies_are_the_counts_whatever_the_blocks(model, talks, unit):
    found = compared(model, talks, None, unit=unit, permutations=1).to_pandas("frequency")
    with blocks_of("300kB"):
        again = compared(model, talks, ["w14"], unit=unit, permutations=1).to_pandas("frequency")
    columns = ["word", "group", "per_million", "log_ratio", "low", "high", "p"]
    assert found[columns][:2].equals(again[columns])  # and the planted word leads the table
    tokens = talks.assign(word=talks.text.str.split()).explode("word")
    rates = 1e6 * pd.crosstab(tokens.word, tokens.party, normalize="columns")
    own = found[found.group == "A"].set_index("word").loc[rates.index]
    np.testing.assert_allclose(own.per_million, rates.A)
    np.testing.assert_allclose(own.log_ratio, np.log2(rates.A / rates.B), atol=1e-6)


def test_a_group_of_one_unit_costs_the_others_no_power(model, talks):
    talks = talks.assign(party=talks.party.where(talks.talk != "t1", "C"))
    with pytest.warns(UserWarning, match="only one"):
        rows = compared(model, talks, ["w14"]).to_pandas("frequency").set_index("group")
    assert rows.p["B"] < 1e-6
    assert np.isnan(rows.p["C"])


def test_a_word_of_one_group_has_a_frequency(model, talks):
    talks = talks.assign(text=talks.text.where(talks.party == "A", talks.text + " novel"))
    rows = compared(model, talks, ["novel", "never"]).to_pandas("frequency").set_index("group")
    assert rows.query("word == 'novel'").low["B"] > 5
    assert rows.query("word == 'never'").p.isna().all()


def test_a_position_is_the_cosine_of_what_infer_gives(model, talks):
    """Both groups have all the other text, so their whole language does not differ."""
    has_word = talks.text.str.contains(r"\bw3\b")
    talks = pd.concat([talks[has_word], *(talks[~has_word].assign(party=x) for x in "AB")])
    poles = ["w23", "w43"], ["w24"]
    result = compared(model, talks, ["w3"], unit="line", axes={"a": poles})
    first, second = (model.transform(pole) for pole in poles)
    first, second = ((x.T / np.linalg.norm(x, axis=1)).mean(axis=1) for x in (first, second))
    axis = (first - second) / np.linalg.norm(first - second)
    for row in result.to_pandas("axes").itertuples():
        cosine = model.infer("w3", list(talks.text[talks.party == row.group])) @ axis
        assert 0.99 < row.position / cosine < 1.03  # noise is taken off the vector's length
        assert row.low < row.position < row.high


def test_sets_and_patterns_count_as_one_word(model, talks):
    words = [{"odd": ["w1", "W21", "w1 w41"]}, "w9*"]
    result = compared(model, talks, words)
    tokens = talks.text.str.split().explode().value_counts()
    rows, matched = result.to_pandas().set_index("word"), result.data["matched"]
    assert rows.uses["odd"] == tokens["w1"] + tokens["w21"]
    assert {x["word"]: x["uses"] for x in matched["w9*"]} == dict(tokens.filter(regex="^w9"))
    assert {x["word"] for x in matched["odd"]} == {"w1", "w21", "w1 w41"}
    merged = talks.assign(text=talks.text.str.replace(r"\bw9\d?\b", "merged", regex=True))
    alone = compared(model, merged, "merged").data["words"][0]
    assert rows.change["w9*"] == pytest.approx(alone["change"], abs=1e-6)
    assert result.to_pandas("passages").query("word == 'w9*'").use.str.startswith("w9").all()
    assert len(result.uses("odd")) == rows.uses["odd"]


def test_named_words_have_the_baseline_that_they_have_among_all(model, talks):
    options = {"by": "year/20", "reference": "2000", "permutations": 9}
    named, every = (compared(model, talks, words, **options) for words in (["w1"], None))
    columns = ["relative_change", "baseline", "percentile"]
    rows = every.to_pandas().set_index("word")
    assert list(named.to_pandas()[columns].iloc[0]) == list(rows[columns].loc["w1"])
    assert rows.baseline["w1"] == pytest.approx(rows.relative_change.drop("w1").median())
    assert sorted(rows["rank"]) == list(range(1, len(rows) + 1))
    curves = every.to_pandas("trajectory")
    assert set(curves.start) == {"2000–2019"}
    early = curves[curves.group == "1980–1999"].set_index("word")
    assert early.from_first_low["w1"] > 10 * abs(early.baseline["w1"])
    assert early.baseline["w1"] == pytest.approx(early.from_first.drop("w1").median())
    assert [(x["first"], x["last"]) for x in named.data["groups"]][::3] == [
        ("1976", "1979"),
        ("2020", "2023"),
    ]


def test_uses_are_the_references_vectors(model, talks):
    talks = talks.set_index("row " + talks.index.astype(str))
    result = pickle.loads(pickle.dumps(compared(model, talks, ["w1"])))
    uses, words = result.uses("W7"), list(model.words)
    vectors = dict(zip(words, model.transform(words).astype(float), strict=True))
    frequencies = dict(zip(words, model.word_counts / model.word_counts.sum(), strict=True))
    expected = [
        (row.party, row.talk, vector)
        for row in talks.itertuples()
        for vector in reference.use_vectors(row.text.split(), ["w7"], vectors, frequencies)
    ]
    assert list(zip(uses.group, uses.unit, strict=True)) == [each[:2] for each in expected]
    np.testing.assert_allclose(np.stack(uses.vector), [each[2] for each in expected], atol=1e-5)
    for passage in result.data["passages"]:
        row = talks.loc[passage["label"]]
        assert (passage["group"], passage["unit"]) == (row.party, row.talk)
        assert passage["before"] + passage["use"] + passage["after"] == row.text
    once = gramfold.compare(model, {"a": iter(talks.text[:99]), "b": talks.text[99:198]}, "w1")
    with pytest.raises(GramfoldError, match="only once"):
        once.uses("w1")


def test_few_regroupings_are_all_tried(model, talks):
    talks = talks[talks.year.between(1992, 2007)]
    one, other = (
        compared(model, talks, "w1", by="year:2000", seed=x).data["words"] for x in (0, 1)
    )
    assert one == other
    assert (one[0]["units"], one[0]["permutations"]) == ([8, 8], 12870)
    assert one[0]["p"] < 0.001


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"within": "talk"}, r"no stratum with two groups \(t0 has only B.*wider strata"),
        ({"within": "year/0"}, "`within` 'year/0'"),
        ({"axes": {"a": (["w1"], ["zz", "yy"])}}, "pole without a word that the model knows: 'zz'"),
        ({"axes": {"a": ["w1", "w2", "w3"]}}, "needs two poles"),
        ({"axes": {"a": ("w1", "W1")}}, "are alike"),
        ({"words": ["zz*"]}, r"'zz\*' matches no word"),
        ({"words": {"set": []}}, "needs a name and words"),
        ({"words": ["w1", {"w1": ["w1", "w2"]}]}, "names two different things"),
        ({"reference": "C"}, "choose one of A, B"),
    ],
)
def test_refusals(model, talks, options, message):
    with pytest.raises(GramfoldError, match=message):
        compared(model, talks[::10], **options)


def test_useless_strata_and_straddling_units_are_named(model, talks):
    talks = talks.assign(talk=talks.talk.replace("t4", "t3"))
    with pytest.warns(UserWarning, match="strat|lacks"):
        data = compared(model, talks, "w1", within="year/4", axes={"a": ("w2", ["w3", "zz"])}).data
    useless, straddling, unknown = data["warnings"]
    assert "4 of the 12 strata hold one group only" in useless
    assert "1984–1987" in useless
    assert straddling.endswith("as a whole in the stratum that holds most of its text: t3")
    assert "lacks 'zz'" in unknown
    assert sum(sum(stratum["units"]) for stratum in data["strata"]) == 47


def test_wrapped_lines_are_noticed(model, talks):
    lines = list(talks.text[:300])
    wrapped = [" ".join(half) for line in lines for half in np.array_split(line.split(), 2)]
    with pytest.warns(UserWarning, match="lines of wrapped are shorter.*`paragraphs`"):
        gramfold.compare(model, {"whole": lines, "wrapped": wrapped}, "w1")


@pytest.fixture
def files(model, talks):
    Path("talks").mkdir()
    for name, rows in talks.groupby("talk"):
        Path(f"talks/{name}.txt").write_text("\n".join(rows.text[:20]))
    table = talks.drop(columns="text").drop_duplicates()
    table.assign(room=table.year * 7 % 5, era=table.year // 2000).to_csv("meta.csv", index=False)
    gramfold.export(model, "model.gramfold")

    def command(*flags):
        corpus = "talks", "--metadata", "meta.csv", "--unit", "file"
        done = call("compare", "model.gramfold", *corpus, "-o", "out", "--json", *flags)
        return json.loads(done.stdout)

    return command


def test_a_column_that_decides_the_groups_is_named(files):
    assert not files("--by", "room", "--words", "w1")["warnings"]
    (warning,) = files("--by", "year:2000", "--words", "w1")["warnings"]
    assert warning.startswith("era all but decides the groups")
    assert "`within='era/20'`" in warning


def test_the_command_takes_every_flag(files):
    words = "--words", "odd=w1,w21", "w9*", "--axis", "w2,w3:w4", "--axis", "w5:w6"
    data = files("--by", "party", "--by", "year:2000", "--within", "room", *words)
    assert [group["name"] for group in data["groups"]][:2] == ["A, before 2000", "A, from 2000"]
    assert (data["by"], data["within"]) == ("party, year:2000", ["room"])
    assert set(data["matched"]) == {"odd", "w9*"}
    assert data["poles"] == {"w2,w3:w4": [["w2", "w3"], ["w4"]], "w5:w6": [["w5"], ["w6"]]}


@pytest.mark.skipif(os.name == "nt", reason="Windows allows no such names")
def test_a_files_name_reaches_no_row_raw(model, talks):
    for group in "ab":
        Path(group).mkdir()
        Path(f"{group}/x\n\x1b[31m.txt").write_text("\n".join(talks.text[:200]))
    result = gramfold.compare(model, {"a": "a", "b": "b"}, "w1")
    cited = [*result.to_pandas("passages")[["file", "source"]].stack(), *result.uses("w1").source]
    assert cited
    assert all(text.isprintable() for text in cited)
