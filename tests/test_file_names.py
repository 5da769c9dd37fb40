"""A folder is the same corpus on every system, and a file's name is only ever text."""

import os
import shutil
import unicodedata
import zipfile
from pathlib import Path

import pytest
from test_formats import records, texts


def folder_of(*names, root="texts"):
    for name in names:
        path = Path(root, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"{unicodedata.normalize('NFC', name)}\n", "utf-8")
    return root


@pytest.mark.parametrize("form", ["NFC", "NFD"])
def test_order_and_matching_ignore_the_systems_slash_and_accents(form):
    # A slash sorts before digits and capitals, but a backslash after them.
    names = ["a/x.txt", "a0.txt", "aZ.txt", "f.txt", "été/é.txt"]
    root = folder_of(*(unicodedata.normalize(form, name) for name in names))
    assert texts(root) == texts(f"{root}/**/*.txt") == names
    assert texts(os.path.join(root, "**", "*.txt")) == names
    assert texts(f"{root}/é*/*") == names[-1:]
    assert texts(root, exclude="été") == names[:-1]
    assert texts(root, exclude="a\\*.txt") == texts(root, exclude="a/*.txt") == names[1:]
    assert records(root)[0].file == "texts/a/x.txt"


def test_the_steps_of_a_pattern():
    root = folder_of("a.txt", "b/c.txt", "b/d/e.md", "b/d/f.txt", "g/.h.txt", "g/s/zarr.json")
    assert texts(f"{root}/*/*.txt") == ["b/c.txt"]
    assert texts(f"{root}/*/") == texts(f"{root}/[b]") == ["b/c.txt", "b/d/e.md", "b/d/f.txt"]
    assert texts(f"{root}/**/d/**/*.txt") == ["b/d/f.txt"]
    assert texts(f"{root}/*/.*") == ["g/.h.txt"]


def test_a_pattern_below_a_folder_with_brackets():
    root = folder_of("a.txt", "b.md", root="texts [1]")
    assert texts(f"{root}/*.txt") == ["a.txt"]


def test_folders_and_patterns_in_the_url_of_an_archive():
    names = ["a.txt", "set/b.txt", "set/c.md"]
    shutil.make_archive("all", "zip", folder_of(*names))
    assert texts("zip://::all.zip") == names
    assert texts("zip://set::all.zip") == names[1:]
    assert texts("zip://**/*.txt::all.zip") == names[:2]


def test_a_file_url_is_decoded():
    root = folder_of("old songs.txt", root="wet otters")
    assert texts(Path(root).resolve().as_uri()) == ["old songs.txt"]


def test_what_a_system_leaves_in_a_folder_is_no_text():
    left = [".DS_Store", "._a.txt", "sub/desktop.ini", "Thumbs.db", "~$draft.docx", "__MACOSX/a"]
    root = folder_of("a.txt", *left)
    assert texts(root) == texts(f"{root}/*") == ["a.txt"]


def test_an_archive_from_windows_loses_its_bookkeeping():
    with zipfile.ZipFile("set.zip", "w") as archive:
        archive.writestr("set\\a.jsonl", '{"text": "kept"}')
        for name in ("README.md", "_SUCCESS", "_temporary\\b.jsonl", "old\\c.jsonl"):
            archive.writestr(f"set\\{name}", '{"text": "not data"}')
    with pytest.warns(UserWarning, match="skipped 3 "):
        assert texts("set.zip", exclude="old") == ["kept"]


def test_control_characters_in_names_are_escaped():
    name = "a\nb\x1b[2J.txt"
    with zipfile.ZipFile("set.zip", "w") as archive:
        archive.writestr(name, "café crème".encode("cp1252"))
    corpora = ["set.zip"] if os.name == "nt" else ["set.zip", folder_of(name), f"texts/{name}"]
    for corpus in corpora:
        with pytest.warns(UserWarning, match="Windows-1252") as said:
            assert records([corpus, Path("set.zip")])[0].file.endswith("a\\nb\\x1b[2J.txt")
        assert all(str(each.message).isprintable() for each in said)
