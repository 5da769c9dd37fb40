"""Making and changing an index: ids, removals, what it reveals, refusals, kills and damage."""

import contextlib
import itertools
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

import pandas as pd
import pytest
import tantivy
from conftest import STATE_VARIABLES
from helpers import ROOT, blocks_of, call, files_below, run
from hypothesis import given, settings
from hypothesis import strategies as st

import gramfold
from gramfold import GramfoldError, Index, index
from gramfold._tools.search import edition, words  # only to inject faults

pytestmark = pytest.mark.filterwarnings("ignore:no text has a word", "ignore:removed .* text")
# It ends the process at once, just before or after a function of the job has run.
KILLER = """
import os, pydoc, sys
from gramfold._cli.main import main
owner, name, moment = pydoc.locate(sys.argv[1]), sys.argv[2], sys.argv[3]
original = getattr(owner, name)
def killing(*arguments):
    if moment == "after":
        original(*arguments)
    os._exit(9)
setattr(owner, name, killing)
main(sys.argv[4:])
"""


@pytest.fixture(scope="module")
def model(store):
    return gramfold.load(store, "ppmi")


@pytest.fixture
def command(store):
    return ["index", str(store), "--model", "ppmi", "-o", "index"]


def held(path="index"):
    """The texts by id. All texts of these tests have the word a1."""
    found = Index(path)
    hits = found.search("a1", n=10**6)
    assert len(hits) == len(found)
    return {name: text for name, _, text, *_ in hits}


def table(rows, name="rows.csv"):
    Path(name).write_text("id,text\n" + "".join(f"{key},{text}\n" for key, text in rows))
    return name


def test_a_repeat_adds_replaces_and_removes(command):
    first = table([("007", "a1 secret"), ("b", "a1 b1"), ("c", "a1 c1"), ("", "")], "first.csv")
    assert "3 added" in call(*command, first, "--id-field", "ID").stdout
    second = table([("007", "a1 b2"), ("b", "a1 b1"), ("c", ""), ("d", "a1"), ("d", "a1")])
    counts = {"texts": 3, "added": 1, "replaced": 1, "removed": 1, "unchanged": 2}
    assert json.loads(call(*command, second, "--json").stdout).items() >= counts.items()
    assert held() == {"007": "a1 b2", "b": "a1 b1", "d": "a1"}
    assert sorted(os.listdir("index")) == ["edition-2", "index.json", "model.gramfold"]
    before = files_below("index")
    assert call(*command, second).returncode == 0
    assert files_below("index") == before


@settings(max_examples=6)
@given(
    st.lists(
        st.dictionaries(st.sampled_from("pqrs"), st.sampled_from(["a1", "a1 b2", ""]), min_size=1),
        min_size=2,
        max_size=3,
    )
)
def test_any_additions_leave_what_a_dict_would_hold(model, additions):
    path, expected = tempfile.mkdtemp(dir="."), {"p": "a1 c1"}
    found = index(model, pd.Series(expected), path)
    for addition in additions:
        found.add(pd.Series(addition))
        expected = {name: text for name, text in (expected | addition).items() if text}
        assert held(path) == expected


def test_texts_without_ids_are_numbered_and_never_replaced(model):
    texts = ["a1 b1", "", "a1 b2", "a1 b2"]
    index(model, texts, "index")
    found = index(model, pd.Series([*texts, "a1 b3"]), "index")
    found.add([["a1", "b4"]]).add(pd.Series({9: "a1 b5", 2: "a1 b6"})).add(iter(["a1 b7"]))
    assert held() == {i: f"a1 b{b}" for i, b in zip([0, 2, 3, 4, 5, 9, 10], "1623457", strict=True)}


def test_a_table_given_again_with_a_kept_column_is_not_doubled(model):
    rows = pd.DataFrame({"text": ["a1 b1", "a1 b2", "a1 b1"], "year": [2001, 2002, 2003]})
    found = index(model, rows, "index").add(rows, keep="year").add(rows, keep="Year")
    assert held() == dict(enumerate(rows["text"]))
    assert [hit[0] for hit in found.search("a1", where={"year": 2003})] == [2]


def test_a_pipe_does_not_replace_an_earlier_one(model, command):
    index(model, ["a1 b1"], "index")
    assert run(*command, "-", input="a1 b2\n").returncode == 0
    assert held() == {0: "a1 b1", 1: "a1 b2"}


def write(files):
    for name, content in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(content)


