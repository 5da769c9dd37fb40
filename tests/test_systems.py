"""What Windows and macOS do differently: tried on the real system, or simulated where it can be."""

import errno
import os
import re
import shutil
import socket
import subprocess
import sys
import threading
import unicodedata
from pathlib import Path

import psutil
import pytest
from helpers import COMMAND, IS_WINDOWS, SMALL, assert_same_model, call, files_below, made_up_text

import gramfold
from gramfold import GramfoldError
from gramfold._engine import claim, local
from gramfold._engine.folder import Folder

on_windows = pytest.mark.skipif(not IS_WINDOWS, reason="needs Windows; test_wine.py runs it")
CLUTTER = (".DS_Store", "._zarr.json", "Thumbs.db", "desktop.ini")


@pytest.fixture(scope="module")
def original(text, tmp_path_factory):
    folder = tmp_path_factory.mktemp("systems")
    (folder / "a.txt").write_text(text.replace("a0", "слово"), "utf-8")
    gramfold.build(folder / "a.txt", folder / "s.zarr", SMALL["ppmi"])
    return folder


@pytest.fixture
def model(original):
    """A model in s.zarr, beside its corpus a.txt."""
    shutil.copytree(original, ".", copy_function=shutil.copy, dirs_exist_ok=True)
    return gramfold.load("s.zarr")


def test_a_long_path_with_spaces_and_other_alphabets(model):
    deep = Folder.at("Мои тексты 文本") / ("x" * 120) / ("y" * 120)
    with deep.writing("a.txt") as copy:
        copy.write(Path("a.txt").read_bytes())
    built = gramfold.build(deep.url, (deep / "s.zarr").url, SMALL["ppmi"])
    assert_same_model(built, model)
    gramfold.export(built, (deep / "m.gramfold").url)
    assert gramfold.load((deep / "m.gramfold").url).keys == model.keys
    deep.parent.remove()
    assert os.listdir("Мои тексты 文本") == []


@pytest.mark.parametrize(
    ("url", "path"),
    [
        ("file:///C:/My%20Texts/a", "C:/My Texts/a"),
        ("file://C:\\a", "C:\\a"),
        ("file://localhost/C:/a", "C:/a"),
        ("file://server/share/a", "//server/share/a"),
    ],
)
def test_file_urls_of_windows(monkeypatch, url, path):
    monkeypatch.setattr(local, "IS_WINDOWS", True)
    assert local.path_of_file_url(url) == path


def test_a_file_url_is_decoded(model):
    shutil.copy("a.txt", "my 100% тексты.txt")
    corpus, store, vectors = (
        Path(each).absolute() for each in ("my 100% тексты.txt", "a b", "v é")
    )
    assert_same_model(gramfold.build(corpus.as_uri(), store.as_uri(), SMALL["ppmi"]), model)
    for form in ("file:", "file://localhost"):
        gramfold.export(model, vectors.as_uri().replace("file://", form), "word2vec")
        vectors.unlink()
    assert sorted(os.listdir()) == ["a b", "a.txt", corpus.name, "s.zarr"]


@pytest.mark.parametrize("code", [errno.EINVAL, errno.ENOENT, errno.EIO])
@pytest.mark.parametrize(
    "failing", ["models", "models/ppmi", "models/ppmi/zarr.json", "models/ppmi.*", "models.*"]
)
def test_a_failing_network_drive_makes_prune_remove_no_model(model, monkeypatch, code, failing):
    """Windows has EINVAL for a lost connection, and ENOENT for a server that it cannot find."""

    def flaky(function):
        def failing_there(path, *rest, **options):
            if re.search(f"s.zarr/{failing}$", str(path).replace(os.sep, "/")):
                raise OSError(code, os.strerror(code), path)
            return function(path, *rest, **options)

        return failing_there

    before = files_below("s.zarr")
    with monkeypatch.context() as patch:
        patch.setattr(local, "IS_WINDOWS", True)
        patch.setattr(local, "system_path", str)
        patch.setattr("gramfold._engine.folder.open", flaky(open), raising=False)
        for name in ("listdir", "stat"):
            patch.setattr(os, name, flaky(getattr(os, name)))
        result = call("prune", "s.zarr")
    assert files_below("s.zarr") == before
    assert (result.returncode, "nothing was removed" in result.stderr) == (1, True)


def test_a_name_that_windows_cannot_have_is_absent(monkeypatch):
    monkeypatch.setattr(local, "IS_WINDOWS", True)
    monkeypatch.setattr(local, "system_path", str)
    monkeypatch.setattr("gramfold._engine.folder.open", None, raising=False)  # no disk is asked
    assert "no store" in call("info", "*.zarr").stderr


