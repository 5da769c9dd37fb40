"""No output replaces an input, a model's corpus or part of a store, however it is spelled."""

import os
import shutil
import zipfile
from pathlib import Path

import pytest
from helpers import IS_WINDOWS, ROOT, SMALL, call, files_below, made_up_text, symlink

import gramfold
from gramfold import GramfoldError


@pytest.fixture(scope="module")
def original(text, tmp_path_factory):
    """A store beside its corpus of three files."""
    folder = tmp_path_factory.mktemp("project")
    (folder / "texts").mkdir()
    lines = text.splitlines(keepends=True)
    for index, name in enumerate(["a.txt", "b.txt", "text8"]):
        (folder / "texts" / name).write_text("".join(lines[index::3]))
    gramfold.build(folder / "texts", folder / "s.zarr", SMALL["ppmi"])
    return folder


@pytest.fixture(autouse=True)
def _project(original, _in_a_fresh_folder):
    shutil.copytree(original, ".", copy_function=shutil.copy, dirs_exist_ok=True)


def refused(*arguments):
    before = files_below(".")
    result = call(*arguments)
    assert (result.returncode, files_below(".") == before) == (2, True), result.stderr
    return result.stderr


def spellings(path):
    whole = os.path.abspath(path)
    yield from [path, whole, f"texts/../{path}", f"file://{whole}", f"local://{whole}"]
    yield f"simplecache::file://{whole}"
    if IS_WINDOWS:
        yield from [path.upper(), Path(whole).as_uri(), "\\\\?\\" + whole]
    else:
        symlink(path, "link")
        symlink(Path(path).parent.absolute(), "folder-link")
        yield from ["link", f"folder-link/{Path(path).name}"]


@pytest.mark.parametrize(
    ("path", "reason"),
    [
        ("texts/a.txt", "corpus of the model 'ppmi'"),
        ("s.zarr/zarr.json", "lies in the store"),
        ("s.zarr/models/ppmi/zarr.json", "lies in the store"),
    ],
)
def test_an_export_keeps_off(path, reason):
    for spelling in spellings(path):
        assert reason in refused("export", "s.zarr", "-o", spelling, "--format=npz"), spelling


def test_embedding_keeps_off_its_input():
    Path("new").write_text("a0 b0")
    os.link("new", "hard-link")
    for spelling in [*spellings("new"), "hard-link"]:
        assert "is an input" in refused("embed", "s.zarr", "new", "-o", spelling), spelling


def test_a_corpus_is_known_after_an_edit_or_a_move(original):
    with open("texts/a.txt", "a") as file:
        file.write("more text")
    assert "corpus" in refused("export", "s.zarr", "-o", "texts/a.txt")
    shutil.copy2(original / "texts/text8", "moved")
    assert "corpus" in refused("export", "s.zarr", "-o", "moved")


def test_another_store_and_the_files_of_an_output_folder_are_guarded():
    shutil.copytree("s.zarr", "other.zarr")
    message = refused("export", "s.zarr", "-o", "other.zarr/zarr.json", "--format=npz")
    assert "lies in the store" in message
    Path("out").mkdir()
    symlink("../texts/a.txt", "out/metadata.tsv")
    assert "corpus" in refused("export", "s.zarr", "-o", "out", "--format", "projector")


def test_a_store_of_format_1_knows_a_corpus_of_one_file():
    with zipfile.ZipFile(ROOT / "tests/frozen/format-1.zip") as archive:
        archive.extractall()
    model = gramfold.load("store.zarr", "words")
    with pytest.raises(GramfoldError, match="corpus"):
        gramfold.export(model, "corpus.txt")
    Path("same-size.txt").write_bytes(b"x" * Path("corpus.txt").stat().st_size)
    assert gramfold.export(model, "same-size.txt") == len(model.keys)


def test_other_files_are_replaced_and_a_symlinks_target_is_written():
    Path("texts/later.txt").write_text("not of the corpus")
    symlink("texts/later.txt", "link.txt")
    symlink("texts/absent.txt", "dangling.txt")
    for name in ("link.txt", "dangling.txt", "plain.txt"):
        assert call("export", "s.zarr", "-o", name).returncode == 0
    assert Path("link.txt").is_symlink()
    written = {Path(name).read_text() for name in ("texts/later.txt", "texts/absent.txt")}
    assert written == {Path("plain.txt").read_text()}


@pytest.mark.parametrize("format", ["npz", "projector"])
def test_an_unwritable_place_is_named_without_false_hope(format):
    for place in ("what?" if IS_WINDOWS else "/dev/null/out", "texts/a.txt/out", "x" * 300):
        message = refused("export", "s.zarr", "-o", place, "--format", format)
        assert ("cannot write" in message, "repeat" in message) == (True, False)


def test_a_file_that_the_shell_appends_to_is_not_replaced():
    Path("log").write_text("earlier lines")
    with open("log", "a") as log:
        device = "NUL" if IS_WINDOWS else f"/dev/fd/{log.fileno()}"
        assert "a device" in refused("export", "s.zarr", "-o", device)


def test_a_folder_is_not_lost_to_a_file_of_its_name():
    shutil.copytree("texts", "out/metadata.tsv")
    assert "is a folder" in refused("export", "s.zarr", "-o", "out", "--format", "projector")


def test_a_portable_file_guards_itself_and_a_corpus_of_one_file():
    gramfold.export(gramfold.build("texts/a.txt", "one.zarr", SMALL["ppmi"]), "m.gramfold")
    assert "corpus" in refused("export", "m.gramfold", "-o", "texts/a.txt")
    assert "is an input" in refused("export", "m.gramfold", "-o", "m.gramfold")
    assert "portable file" in refused("build", "texts", "-o", "m.gramfold")


def test_a_report_keeps_off_the_text_and_the_store():
    Path("out").mkdir()
    symlink("../texts/a.txt", "out/report.html")
    commands = [
        ["compare", "s.zarr", "texts/b.txt", "texts/text8"],
        ["focality", "s.zarr"],
        ["reproduce", "texts"],
    ]
    for command in commands:
        assert "would be lost" in refused(*command, "-o", "out")
        assert "store" in refused(*command, "-o", "s.zarr/stages/out")


def test_an_updated_model_guards_its_old_and_its_new_text():
    Path("more.txt").write_text(made_up_text(300, seed=1))
    gramfold.update("s.zarr", "more.txt", overwrite=True)
    for path in ("more.txt", "texts/a.txt"):
        assert "corpus" in refused("export", "s.zarr", "-o", path)
