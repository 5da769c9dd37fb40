"""Making an index and adding to it: ids, refusals, kills and damage."""

import itertools
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pandas as pd
import pytest
from helpers import blocks_of, call, files_below, run
from hypothesis import given, settings
from hypothesis import strategies as st

import gramfold
from gramfold import Index, index
from gramfold._base.errors import DamageError, GramfoldWarning, UsageError
from gramfold._engine.folder import Folder
from gramfold._engine.local import plain_path
from gramfold._tools.search import edition
from gramfold._tools.search import texts as stages
from gramfold._tools.search.edition import Manifest

pytestmark = pytest.mark.filterwarnings("ignore:no text has a word")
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
    return {name: text for name, _, text in hits}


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
    assert b"secret" not in Path("index/edition-2/texts.jsonl").read_bytes()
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


def test_a_pipe_does_not_replace_an_earlier_one(model, command):
    index(model, ["a1 b1"], "index")
    assert run(*command, "-", input="a1 b2\n").returncode == 0
    assert held() == {0: "a1 b1", 1: "a1 b2"}


def test_texts_of_files_are_named_by_file_and_line(model):
    Path("a.txt").write_text("a1 b1\n\na1 b2\n")
    found = index(model, "a.txt", "index")
    Path("a.txt").write_text("a1 b3\n\na1 b2\na1 b4\n")
    with pytest.warns(GramfoldWarning, match="1 text.* same file and line"):
        found.add(".")  # which holds the index too
    assert held() == {"a.txt:1": "a1 b3", "a.txt:3": "a1 b2", "a.txt:4": "a1 b4"}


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


def test_only_the_same_model_serves_for_adding(model, store):
    index(model, ["a1 b1"], "index")
    with pytest.raises(UsageError, match="another model"):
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
    with pytest.raises(UsageError, match="there is no text"):
        index(model, ["", " "], "index")
    assert not os.listdir()
    Path("model.gramfold").write_text("mine")
    for place, message in [(".", "holds other files"), (store, "store"), ("memory://x", "disk")]:
        with pytest.raises(UsageError, match=message):
            index(model, ["a1"], place)
    assert os.listdir() == ["model.gramfold"]
    with pytest.raises(UsageError, match="not an index"):
        Index(".")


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
        if Path(plain_path(str(path))) != Path("index/edition-1").resolve():
            remove_tree(path, ignore_errors, **options)
        elif not ignore_errors:
            raise PermissionError(path)

    with monkeypatch.context() as windows:
        windows.setattr(shutil, "rmtree", refusing)
        assert len(index(model, ["a1 b2"], "index")) == 2
    assert Path("index/edition-1").exists()
    index(model, ["a1 b3"], "index")
    assert [path.name for path in Path("index").glob("edition-*")] == ["edition-3"]


def test_a_reader_that_meets_an_addition_opens_the_new_edition(model, monkeypatch):
    index(model, ["a1 b1"], "index")
    stale = Manifest.read(Folder.at("index"))
    index(model, ["a1 b2"], "index")
    answers = itertools.chain([stale], itertools.repeat(Manifest.read(Folder.at("index"))))
    monkeypatch.setattr(edition.Manifest, "read", lambda _: next(answers))
    assert len(Index("index")) == 2


@pytest.mark.parametrize(
    ("is_first", "point"),
    [
        (True, "gramfold._tools.search.edition.Manifest write before"),
        (False, "gramfold._tools.search.words.WordWriter add after"),
        (False, "gramfold._tools.search.edition.Manifest write before"),
        (False, "gramfold._tools.search.edition.Manifest write after"),
    ],
)
def test_a_kill_leaves_all_or_nothing_and_a_repeat_goes_on(command, is_first, point):
    old, new = {} if is_first else {"x": "a1 b1", "y": "a1 b2"}, {"y": "a1 b3", "z": "a1 b4"}
    command = [*command, "--id-field", "id"]
    if old:
        call(*command, table(old.items()))
    command.append(table(new.items()))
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


@pytest.mark.parametrize("damaged", [None, "*.idx", "0"])
def test_the_word_index_resumes_from_its_last_commit(command, monkeypatch, damaged):
    rows = [(str(number), f"a1 b{number}") for number in range(12)]
    command, calls = [*command, table(rows), "--id-field", "id"], itertools.count()
    keys_of = stages._keys_of

    def interrupted_once(block):
        if next(calls) == 10:
            raise KeyboardInterrupt
        return keys_of(block)

    monkeypatch.setattr(stages, "_keys_of", interrupted_once)
    with blocks_of("1B"):
        assert call(*command).returncode == 130
        for file in Path("index/.gramfold-unfinished/stages").rglob(damaged or "nothing"):
            file.write_bytes(b"damaged")
        repeat = call(*command)
    assert ("resuming words: 8 of 12" in repeat.stderr) == (damaged != "*.idx")
    assert held() == dict(rows)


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
        with pytest.raises(DamageError, match=r"index is damaged.*index the texts again"):
            Index(copy)
    with pytest.raises(DamageError):
        index(model, ["a1 b3"], copy)


def test_a_newer_format_is_refused(model):
    index(model, ["a1"], "index")
    Path("index/index.json").write_text('{"gramfold_index": 2}')
    with pytest.raises(UsageError, match="upgrade gramfold"):
        Index("index")


@pytest.mark.skipif(
    sys.platform == "win32" and "WINEPREFIX" in os.environ,
    reason="Wine 8 cannot say where a long path leads, and tantivy asks that",
)
def test_an_index_at_a_long_path(model):
    deep = Folder.at("Мои тексты 文本") / ("x" * 120) / ("y" * 120)
    for texts in (["a1 a2", "b1 b2"], ["слово c1"]):
        found = index(model, texts, deep.url)
    [(_, _, best)] = found.search("слово", 1)
    assert best == "слово c1"
