"""What `compare` accepts, what it says about bad input, and what it writes."""

import json
import tarfile
import warnings
from pathlib import Path

import pandas as pd
import pytest
from helpers import call, files_below

import gramfold
from gramfold import GramfoldError

WORDS = ["a0", "b0"]


@pytest.fixture(scope="module")
def model(store):
    return gramfold.load(store, "ppmi")


@pytest.fixture
def speeches(text):
    """Twelve files with a row each in meta.csv, and the same as one table."""
    Path("texts").mkdir()
    rows = []
    for at in range(12):
        lines = text.splitlines()[at * 40 : at * 40 + 40]
        Path(f"texts/s{at:02}.txt").write_text("\n".join(lines) + "\n")
        party = "Left" if at < 6 else "Right"
        rows.append({"year": 1885 + 3 * at, "id": f"s{at:02}", "party": party, "text": lines})
    frame = pd.DataFrame(rows)
    frame.drop(columns="text").to_csv("meta.csv", index=False)
    return frame.explode("text")


def compared(model, corpus="texts", **options):
    """The result's data, with its warnings as they were raised: those name the files too."""
    options = {
        "words": WORDS,
        "permutations": 99,
        "by": "party",
        "metadata": "meta.csv",
        "unit": "line",
    } | options
    with warnings.catch_warnings(record=True) as raised:
        warnings.simplefilter("always", UserWarning)
        data = gramfold.compare(model, corpus, **options).data
    told = [str(each.message) for each in raised]
    whole = [next(each for each in told if each.startswith(start)) for start in data["warnings"]]
    return data | {"warnings": whole}


def group_units(data):
    return {group["name"]: group["units"] for group in data["groups"]}


def test_every_way_to_give_the_groups_agrees(model, speeches):
    files = sorted(Path("texts").iterdir())
    speeches.to_csv("all.csv", index=False)
    with tarfile.open("texts.tar.gz", "w:gz") as archive:
        archive.add("texts")
    plain = {"by": None, "metadata": None}
    lines = {party: list(rows.text) for party, rows in speeches.groupby("party")}
    expected = compared(model)
    assert not expected["warnings"]
    for data in (
        compared(model, "texts.tar.gz"),
        compared(model, "all.csv", metadata=None),
        compared(model, speeches, metadata=None, text_field="text"),
        compared(model, {"Left": files[:6], "Right": files[6:]}, **plain),
        compared(model, lines, **plain),
        compared(model, {k: [line.split() for line in v] for k, v in lines.items()}, **plain),
    ):
        assert (data["groups"], data["words"]) == (expected["groups"], expected["words"])
    by_file, by_column = (
        compared(model, unit="file"),
        compared(model, "all.csv", metadata=None, unit="id"),
    )
    assert group_units(by_file) == group_units(by_column) == {"Left": 6, "Right": 6}
    changes = [[row["change"] for row in data["words"]] for data in (by_file, by_column)]
    assert changes[0] == pytest.approx(changes[1], abs=1e-6)


@pytest.mark.parametrize(
    "respell",
    [
        lambda table: table.replace(",s", ",texts/s").replace(",Left", ".txt,Left"),
        lambda table: table.replace(",s", ",.\\texts\\S").replace(",Right", ".TXT.gz,Right"),
        lambda table: "\ufeff" + table.replace(",", ";").replace("\n", "\r\n\r\n"),
        lambda table: "Speeches,,\n,,\n" + table.replace("party", " Party "),
        lambda table: table.replace("s03,Left", "s03, left ") + "1885,s00,Left\n",
    ],
)
def test_metadata_as_people_save_it(model, speeches, respell):
    expected = compared(model)
    Path("meta.csv").write_bytes(respell(Path("meta.csv").read_text()).encode())
    assert compared(model) == expected


def test_what_does_not_match_is_named(model, speeches):
    table = Path("meta.csv").read_text().replace("s00", "lost").replace("s01,Left", "s01,")
    Path("meta.csv").write_text(table)
    data = compared(model, by="party=Right,Green,left", unit="file")
    assert group_units(data) == {"Right": 6, "left": 4}
    unlisted, unused, blank, empty = data["warnings"]
    assert "no row in the metadata, and were left out: texts/s00.txt" in unlisted
    assert "were ignored: lost (line 2)" in unused
    assert "no value for party, and were left out: in texts/s01.txt" in blank
    assert "empty, and were left out: Green" in empty


def test_a_row_for_another_folder_is_no_match(model, speeches):
    Path("meta.csv").write_text(Path("meta.csv").read_text().replace("s00", "other/s00.txt"))
    assert "texts/s00.txt" in compared(model)["warnings"][0]


def test_a_unit_in_two_groups_is_named_and_split(model, speeches):
    data = compared(model, by="year:1900", unit="party")
    assert group_units(data) == {"before 1900": 1, "from 1900": 2}
    assert "unit of its own: Left (before 1900, from 1900)" in data["warnings"][0]
    assert "too few units" in data["warnings"][1]
    assert data["words"][0]["reason"].startswith("too few units in before 1900")
    twice = compared(model, {"all": "texts", "some": "texts/s0[12].txt"}, by=None, metadata=None)
    assert "count in each, which hides differences: texts/s01.txt" in twice["warnings"][0]