@pytest.mark.parametrize(
    ("path", "long"),
    [(r"C:\a", r"\\?\C:\a"), (r"\\server\share\a", r"\\?\UNC\server\share\a")],
)
def test_the_form_that_lifts_the_limit_on_a_paths_length(monkeypatch, path, long):
    """Wine has no such limit, so no test there would miss this."""
    monkeypatch.setattr(local, "IS_WINDOWS", True)
    assert (local.system_path(path), local.system_path(long)) == (long, long)
    assert local.plain_path(long) == path


@on_windows
def test_every_spelling_of_a_windows_path(model):
    here = os.getcwd()
    forward = Path(here).as_posix()
    for folder in (
        here,
        forward,
        forward.replace(":/", "://"),
        Path(here).as_uri(),
        rf"\\?\{here}",
    ):
        assert Folder.at(f"{folder}/s.zarr/") == Folder.at("s.zarr"), folder
    assert "no store" in call("info", "*.zarr").stderr


@on_windows
def test_a_network_share(model):
    share = "\\\\localhost\\" + os.getcwd().replace(":", "$").lower()
    if not os.path.isdir(share):
        pytest.skip("this Windows does not share its drives")
    built = gramfold.build("a.txt", rf"{share}\shared.zarr", SMALL["ppmi"])
    assert_same_model(built, model)
    assert gramfold.export(built, rf"{share}\v.txt") == len(model.keys)
    assert "corpus" in call("export", rf"{share}\shared.zarr", "-o", "a.txt").stderr


def test_a_notebook_that_holds_a_model_can_export_update_and_prune(model):
    gramfold.export(model, "m.gramfold")
    held = [model, gramfold.load("m.gramfold")]
    answers = [(each.neighbors("b0"), each.embed(["b0 c0"]), each.vectors) for each in held]
    assert not [file for file in psutil.Process().open_files() if os.getcwd() in file.path]
    Path("b.txt").write_text(made_up_text(300, seed=1))
    updated = gramfold.update("s.zarr", "b.txt", overwrite=True)
    gramfold.export(updated, "m.gramfold")
    assert "freed" in call("prune", "s.zarr").stdout
    assert gramfold.load("m.gramfold").neighbors("b0") == updated.neighbors("b0") != answers[0][0]


@on_windows
@pytest.mark.parametrize("action", ["replace", "remove"])
def test_a_short_lock_is_waited_out(action):
    folder = Folder.at("scanned")
    folder.write_json("file", "old")
    with open("scanned/file") as scanned:
        threading.Timer(0.3, scanned.close).start()
        folder.write_json("file", "new") if action == "replace" else folder.remove()
    assert folder.read_json("file") == ("new" if action == "replace" else None)


@on_windows
def test_an_output_that_another_program_shows_is_refused_before_the_work(model, monkeypatch):
    monkeypatch.setattr(local, "LOCK_PAUSES", ())
    monkeypatch.setattr(Folder, "writing", None)
    Path("v.txt").write_text("old")
    with open("v.txt"):
        result = call("export", "s.zarr", "-o", "v.txt")
    assert (result.returncode, "v.txt is open in another program" in result.stderr) == (1, True)
    assert Path("v.txt").read_text() == "old"


def test_a_program_without_a_console_can_build(model, monkeypatch):
    monkeypatch.setattr(sys, "stderr", None)
    assert gramfold.build("a.txt", "s.zarr", SMALL["ppmi"]).keys == model.keys


def test_a_failed_write_leaves_no_draft():
    with pytest.raises(KeyboardInterrupt), Folder.at(".").writing("file"):
        raise KeyboardInterrupt
    assert os.listdir() == []


def test_piped_output_is_utf_8_whatever_the_system_prefers(model):
    ascii_locale = {"LC_ALL": "C", "PYTHONCOERCECLOCALE": "0", "PYTHONUTF8": "0"}
    command = [*COMMAND, "neighbors", "s.zarr", "b0", "-n", "400"]
    shown = subprocess.check_output(command, env=os.environ | ascii_locale)
    assert "слово" in shown.decode("utf-8")


def test_a_reader_that_leaves_the_pipe_is_no_error(model):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([*COMMAND, "info", "s.zarr"], **pipes) as process:
        process.stdout.close()
        assert process.stderr.read() == b""


def test_a_hint_can_be_pasted():
    words = ["My Texts\\", 'say "no"', "it's $5 & more", "文本 x", "", r"\d+|<b>"]
    script = "import sys; print(ascii(sys.argv[1:]))"
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(local, "_WINDOWS_SHELLS", {})  # `shell=True` means cmd there
        hint = local.for_shell(sys.executable, "-c", script, *words)
    assert subprocess.check_output(hint, shell=True, text=True).strip() == ascii(words)