def test_texts_of_files_are_named_by_file_and_line(model):
    write({"a.txt": "a1 b1\n\na1 b2\n"})
    found = index(model, "a.txt", "index")
    write({"a.txt": "a1 b3\n\na1 b2\na1 b4\n"})
    found.add(".")  # which holds the index too
    assert held() == {"a.txt:1": "a1 b3", "a.txt:3": "a1 b2", "a.txt:4": "a1 b4"}


@pytest.mark.parametrize(
    ("moves", "folder", "given", "place"),
    [
        ({}, "work", "docs", "index"),
        ({}, "work/docs", ".", "../index"),
        ({}, ".", "work/docs/", "work/index"),
        ({"work/index": "elsewhere"}, ".", "work/docs", "elsewhere"),
        ({"work": "renamed"}, ".", "renamed/docs", "renamed/index"),
    ],
)
def test_the_index_comes_to_agree_with_a_folder(model, monkeypatch, moves, folder, given, place):
    names = ["deleted", "emptied", "short", "deep/same"]
    write({f"work/docs/{name}.txt": "a1 b1\na1 b2\n" for name in names} | {"work/other": "a1"})
    with contextlib.chdir("work"):
        index(model, ["docs", "other"], "index")
    os.remove("work/docs/deleted.txt")
    write({"work/docs/emptied.txt": "", "work/docs/short.txt": "a1 b1\n"})
    for old, new in moves.items():
        os.rename(old, new)
    monkeypatch.chdir(folder)
    with pytest.warns(UserWarning, match="removed 5 text.*'docs/deleted.txt:1'.* and 2 more"):
        index(model, given, place)
    kept = ["docs/deep/same.txt:1", "docs/deep/same.txt:2", "docs/short.txt:1", "other:1"]
    assert sorted(held(place)) == kept


@pytest.mark.parametrize("given", ["docs", "docs/*.csv"])
def test_a_row_goes_when_no_file_has_it_any_more(model, given):
    write({"docs/a.csv": "id,text\np,a1\nq,a1\nr,a1\n", "docs/b.csv": "id,text\ns,a1\n"})
    found = index(model, given, "index", id_field="id")
    found.add(table([("q", "a1")], "moved.csv"))
    write({"docs/a.csv": "id,text\np,a1\n"})
    os.remove("docs/b.csv")
    found.add(given)
    assert sorted(held()) == ["p", "q"]
    write({"docs/a.csv": "", "moved.csv": "id,text\n"})
    assert len(found.add([given, Path("moved.csv")])) == 0
    assert found.search("a1") == []
    assert len(found.add(table([("p", "a1")]))) == 1


def test_what_cannot_be_read_removes_nothing(model, command, monkeypatch):
    write({"docs/a.txt": "a1 b1", "docs/closed/b.txt": "a1 b2"})
    index(model, "docs", "index")
    before = held()
    Path("docs/a.txt").write_bytes(bytes(range(8)) * 20)
    assert "skipped 1 file" in call(*command, "docs").stderr
    scandir = os.scandir

    def refusing(path):
        if str(path).endswith("closed"):
            raise PermissionError(13, "Permission denied", path)
        return scandir(path)

    with monkeypatch.context() as closed:
        closed.setattr(os, "scandir", refusing)
        assert "cannot read" in call(*command, "docs").stderr
    os.rename("docs", "away")
    assert "does not exist" in call(*command, "docs").stderr
    assert held() == before


def test_files_of_one_name_are_kept_apart(model):
    write({"may/log.txt": "a1 b1", "june/log.txt": "a1 b2"})
    with contextlib.chdir("may"):
        found = index(model, "log.txt", "../index")
    with contextlib.chdir("june"), pytest.warns(UserWarning, match="added as june/log.txt"):
        found.add("log.txt")
    found.add(["may", "june"])
    assert held() == {"log.txt:1": "a1 b1", "june/log.txt:1": "a1 b2"}


def test_a_shipped_index_does_not_take_other_files_for_its_own(model):
    write({"mine/docs/a.txt": "a1 b1", "theirs/docs/b.txt": "a1 b2"})
    index(model, "mine/docs", "mine/index")
    os.rename("mine/index", "theirs/index")
    assert len(index(model, "theirs/docs", "theirs/index")) == 2