def test_too_few_units_for_significance(model, speeches):
    groups = {"a": "texts/s0[012].txt", "b": "texts/s0[345].txt"}
    data = compared(model, groups, by=None, metadata=None, unit="file")
    assert "p cannot fall below 0.1;" in data["warnings"][0]
    assert (
        "too few units for a single word" in compared(model, unit="file", words=None)["warnings"][0]
    )


def test_words_with_too_few_uses_get_the_reason(model, speeches):
    Path("texts/s00.txt").write_text("a0 rare b0\n" * 7)
    rows = {row["word"]: row for row in compared(model, words=["Rare", "never", "a0"])["words"]}
    assert rows["rare"]["reason"] == "too few uses (7 in Left): two groups need 5 each"
    assert "does not occur" in rows["never"]["reason"]
    assert [rows[word]["p"] is None for word in rows] == [False, True, True]


def test_numbers_order_the_groups(model, speeches):
    data = compared(model, by="year/10")
    assert list(group_units(data)) == ["1885–1889", "1890–1899", "1900–1909", "1910–1918"]
    assert data["trajectory"]
    rows = pd.DataFrame({"dc:grade": ["10", "-3", "9", "-20"], "text": "a0 b0"})
    data = compared(model, rows, by="dc:grade", metadata=None)
    assert list(group_units(data)) == ["-20", "-3", "9", "10"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"by": "parti"}, "party"),
        ({"unit": "speaker"}, "meta.csv has no column 'speaker', only year, id, party"),
        ({"metadata": None}, "no column 'party'"),
        ({"by": "party/10"}, "meta.csv, line 2: party is 'Left', which is no number"),
        ({"by": "year:1700"}, "only from 1700 has any"),
        ({"by": "party=Left"}, "two values or more"),
        ({"by": None}, "as a mapping"),
        ({"by": None, "corpus": {"a": "texts"}, "metadata": None}, "from 2 to 500 groups"),
        ({"by": None, "corpus": {"a": "texts", "b": "texts"}}, "`metadata` has no use"),
        ({"by": None, "corpus": {"a": [], "b": [""]}, "metadata": None}, "none has any"),
        ({"corpus": "meta.csv", "text_field": "id"}, "no column of meta.csv names a file"),
        ({"permutations": 0}, "permutations must be"),
        ({"words": [" "]}, "holds no word"),
        ({"exclude": "*.md"}, "matches no file"),
    ],
)
def test_refusals(model, speeches, options, message):
    with pytest.raises(GramfoldError, match=message):
        compared(model, **options)


def test_rows_that_disagree_and_too_many_groups_are_refused(model, speeches):
    Path("meta.csv").write_text(Path("meta.csv").read_text() + "1885,s00,Right\n")
    with pytest.raises(GramfoldError, match="lines 2 and 14 both name s00"):
        compared(model)
    frame = pd.DataFrame({"id": range(600), "text": "a0 b0"})
    with pytest.raises(GramfoldError, match="more than 500 groups"):
        compared(model, frame, by="id", metadata=None, text_field="text")


@pytest.mark.filterwarnings("ignore:the model knows fewer than half")
def test_passages_are_the_text_as_written(model):
    lines = [f"Café {at},  (A0)\tb{at % 5}... c1 B0-x\nd{at % 3} a0!" for at in range(12)]
    groups = {"x": ["", "c1", *lines[:6]], "y": lines[6:]}
    passages = gramfold.compare(model, groups, ["a0", "c1 b0-x"]).to_pandas("passages")
    assert set(passages.use) <= {"A0", "a0", "c1 B0-x"}
    assert len(passages) == 12
    for row in passages.itertuples():
        assert row.before + row.use + row.after == " ".join(groups[row.group][row.line - 1].split())


def command(model, *flags):
    by = ("--metadata", "meta.csv", "--by", "party", "--unit", "line")
    return call("compare", model, "texts", *by, "--permutations", "99", *flags)


def test_the_command_writes_its_reports_and_nothing_else(model, store, speeches):
    gramfold.export(model, "model.gramfold")
    Path("texts/out").mkdir()
    before = files_below(store), Path("model.gramfold").read_bytes()
    printed = command(store, "--model", "ppmi", "-o", "texts/out")
    assert (printed.returncode, "warning" in printed.stderr) == (0, False)
    assert "Unit: each line" in printed.stdout
    saved = json.loads(Path("texts/out/report.json").read_text())
    again = command("model.gramfold", "-o", "texts/out", "--json")
    expected = compared(model, words=None, exclude="out")
    assert json.loads(again.stdout) == saved == expected
    assert sorted(path.suffix for path in Path("texts/out").iterdir()) == [
        *[".csv"] * 8,
        ".html",
        ".json",
    ]
    assert command(store, "--model", "ppmi", "-o", store / "report").returncode == 2
    assert (files_below(store), Path("model.gramfold").read_bytes()) == before