def test_a_hint_for_powershell(monkeypatch):
    monkeypatch.setattr(local, "_users_shell", lambda: "powershell")
    hint = local.for_shell(r"C:\My Tools\gramfold.exe", "search", r"a\b.zarr", "it's $5")
    assert hint == r"& 'C:\My Tools\gramfold.exe' search a\b.zarr 'it''s $5'"


def test_a_hint_is_given_though_windows_will_not_name_the_shell(monkeypatch):
    def refuse(_):
        raise OSError(22, "Invalid parameter")

    monkeypatch.setattr(local, "IS_WINDOWS", True)
    monkeypatch.setattr(psutil.Process, "parents", refuse)
    assert local.for_shell("gramfold", "info", "a b") == 'gramfold info "a b"'


def test_what_finder_and_explorer_leave_in_a_folder_is_passed_over(model):
    def browse(*folders):
        for folder in folders:
            folder.mkdir(exist_ok=True)
            for name in CLUTTER:
                (folder / name).write_bytes(b"\0\0\0\1Bud1")

    browse(Path("new.zarr"), Path("rows.zarr"), *Path("s.zarr").glob("**/"))
    assert_same_model(gramfold.build("a.txt", "new.zarr", SMALL["ppmi"]), model)
    assert call("embed", "s.zarr", "a.txt", "-o", "rows.zarr").returncode == 0
    assert call("info", "s.zarr", "--verify").returncode == 0
    assert gramfold.load("s.zarr").info() == model.info()
    gramfold.export(model, "m.gramfold")
    assert b"Bud1" not in Path("m.gramfold").read_bytes()


def test_a_tree_is_removed_although_files_vanish_with_their_partners(monkeypatch):
    """On a disk without forks, macOS keeps "._a" beside "a", and removes the two together."""
    for index in range(20):
        for name in (f"{index}/a", f"{index}/._a"):
            Folder.at("tree").write_json(name, index)
    unlink = os.unlink

    def unlink_both(path, **where):
        unlink(path, **where)
        raise FileNotFoundError

    monkeypatch.setattr(os, "unlink", unlink_both)
    Folder.at("tree").remove()
    assert os.listdir() == []


def test_a_disk_that_ignores_case_and_accents_hides_no_corpus(text, tmp_path_factory, monkeypatch):
    """Hard links stand in for such a disk: three names, one file."""
    monkeypatch.chdir(tmp_path_factory.mktemp("folding"))
    name, decomposed = "Café.txt", unicodedata.normalize("NFD", "CAFÉ.TXT")
    Path(name).write_text(text)
    for alias in (name.lower(), decomposed):
        if not os.path.exists(alias):
            os.link(name, alias)
    model = gramfold.build(name, "s.zarr", SMALL["ppmi"])
    with open(name, "a") as file:
        file.write("an edit, after which its size and time no longer tell")
    with pytest.raises(GramfoldError, match="corpus"):
        gramfold.export(model, decomposed)


def test_such_a_disk_loses_no_model_to_a_similar_name(model, monkeypatch):
    gramfold.build("a.txt", "s.zarr", SMALL["ppmi"], name="café")
    listing = Folder.listing

    def open_in_any_form(path, mode):
        above, _, rest = path.rpartition("s.zarr")
        is_folded = above and mode == "rb"
        return open(f"{above}s.zarr{local.folded(rest)}" if is_folded else path, mode)

    def decomposed_names(place):
        return [unicodedata.normalize("NFD", name) for name in listing(place)]

    monkeypatch.setattr("gramfold._engine.folder.open", open_in_any_form, raising=False)
    monkeypatch.setattr(Folder, "listing", decomposed_names)
    assert gramfold.load("s.zarr", "café").keys == model.keys
    with pytest.raises(GramfoldError, match="ignores case"):
        gramfold.build("a.txt", "s.zarr", SMALL["ppmi"], name="PPMI", dim=4, overwrite=True)


def test_a_claim_holds_and_lapses_while_the_hosts_name_changes(monkeypatch):
    """A Mac takes its name from the network that it has joined."""
    monkeypatch.setattr(claim, "LEASE_SECONDS", 1.0)
    monkeypatch.setattr(claim, "_host", claim._host.__wrapped__)
    root = Folder.at("s.zarr")
    with claim.Claim(root) as first:
        monkeypatch.setattr(socket, "gethostname", lambda: "guest-17.campus")
        with pytest.raises(GramfoldError, match="in use"), claim.Claim(root):
            pass
        first.confirm()
        first._released.set()  # as if it had been killed
        first._heartbeat.join()
        with claim.Claim(root) as second:
            second.confirm()