def test_texts_are_removed_by_id_file_or_folder(model):
    write(dict.fromkeys(("a.txt", "a.txt2", "b.txt", "docs/c.txt"), "a1 b1\na1 b2\n"))
    found = index(model, ".", "index").add(["a1 b3", "a1 b4"])
    refused = call("index", "-o", "index", "--remove", "b.txt", "--remove", "b.txt:3")
    assert (refused.returncode, "no text has the id 'b.txt:3'" in refused.stderr) == (2, True)
    result = call("index", "-o", "index", "--remove", "b.txt:2", "--remove", 0, "--json")
    assert json.loads(result.stdout)["removed_ids"] == ["b.txt:2", 0]
    assert len(found.remove(["a.txt", "docs/"]).remove(1)) == 3
    assert sorted(held()) == ["a.txt2:1", "a.txt2:2", "b.txt:1"]


def test_scores_after_a_removal_are_those_of_a_new_index(model, text):
    texts = pd.Series(list(filter(None, text.splitlines()))[:40], range(1, 41))
    changed = index(model, texts, "index").remove(range(1, 21))
    assert changed.search("a1 b2") == index(model, texts.iloc[20:], "new").search("a1 b2")


def revealed(marker):
    """The files of the index that hold the marker, also in the model's archive or as a term."""
    contents = {path: path.read_bytes() for path in Path("index").rglob("*") if path.is_file()}
    with zipfile.ZipFile("index/model.gramfold") as archive:
        contents |= {name: archive.read(name) for name in archive.namelist()}
    (folder,) = Path("index").glob("edition-*/words")
    searcher = tantivy.Index.open(str(folder)).searcher()  # a term's letters may lie apart
    terms = [field for field in ("stems", "forms") if searcher.terms_with_prefix(field, marker)]
    return terms + [name for name, content in contents.items() if marker.encode() in content]


@pytest.mark.parametrize("way", ["remove", "replace", "delete"])
def test_a_removed_text_is_gone_from_every_file(model, way):
    row = "id,text,who\nqzx1,a1 qzxword qzx++,qzx3\n"
    write({"docs/qzx.csv": row, "docs/other.csv": "id,text,who\nother,a1,me\n"})
    found = index(model, "docs", "index", id_field="id", keep="who")
    assert {"stems", "forms"} <= set(revealed("qzx"))
    if way == "remove":
        found.remove("qzx1")
    elif way == "replace":
        found.add([{"id": "qzx1", "text": "a1", "who": "me"}])
    else:
        os.remove("docs/qzx.csv")
        found.add("docs")
    assert revealed("qzx") == [Path("index/edition-2/texts.jsonl")] * (way == "replace")
    assert revealed("qzxword") == revealed("qzx3") == []


def test_an_index_reveals_no_pattern_and_no_path_but_its_ids(text, monkeypatch):
    write(
        {"qzx/corpus/qzx.txt": "\n".join(text.splitlines()[:400]) + " qzx1", "qzx/corpus/qzx": ""}
    )
    secrets = {"exclude": "qzx", "drop": r"qzx\d", "terms": ["a1 qzx"]}
    with pytest.warns(UserWarning, match="term"):
        model = gramfold.build("qzx/corpus", "qzx/qzx.zarr", "words", dim=3, **secrets)
    write({"qzx/docs/a.txt": "a1 qzx7", "qzx/docs/qzx.txt": "a1", "qzx/work/qzx-gone": "a1"})
    monkeypatch.chdir("qzx/work")
    found = index(model, ["../docs", "qzx-gone"], "index", exclude="qzx.*", drop=r"qzx\d")
    found.remove("qzx-gone")
    assert list(held()) == ["../docs/a.txt:1"]
    assert revealed("qzx") == []


def test_an_index_remembers_how_it_reads(command, monkeypatch):
    rows = "body,text\na1 b1 #7 %8,other\n"
    write({"docs/a.csv": rows, "docs/private/b.csv": rows, "more/c.csv": rows, "more/d.csv": rows})
    call(*command, "docs", "--exclude", "private", "--drop", r" #\d", "--text-field", "body")
    call(*command, "more", "--exclude", "d.csv", "--drop", r"%\d")
    os.rename("index", "moved")
    assert call(*command[:-1], "moved", "docs", "more").stderr.count("warning") == 0
    texts = {name: text.split() for name, text in held("moved").items()}
    assert texts == {"docs/a.csv:2": ["a1", "b1"], "more/c.csv:2": ["a1", "b1"]}
    for variable in STATE_VARIABLES:  # as for another user
        monkeypatch.setenv(variable, str(Path(".state").resolve()))
    assert "made with --exclude" in call(*command[:-1], "moved", "docs").stderr
    assert call("index", "-o", "moved", "--remove", "more").returncode == 0
    call(*command[:-1], "moved", "docs", "--exclude", "private", "--drop", "")
    assert held("moved") == {"docs/a.csv:2": "a1 b1 #7 %8"}


