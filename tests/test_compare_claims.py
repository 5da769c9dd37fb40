"""What `compare` claims with its defaults is true, and its reports give nothing private away."""

import base64
import gzip
import html
import io
import json
import re
from pathlib import Path

import matplotlib
import numpy as np
import pandas as pd
import pytest
from helpers import SMALL, blocks_of, call
from test_compare import TOPICS, spelled, topical_lines

import gramfold

pytestmark = pytest.mark.filterwarnings("ignore:too few units", "ignore:.*(strat|unit.s. lie)")
WORDS = 5  # in each topic
POST = "w1 w2 w22 w42 w62 w82 w3 w23 w43 w63 w83 w4 w24 w44 w64 w84"


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    lines = spelled(topical_lines(np.random.default_rng(0), 2000, WORDS))
    return gramfold.build(lines, tmp_path_factory.mktemp("topics") / "m.zarr", "ppmi", dim=TOPICS)


def speeches(seed, count=160):
    """Each has pet words, so its lines are not independent. Chance decides its group."""
    random = np.random.default_rng(seed)
    speech = np.arange(count).repeat(random.integers(10, 25, count))
    lines, is_second = (
        topical_lines(random, len(speech), WORDS),
        (random.permutation(count) % 2)[speech],
    )
    lines[:, :2] = random.integers(TOPICS * WORDS, size=(count, 2))[speech]
    return pd.DataFrame({"speech": speech, "group": is_second.astype(str), "text": spelled(lines)})


def as_folders(rows):
    for (group, speech), own in rows.groupby(["group", "speech"]):
        Path(rows.attrs["name"], group).mkdir(parents=True, exist_ok=True)
        Path(rows.attrs["name"], group, f"{speech}.txt").write_text("\n".join(own.text))
    return {"groups": {group: Path(rows.attrs["name"], group) for group in "01"}}


def as_joined_files(rows):
    for group, own in rows.groupby("group"):
        Path(f"{group}.txt").write_text("\n".join(own.text))
    return {"groups": {group: f"{group}.txt" for group in "01"}}


def as_table(rows):
    return {"groups": rows[["group", "text"]], "by": "group"}


@pytest.mark.parametrize(
    ("form", "unit"), [(as_folders, "file"), (as_joined_files, "run"), (as_table, "run")]
)
def test_the_default_unit_is_safe(model, form, unit):
    alarms = []
    for seed in range(3):
        (rows := speeches(seed)).attrs["name"] = f"draw-{seed}"
        # The planted word has a topic for each group. The model lacks it, so it moves no other.
        topics = rows.text.str.split().str[5].str[1:].astype(int) % TOPICS
        rows.loc[topics == rows.group.astype(int), "text"] += " planted"
        words = [*model.words, "planted"]
        result = gramfold.compare(model, **form(rows), words=words, permutations=199)
        assert result.data["unit"] == unit
        assert f"none was given, so each {unit}" in repr(result)
        use, rates = (result.to_pandas(x).set_index("word").p for x in ("words", "frequency"))
        alarms.append([(p.drop("planted") <= 0.05).mean() for p in (use, rates)])
        assert use["planted"] <= 0.01
    assert np.mean(alarms, axis=0) == pytest.approx([0.05, 0.05], abs=0.035)


def test_runs_do_not_depend_on_the_blocks(model):
    rows = speeches(0, 24).assign(era=lambda rows: rows.speech % 3)
    options = {"by": "group", "within": "era", "words": ["w7", "w8"], "axes": {"a": ("w1", "w2")}}
    expected = gramfold.compare(model, rows, **options).data
    with blocks_of("200kB"):
        assert gramfold.compare(model, rows, **options).data == expected


@pytest.mark.parametrize(("unit", "size"), [("id", "64MB"), ("line", "100kB"), (None, "64MB")])
def test_copies_count_once(model, unit, size):
    lines = spelled(topical_lines(np.random.default_rng(1), 300, WORDS))
    once = pd.DataFrame({"town": ["east", "west"] * 151, "text": [*lines, POST, POST]})
    passed_on = [f"RT @reader{at}: {POST.upper()}! https://t.co/{at} #news" for at in range(10)]
    copies = [POST] * 10 + passed_on + [f"{POST} w9", f"w9 {POST}"]
    posts = pd.concat([once, pd.DataFrame({"town": "west", "text": copies})])
    with blocks_of(size):
        plain, copied = (
            gramfold.compare(model, rows.assign(id=range(len(rows))), "w1", unit, by="town")
            for rows in (once, posts)
        )
    assert (plain.data["corpus"]["copies"], copied.data["corpus"]["copies"]) == (0, 22)
    assert "Copies: 22 line(s) or row(s)" in repr(copied)
    assert len(copied.uses("w1")) == len(plain.uses("w1"))
    assert copied.data["words"][0]["p"] > 0.05
    if unit:  # the runs' lengths count the copies
        for table in ("words", "frequency"):
            pd.testing.assert_frame_equal(copied.to_pandas(table), plain.to_pandas(table))


