"""A folder is the same corpus on every system, and a file's name is only ever text."""

import os
import unicodedata
import warnings
import zipfile
from pathlib import Path

import pytest

from gramfold._text.readers.options import Notes, Reading
from gramfold._text.source import Source


def folder_of(*names, root="texts"):
    for name in names:
        path = Path(root, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"{unicodedata.normalize('NFC', name)}\n", "utf-8")
    return root


def lines(corpus, **options):
    return [record.text for record in Source(corpus, Reading(**options)).records(Notes())]


@pytest.mark.parametrize("form", ["NFC", "NFD"])
def test_order_and_matching_ignore_the_systems_slash_and_accents(form):
    # A slash sorts before digits and capitals, but a backslash after them.
    names = ["a/x.txt", "a0.txt", "aZ.txt", "f.txt", "été/é.txt"]
    root = folder_of(*(unicodedata.normalize(form, name) for name in names))
    assert lines(root) == lines(f"{root}/**/*.txt") == names
    assert lines(os.path.join(root, "**", "*.txt")) == names
    assert lines(f"{root}/é*/*") == names[-1:]
    assert lines(root, exclude="été") == names[:-1]
    assert lines(root, exclude="a\\*.txt") == lines(root, exclude="a/*.txt") == names[1:]
    assert Source(root, Reading()).files[0].name == "texts/a/x.txt"


def test_what_a_system_leaves_in_a_folder_is_no_text():
    left = [".DS_Store", "._a.txt", "sub/desktop.ini", "Thumbs.db", "~$draft.docx", "__MACOSX/a"]
    root = folder_of("a.txt", *left)
    assert lines(root) == lines(f"{root}/*") == ["a.txt"]


def test_an_archive_from_windows_loses_its_bookkeeping():
    with zipfile.ZipFile("set.zip", "w") as archive:
        archive.writestr("set\\a.jsonl", '{"text": "kept"}')
        for name in ("README.md", "_SUCCESS", "_temporary\\b.jsonl", "old\\c.jsonl"):
            archive.writestr(f"set\\{name}", '{"text": "not data"}')
    assert lines("set.zip", exclude="old") == ["kept"]


def test_control_characters_in_names_are_escaped():
    name = "a\nb\x1b[2J.txt"
    with zipfile.ZipFile("set.zip", "w") as archive:
        archive.writestr(name, "café crème".encode("cp1252"))
    corpora = ["set.zip"] if os.name == "nt" else ["set.zip", folder_of(name), f"texts/{name}"]
    for corpus in corpora:
        notes = Notes()
        record = next(Source(corpus, Reading()).records(notes))
        assert record.file.endswith("a\\nb\\x1b[2J.txt")
        with warnings.catch_warnings(record=True) as said:
            notes.warn()
        assert all(str(each.message).isprintable() for each in said)