def test_files_are_read_as_the_text_of_the_model_was(text):
    lines = [f"{line} #7" for line in text.splitlines()[:400] if line]
    pd.DataFrame({"body": lines, "text": "other"}).to_csv("rows.csv")
    options = {"text_field": "body", "drop": r"#\d"}
    model = gramfold.build("rows.csv", "m.zarr", "ppmi", dim=3, **options)
    write({"new.csv": "title,body,text\nJam,a1 #7,other\n", "plain.csv": "id,text\n1,a1 b2\n"})
    index(model, ["new.csv", "plain.csv"], "index")
    assert [each.split() for each in sorted(held().values())] == [["Jam", "a1"], ["a1", "b2"]]
    assert model.search("other", "new.csv", text_field="text")[0][2] == "other"


@pytest.mark.filterwarnings("ignore:the vectors come without counts")
def test_wrapped_prose_is_indexed_by_paragraph():
    Path("words.vec").write_text("2 2\na1 1 0\nriver 0 1\n")
    line = "a1 and then the river ran on past the mill and under the old stone"
    write({"novel.txt": f"{line}\n{line}\n{line}\nbridge.\n\n" * 40})
    assert (
        "joined wrapped lines in 1 file"
        in call("index", "words.vec", "novel.txt", "-o", "index").stderr
    )
    assert held() == {f"novel.txt:{at}": f"{line} {line} {line} bridge." for at in range(1, 200, 5)}


def test_another_stemmer_is_reported_and_its_stems_are_made_again(model, monkeypatch):
    with monkeypatch.context() as older:
        older.setattr(words, "STEMMER_VERSION", "tantivy v0.1")
        older.setattr(words.Stemmer, "_stem", lambda _, word: word[::-1])
        with pytest.warns(UserWarning, match="stems were made by"):
            index(model, ["quince"], "index")
    assert "made by tantivy v0.1" in call("search", "index", "--query", "quince").stderr
    assert call("index", "-o", "index").returncode == 0
    result = call("search", "index", "--query", "quince")
    assert (result.stderr, "**quince**" in result.stdout) == ("", True)


@pytest.mark.parametrize(
    ("folder", "corpus"), [(".", "second.txt"), ("elsewhere", "../second.txt")]
)
def test_an_index_of_format_1_comes_to_agree_with_its_file(folder, corpus):
    with zipfile.ZipFile(ROOT / "tests/frozen/release-c3553e5.zip") as archive:
        archive.extractall(members=[each for each in archive.namelist() if "lines.index" in each])
    write({"second.txt": "a1 café\n", "elsewhere/new.txt": "a1 b2\n"})
    found = Index("lines.index")
    with contextlib.chdir("elsewhere"):
        assert len(found.add(".")) == 117
    with contextlib.chdir(folder):
        found.add(corpus)
    assert held("lines.index") == {"second.txt:1": "a1 café", "new.txt:1": "a1 b2"}
    assert found.search("cafe")[0][1] >= 0.8


@pytest.mark.parametrize(
    ("rows", "flags", "message"),
    [
        ([("x", "a1"), ("x", "b1")], [], "line 3: an earlier text has the id 'x'"),
        ([("x", "a1"), (" ", "b1")], [], "line 3: the text has no id"),
        ([("x", "a1")], ["--id-field", "key"], "has no column 'key'"),
        ([("x", "a1")], ["--language", "german"], "language of .* is none"),
    ],
)
def test_a_refused_addition_changes_nothing(command, rows, flags, message):
    call(*command, table([("a", "a1")]), "--id-field", "id")
    before = held(), files_below("index")
    result = call(*command, table(rows), *flags)
    assert result.returncode == 2
    assert re.search(message, result.stderr)
    assert (held(), files_below("index")) == before


@pytest.mark.parametrize("flag", ["--drop", "--exclude", "--keep"])
def test_an_option_for_reading_needs_files_to_read(model, flag):
    index(model, ["a1 secret"], "index")
    before, result = files_below("index"), call("index", "-o", "index", flag, "secret")
    assert (result.returncode, "name a model, and then the files" in result.stderr) == (2, True)
    assert files_below("index") == before