def test_short_lines_and_a_units_own_repeats_are_no_copies(model):
    rows = speeches(0, 12)
    refrains = pd.concat([rows[:1]] * 3 + [rows.assign(text="w1 w2 w3 w4")[::20]])
    result = gramfold.compare(model, pd.concat([rows, refrains]), "w1", "speech", by="group")
    assert result.data["corpus"]["copies"] == 0


def test_no_rate_rests_on_too_few_uses_or_units(model):
    rows = speeches(0, 12).assign(
        group=lambda rows: rows.speech % 3 == 0, era=lambda x: x.speech // 3
    )
    rows.loc[0, "text"] += " whilst" + " boo" * 19
    rows.loc[rows.speech == 1, "text"] += " w0" * 2
    options = {"by": "group", "within": "era", "unit": "speech"}
    rates = gramfold.compare(model, rows, ["whilst", "boo", "w0"], **options).to_pandas("frequency")
    numbers = rates.set_index("word")[["log_ratio", "low", "high", "p", "q"]]
    assert numbers.drop("w0").isna().all(axis=None)
    assert (numbers.p["w0"] > 0.05).all()


def test_rates_are_controlled_as_their_ratio_is(model):
    """A says "w0" more in each era, but B speaks mostly in the era in which everybody says it."""
    rows = speeches(0, 24).assign(era=lambda rows: rows.speech // 12)
    rows["group"] = np.where((rows.speech % 6 == 0) == (rows.era == 1), "A", "B")
    rows["text"] += pd.Series(" w0", rows.index) * ((1 + 5 * rows.era) * (1 + (rows.group == "A")))
    for within, is_more in ((None, False), ("era", True)):
        result = gramfold.compare(model, rows, "w0", "speech", by="group", within=within)
        a, b = result.to_pandas("frequency").itertuples()
        assert (a.log_ratio > 0) == is_more
        assert np.log2(a.per_million / b.per_million) == pytest.approx(a.log_ratio, abs=1e-5)


def test_an_axis_is_net_of_the_whole_language(model):
    """The second group has the first pole's topic in all its lines, and gives w7 to that topic."""
    random = np.random.default_rng(0)
    first, second = (topical_lines(random, 3000, WORDS) for _ in range(2))
    second = np.select([second == 7, second == 88], [88, 7], second)
    second[:, [3, 8]] = 8 + TOPICS * random.integers(WORDS, size=(3000, 2))
    groups = {"first": spelled(first), "second": spelled(second)}
    axes = {"a": (["w8", "w28"], ["w9", "w29"])}
    result = gramfold.compare(model, groups, axes=axes, permutations=1)
    rows = result.to_pandas("axes").set_index(["group", "word"])
    moved = rows.loc["second"]
    assert 0.4 < (moved.difference > 0).mean() < 0.6
    assert moved.difference.idxmax() == "w7"
    assert moved.difference["w7"] > 5 * moved.baseline["w7"]
    assert (moved.q["w7"] < 0.001, moved.percentile["w7"] > 90) == (True, True)
    np.testing.assert_allclose(
        moved.position - rows.loc["first"].position, moved.difference, atol=1e-6
    )
    alone = gramfold.compare(model, groups, "w7", axes=axes).to_pandas("axes").iloc[1]
    assert (alone.difference, alone.baseline) == (moved.difference["w7"], moved.baseline["w7"])


def test_units_that_span_the_strata_are_never_counted_twice(model):
    rows = speeches(0, 24).assign(topic=lambda rows: rows.index % 2)
    with pytest.warns(UserWarning, match="each counts only with its part in the stratum"):
        corpus = gramfold.compare(model, rows, "w7", "speech", by="group", within="topic").data[
            "corpus"
        ]
    assert corpus["tested_units"] == corpus["units"] == 24
    assert corpus["tested_tokens"] / corpus["tokens"] == pytest.approx(0.5, abs=0.03)


def page_text(folder, element):
    page = Path(folder, "report.html").read_text("utf-8")
    inside = re.search(rf'<(\w+) id="{element}">(.*?)</\1>', page, re.S)[2]
    return " ".join(html.unescape(re.sub("<[^>]+>", " ", inside)).split())


def numbers_in(text):
    return [int(each.replace(",", "")) for each in re.findall(r"\b\d[\d,]*\b", text)]


def recount(model, table, within, tokenize, copies):
    """Run the party study on `table`, a row for each file, and count all that its page claims.

    `copies` are the lines that copy others, with the names of their files.
    """
    options = {"by": "party=Democratic,Republican", "unit": "president", "within": within}
    result = gramfold.compare(model, "speeches", metadata=table, permutations=19, **options)
    result.save("out")
    files = table[table.party.isin(["Democratic", "Republican"])].set_index("fileid")
    words = {
        name: tokenize(Path(f"speeches/{name}.txt").read_text("utf-8")) for name in files.index
    }
    files["tokens"] = pd.Series(words).map(len)
    left_out = copies.groupby("fileid").text.agg(lambda lines: tokenize(" ".join(lines)))
    files["own"] = files.tokens - left_out.map(len).reindex(files.index, fill_value=0)
    files["stratum"] = files.year // 20 * 20 if within else 0
    by_stratum = files.groupby(["party", "president", "stratum"]).own.sum()
    main = by_stratum.groupby(level=[0, 1]).idxmax().str[2]
    files["stratum"] = main[list(zip(files.party, files.president, strict=True))].to_numpy()
    tested = files[files.groupby("stratum").party.transform("nunique") == 2]
    units, tested_units = (len(x.groupby(["party", "president"])) for x in (files, tested))

    corpus, copied = [files.tokens.sum(), len(files)], [len(copies), left_out.map(len).sum()]
    share = round(100 - 100 * tested.own.sum() / files.tokens.sum())
    covered = [tested.own.sum(), len(tested), share, units - tested_units, units] * bool(within)
    unused = [
        x for start in sorted({*files.stratum} - {*tested.stratum}) for x in (start, start + 19)
    ]
    strata = [20, tested.stratum.nunique(), *unused] * bool(within)
    assert numbers_in(page_text("out", "design")) == [*corpus, units, *strata, *copied, *covered]
    method = re.sub(
        r"gramfold \S+|Each use of a word.*?²\)|\(19 perm.*?few\)|Intervals.*",
        "",
        page_text("out", "method"),
    )
    assert numbers_in(method) == [2, *corpus, 0, *copied, units, *[20] * bool(within), *covered]
    of_groups = [
        [own.president.nunique(), own.tokens.sum(), part.president.nunique(), part.own.sum()]
        for (_, own), (_, part) in zip(files.groupby("party"), tested.groupby("party"), strict=True)
    ]
    assert numbers_in(page_text("out", "groups")) == [*of_groups[0], *of_groups[1]]

    def counted(lists):
        uses = lists.explode().rename("word").reset_index().merge(tested.reset_index(), on="fileid")
        return uses.groupby(["word", "party"]).size().unstack(fill_value=0)

    uses = counted(pd.Series(words).rename_axis("fileid")).sub(counted(left_out), fill_value=0)
    uses = uses[uses.index.isin(list(model.words)) & (uses.sum(axis=1) > 0)]
    is_enough = (uses.sum(axis=1) >= 20) & (uses.min(axis=1) >= 5)
    rows, rates = result.to_pandas().set_index("word"), result.to_pandas("frequency")
    assert dict(rows.uses_Democratic) == dict(uses.Democratic[is_enough])
    found = [
        [x.query("q <= 0.05").word.nunique(), x.dropna(subset="p").word.nunique()]
        for x in (rows.reset_index(), rates)
    ]
    findings = page_text("out", "findings").replace("0.05", "")
    too_rare = [(~is_enough).sum(), 20, 5] * (not is_enough.all())
    assert numbers_in(findings) == [*found[0], *found[1], *too_rare]
    return result


@pytest.mark.parametrize("within", [None, "year/20"])
def test_every_number_of_the_first_screen_and_the_method_is_recounted(model, within):
    rows = speeches(0, 30)
    parties = ["Whig", "Democratic", "Democratic", "Republican", "Republican", "Democratic"] * 2
    table = pd.DataFrame(
        {"fileid": [f"s{at}" for at in range(30)], "year": 1903 + 4 * np.arange(30)}
    )
    table = table.assign(
        president=table.index // 3, party=lambda x: x.president.map(parties.__getitem__)
    )
    copies = pd.DataFrame({"fileid": ["s8", "s16"], "text": rows.text[rows.speech == 3].iloc[0]})
    Path("speeches").mkdir()
    for speech, own in rows.groupby("speech"):
        lines = [*own.text, *copies.text[copies.fileid == f"s{speech}"]]
        Path(f"speeches/s{speech}.txt").write_text(
            "\n".join(lines).replace("w99", "w98" if speech else "w99")
        )
    copies["fileid"] = ["s3", "s8"]  # s16 is read first
    result = recount(model, table, within, str.split, copies)
    for row in result.data["words"]:
        assert all(a <= b for a, b in zip(row["uses_in_units"], row["uses"], strict=True))


def test_files_are_read_as_the_models_were(text):
    lines = [f"[note] {line}" for line in text.splitlines()[:600]]
    for at, name in enumerate("ab"):
        Path(name).mkdir()
        rows = pd.DataFrame({"text": "zz", "body": lines[at::2]})
        rows.to_csv(f"{name}/rows.csv", index=False)
        rows.assign(body="secret words").to_csv(f"{name}/private.csv", index=False)
    reading = {"text_field": "body", "exclude": "private*", "drop": r"\[note\]"}
    built = gramfold.build(["a", "b"], "m.zarr", SMALL["ppmi"], **reading)
    groups, words = {"a": "a", "b": "b"}, ["a0", "note", "secret", "zz"]

    def used(**options):
        return set(
            gramfold.compare(built, groups, words, **options).to_pandas().query("uses > 0").word
        )

    assert used() == {"a0"}
    assert used(drop="") == {"a0", "note"}


@pytest.mark.parametrize("form", ["metadata", "arguments"])
def test_a_report_names_no_folder_and_no_pattern(model, form, tmp_path):
    """A file's name stands only where a passage cites it."""
    rows, home = speeches(0, 12), tmp_path / "MARKER-home"
    for (group, speech), own in rows.groupby(["group", "speech"]):
        (folder := home / "MARKER-corpus" / group).mkdir(parents=True, exist_ok=True)
        (folder / f"CITED-{speech}.txt").write_text("\n".join(own.text + " MARKER-dropped"))
    (folder / "MARKER-excluded.txt").write_text("w1 MARKER")
    gramfold.export(model, vectors := home / "vectors.vec")
    flags = [
        "--drop",
        "MARKER-d\\w+",
        "--exclude",
        "MARKER-ex*",
        "--axis",
        "w1:w2",
        "--unit",
        "file",
    ]
    corpus = [home / "MARKER-corpus" / group for group in "01"]
    if form == "metadata":
        (folder / "MARKER-unlisted.txt").write_text("w1 w2")
        table = rows.drop_duplicates("speech").assign(
            file=lambda x: "CITED-" + x.speech.astype(str)
        )
        table = pd.concat([table, table[:1].assign(file="MARKER-lost")])[["file", "group"]]
        table.to_csv(home / "MARKER.csv", index=False)
        corpus = [home / "MARKER-corpus", "--metadata", home / "MARKER.csv", "--by", "group"]
    done = call("compare", vectors, *corpus, *flags, "--words", "w1", "w7", "-o", home / "out")
    assert done.returncode == 0
    assert ("MARKER-unlisted" in done.stderr) == (form == "metadata")

    files = {path.name: path.read_text("utf-8") for path in (home / "out").iterdir()}
    packed = re.search(r'id="data"[^>]*>([^<]+)', files["report.html"])[1]
    script = json.loads(gzip.decompress(base64.b64decode(packed)))
    saved = json.loads(files.pop("report.json"))
    cited = {passage["file"] for passage in saved["passages"]}
    assert all(re.fullmatch(r"([01]/)?CITED-\d+\.txt", name) for name in cited)
    passages = [
        files.pop("report-passages.csv"),
        script["tables"].pop("passages"),
        saved.pop("passages"),
    ]
    assert "marker" not in str(passages).lower()
    assert not re.search(
        "(?i)marker|cited-|" + re.escape(tmp_path.name), str([files, script, saved])
    )

    groups = {group: home / "MARKER-corpus" / group for group in "01"}
    result = gramfold.compare(
        model, groups, "w7", "file", axes={"a": ("w1", "w2")}, drop="MARKER\\S+"
    )
    for figure in (gramfold.plots.frequency(result), gramfold.plots.axis(result, "a")):
        with matplotlib.rc_context({"svg.fonttype": "none"}):
            figure.savefig(drawing := io.StringIO(), format="svg")
        assert not re.search("MARKER|CITED", drawing.getvalue())