def test_only_the_same_model_serves_for_adding(model, store):
    index(model, ["a1 b1"], "index")
    with pytest.raises(GramfoldError, match="another model"):
        index(gramfold.load(store, "two"), ["a1 b2"], "index")
    assert len(index("index/model.gramfold", ["a1 b2"], "index")) == 2


@pytest.mark.filterwarnings("ignore::gramfold._base.errors.GramfoldWarning")
def test_a_file_of_vectors_serves_as_the_model():
    Path("words.vec").write_text("3 2\ncat 1 0.1\nkitten 1 0.2\ncar 0 1\n")
    index("words.vec", ["car"], "index")
    assert index("words.vec", ["kitten"], "index").search("cat")[0][::2] == (1, "kitten")


@pytest.mark.filterwarnings("ignore::gramfold._base.errors.GramfoldWarning")
def test_the_model_tells_the_language_of_a_short_text():
    words = ["der", "die", "und", "ist", "nicht", "haus"]
    Path("words.vec").write_text("6 2\n" + "".join(f"{w} 1 {at}\n" for at, w in enumerate(words)))
    assert (
        "language: german" in call("index", "words.vec", table([(1, "Häuser")]), "-o", "i").stdout
    )


def test_no_index_is_made_of_nothing_or_among_other_files(model, store):
    with pytest.raises(GramfoldError, match="there is no text"):
        index(model, ["", " "], "index")
    assert not os.listdir()
    Path("model.gramfold").write_text("mine")
    for place, message in [(".", "holds other files"), (store, "store"), ("memory://x", "disk")]:
        with pytest.raises(GramfoldError, match=message):
            index(model, ["a1"], place)
    assert os.listdir() == ["model.gramfold"]
    with pytest.raises(GramfoldError, match="not an index"):
        Index(".")
    assert "is not an index" in call("index", "-o", "mistyped", "--remove", "x").stderr
    with pytest.raises(GramfoldError, match="not NoneType"):
        index(model, ["a1"], "index").add(None)


def test_a_second_run_on_the_same_output_is_refused(model, command):
    def texts():
        yield "a1 b1"  # the first run now holds the folder
        second = run(*command, table([("x", "a1 b2")]))
        assert (second.returncode, "in use" in second.stderr) == (2, True)
        yield "a1 b3"

    index(model, texts(), "index")
    assert held() == {0: "a1 b1", 1: "a1 b3"}


def test_a_reader_neither_blocks_an_addition_nor_is_hurt_by_it(model):
    reader = index(model, pd.Series({"x": "a1 b1"}), "index")
    index(model, pd.Series({"x": "a1 b2"}), "index")
    assert [hit[2] for hit in reader.search("a1")] == ["a1 b1"]
    assert sorted(hit[2] for hit in reader.add(["a1 b3"]).search("a1")) == ["a1 b2", "a1 b3"]
    assert [path.name for path in Path("index").glob("edition-*")] == ["edition-3"]


def test_an_edition_that_windows_holds_is_removed_later(model, monkeypatch):
    index(model, ["a1 b1"], "index")
    remove_tree = shutil.rmtree

    def refusing(path, ignore_errors=False, **options):
        if not str(path).endswith("edition-1") or ".gramfold-unfinished" in str(path):
            remove_tree(path, ignore_errors, **options)
        elif not ignore_errors:
            raise PermissionError(path)

    with monkeypatch.context() as windows:
        windows.setattr(shutil, "rmtree", refusing)
        with pytest.warns(UserWarning, match="edition-1 is still open"):
            assert len(index(model, ["a1 b2"], "index")) == 2
    assert Path("index/edition-1").exists()
    index(model, ["a1 b3"], "index")
    assert [path.name for path in Path("index").glob("edition-*")] == ["edition-3"]


def test_a_reader_that_meets_an_addition_opens_the_new_edition(model, monkeypatch):
    index(model, ["a1 b1"], "index")
    stale = edition.Manifest.read(place := edition.index_folder("index"))
    index(model, ["a1 b2"], "index")
    answers = itertools.chain([stale], itertools.repeat(edition.Manifest.read(place)))
    monkeypatch.setattr(edition.Manifest, "read", lambda _: next(answers))
    assert len(Index("index")) == 2


@pytest.mark.parametrize(
    ("is_first", "point"),
    [
        (True, "gramfold._tools.search.edition.Manifest write before"),
        (False, "gramfold._tools.search.words add_words after"),
        (False, "gramfold._tools.search.edition.Manifest write before"),
        (False, "gramfold._tools.search.edition.Manifest write after"),
    ],
)
def test_a_kill_leaves_all_or_nothing_and_a_repeat_goes_on(command, is_first, point):
    old, new = {} if is_first else {"x": "a1 b1", "y": "a1 b2"}, {"y": "a1 b3", "z": "a1 b4"}
    command = [*command, "--id-field", "id"]
    if old:
        call(*command, table(old.items()))
    command.append(table(new.items(), "new.csv"))
    assert subprocess.call([sys.executable, "-c", KILLER, *point.split(), *command]) == 9
    is_done = point.endswith("write after")
    if old:
        assert held() == (old | new if is_done else old)
    else:
        assert "repeat" in call("search", "index", "--query", "a1").stderr
    repeat = call(*command)
    assert "2 unchanged" in repeat.stdout if is_done else "already done" in repeat.stderr
    assert held() == old | new
    assert len(os.listdir("index")) == 3


@pytest.mark.parametrize("damaged", [None, "*.idx", "texts/*"])
def test_the_word_index_resumes_from_its_last_commit(command, monkeypatch, damaged):
    rows = [(str(number), f"a1 b{number}") for number in range(12)]
    command, calls = [*command, table(rows), "--id-field", "id"], itertools.count()
    terms = words.Stemmer.terms

    def interrupted_once(*arguments):
        if next(calls) == 8:
            raise KeyboardInterrupt
        return terms(*arguments)

    monkeypatch.setattr(words.Stemmer, "terms", interrupted_once)
    with blocks_of("1B"):
        assert call(*command).returncode == 130
        files = list(Path("index/.gramfold-unfinished").rglob(damaged or "nothing"))
        assert bool(files) == bool(damaged)
        for file in files:
            file.write_bytes(b"damaged")
        repeat = call(*command)
    assert ("resuming vectors: 12 of 12" in repeat.stderr) == (damaged != "texts/*")
    assert ("resuming words: 8 of 12" in repeat.stderr) == (damaged != "*.idx")
    assert held() == dict(rows)


def test_a_repeat_with_other_pooling_keeps_no_vectors(text, monkeypatch):
    lines = list(filter(None, text.splitlines()))[:400]
    first, second = (
        gramfold.build(lines, "m.zarr", "ppmi", dim=5, whiten=whiten, name=str(whiten))
        for whiten in (True, False)
    )

    def interrupted(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as stopping:
        stopping.setattr(words, "add_words", interrupted)
        with pytest.raises(KeyboardInterrupt):
            index(first, lines, "index")
    assert index(second, lines, "index").search("a1") == index(second, lines, "new").search("a1")


def test_any_damaged_file_is_refused_with_the_remedy(model):
    index(model, ["a1 b1", "a1 b2"], "whole")
    files = [path for path in Path("whole").rglob("[!.]*") if path.is_file()]
    assert len(files) > 10
    for number, (file, damage) in enumerate(itertools.product(files, ["flip", "cut", "lose"])):
        copy = Path(shutil.copytree("whole", f"copy-{number}"))
        content, target = bytearray(file.read_bytes()), copy / file.relative_to("whole")
        content[len(content) // 2] ^= 1
        target.write_bytes(content if damage == "flip" else content[:5])
        if damage == "lose":
            target.unlink()
        with pytest.raises(GramfoldError, match=r"index is damaged.*index the texts again"):
            Index(copy)
    with pytest.raises(GramfoldError, match="index is damaged"):
        index(model, ["a1 b3"], copy)


def test_a_newer_format_is_refused(model):
    index(model, ["a1"], "index")
    Path("index/index.json").write_text('{"gramfold_index": 3}')
    with pytest.raises(GramfoldError, match="upgrade gramfold"):
        Index("index")


@pytest.mark.skipif(
    sys.platform == "win32" and "WINEPREFIX" in os.environ,
    reason="Wine 8 cannot say where a long path leads, and tantivy asks that",
)
def test_an_index_at_a_long_path(model):
    deep = Path("Мои тексты 文本", "x" * 120, "y" * 120)
    for texts in (["a1 a2", "b1 b2"], ["слово c1"]):
        found = index(model, texts, deep)
    [(_, _, best)] = found.search("слово", 1)
    assert best == "слово c1"
