"""Files on this machine's disks, with what Windows needs to treat them as other systems do.

`Folder` calls these functions for a path, and those of the same names in `urls` for a URL.
"""

import contextlib
import errno
import ntpath
import os
import random
import re
import shlex
import shutil
import stat
import sys
import time
import unicodedata
import urllib.parse
import uuid
from collections.abc import Callable, Iterator, Sequence
from typing import IO, Any, TypeVar

from gramfold._base.errors import AccessError, GramfoldError

Result = TypeVar("Result")

IS_WINDOWS = sys.platform == "win32"
# Seconds before each further attempt: enough for a virus scanner to read a new file.
LOCK_PAUSES = (0.01, 0.03, 0.1, 0.2, 0.5, 1.0, 1.0, 2.0, 3.0)
_LONG, _LONG_SHARE = "\\\\?\\", "\\\\?\\UNC\\"
_IMPOSSIBLE_ON_WINDOWS = re.compile(r'[<>:"|?*\0-\x1f]')
_WINDOWS_SHELLS = {
    "cmd.exe": "cmd",
    "powershell.exe": "powershell",
    "pwsh.exe": "powershell",
    "bash.exe": "posix",
}


class LockedError(GramfoldError, PermissionError):
    """Windows lets nobody replace or remove a file that is open."""


def retrying(
    action: Callable[[], Result],
    pauses: Sequence[float],
    explain: Callable[[Exception], GramfoldError | None],
) -> Result:
    """`action()`, repeated after each pause while it fails in a way that may pass.

    `explain` puts such a failure in words, and gives None for any other error.
    """
    remaining = iter(pauses)
    while True:
        try:
            return action()
        except Exception as error:
            if (failure := explain(error)) is None:
                raise
            if isinstance(failure, AccessError) or (pause := next(remaining, None)) is None:
                raise failure from None
        time.sleep(pause * random.uniform(0.5, 1))  # so that workers do not return in step


def path_of_file_url(url: str) -> str:
    path = re.sub("^file:(//(localhost(?=/))?)?", "", url)
    path = urllib.parse.unquote(path, errors="surrogateescape")
    if not IS_WINDOWS:
        return path
    if re.match("/?[A-Za-z]:", path):
        return path.removeprefix("/")
    return path if path.startswith("/") else f"//{path}"  # it begins with a server's name


def system_path(path: str) -> str:
    """An absolute path in the form to hand to the system. Windows then allows over 260 letters."""
    if not IS_WINDOWS or path.startswith((_LONG, "\\\\.\\")):
        return path
    path = path.replace("/", "\\")
    return _LONG_SHARE + path[2:] if path.startswith("\\\\") else _LONG + path


def plain_path(path: str) -> str:
    """Undo `system_path`."""
    if path.startswith(_LONG_SHARE):
        return "\\\\" + path.removeprefix(_LONG_SHARE)
    return path.removeprefix(_LONG)


def real_path(path: str) -> str:
    try:
        return plain_path(os.path.realpath(system_path(path)))
    except OSError:  # on Windows, some virtual drives cannot say where a path leads
        return path


def folded(name: str) -> str:
    """Equal for names that some disks confuse: they differ in case, or in how accents are coded."""
    return unicodedata.normalize("NFC", name).lower()


def _patiently(action: Callable[[], Result], path: str) -> Result:
    """`action()`, repeated on Windows while another program has the file at `path` open."""

    def locked(error: Exception) -> LockedError | None:
        # A removed file stays in its folder until the last program has closed it.
        if not IS_WINDOWS or getattr(error, "errno", 0) not in (errno.EACCES, errno.ENOTEMPTY):
            return None
        advice = "close it there, or check its permissions"
        return LockedError(f"{path} is open in another program, or protected; {advice}")

    return retrying(action, LOCK_PAUSES, locked)


def _findable(path: str) -> str:
    """The `system_path` of something to look for.

    Windows answers an impossible name with EINVAL, as it does a failing network drive. So only
    the name itself can tell that the file is absent.
    """
    if IS_WINDOWS and _IMPOSSIBLE_ON_WINDOWS.search(ntpath.splitdrive(plain_path(path))[1]):
        raise FileNotFoundError(errno.ENOENT, "no file can have this name", path)
    return system_path(path)


def reading(path: str) -> IO[bytes]:
    if IS_WINDOWS and os.path.isdir(system_path(path)):  # it would seem to be locked
        raise IsADirectoryError(errno.EISDIR, "this is a folder", path)
    return _patiently(lambda: open(_findable(path), "rb"), path)


def read_range(path: str, start: int, stop: int | None) -> bytes:
    with reading(path) as file:
        size = file.seek(0, os.SEEK_END)
        file.seek(min(start, size))
        return file.read(size if stop is None else min(stop - start, size))


def draft_name() -> str:
    """For a hidden file that is renamed when it is complete."""
    return f".{uuid.uuid4().hex}.partial"


@contextlib.contextmanager
def writing(path: str, exclusive: bool) -> Iterator[IO[bytes]]:
    folder = os.path.dirname(path)
    os.makedirs(system_path(folder), exist_ok=True)
    # Not every file system has the hard links that an exclusive rename would need.
    draft = path if exclusive else os.path.join(folder, draft_name())
    stream = open(system_path(draft), "xb")  # noqa: SIM115
    try:
        with stream:
            yield stream
        if not exclusive:
            move(draft, path)
    except BaseException:
        remove(draft)
        raise


def move(path: str, target: str) -> None:
    source, destination = system_path(path), system_path(target)
    try:
        _patiently(lambda: os.replace(source, destination), target)
    except OSError as error:
        if error.errno != errno.EXDEV:  # the target may be a symlink to another disk
            raise
        shutil.move(source, destination)


def check_replaceable(path: str) -> None:
    """Refuse now a file that could not be replaced after the work, as when Excel shows it."""
    if IS_WINDOWS:
        move(path, path)


def remove(path: str) -> None:
    """Delete a file, a link, or a folder with all that it holds."""
    doomed = system_path(path)

    def attempt() -> None:
        is_tree = os.path.isdir(doomed) and not os.path.islink(doomed)
        if is_tree:
            # A file that vanishes must not end this halfway: macOS removes "._a" along with "a".
            shutil.rmtree(doomed, ignore_errors=True)
        if os.path.lexists(doomed):  # a read-only mount refuses even what is absent
            with contextlib.suppress(FileNotFoundError):
                (shutil.rmtree if is_tree else os.remove)(doomed)

    _patiently(attempt, path)


def remove_if_empty(path: str) -> None:
    os.rmdir(system_path(path))


def names(path: str) -> list[str]:
    return os.listdir(_findable(path))


def info_of(path: str) -> dict[str, Any]:
    """What fsspec would say of a file or folder."""
    status = os.stat(_findable(path))
    kinds = {stat.S_IFDIR: "directory", stat.S_IFREG: "file"}
    kind = kinds.get(stat.S_IFMT(status.st_mode), "other")
    return {"type": kind, "size": status.st_size, "mtime": status.st_mtime}


def files(path: str) -> dict[str, dict[str, Any]]:
    """The details of every file below a folder, by its relative path with forward slashes."""

    def fail_unless_absent(error: OSError) -> None:
        if not isinstance(error, FileNotFoundError | NotADirectoryError):
            raise error

    top, found = system_path(path), {}
    if os.path.isfile(top):
        return {"": info_of(top)}
    for folder, _, file_names in os.walk(top, onerror=fail_unless_absent):
        for file in (os.path.join(folder, name) for name in file_names):
            with contextlib.suppress(FileNotFoundError):  # a draft was renamed meanwhile
                found[file[len(top) :].replace(os.sep, "/").lstrip("/")] = info_of(file)
    return found


def for_shell(*words: str) -> str:
    """A command, or a part of one, with each word quoted where the user's shell needs that."""
    shell = _users_shell()
    if shell == "posix":
        return shlex.join(words)
    line = " ".join(_quoted_on_windows(word, shell) for word in words)
    # PowerShell would take a quoted program for a string, and only print it.
    is_quoted_program = line.startswith(("'", '"')) and words[0].lower().endswith(".exe")
    return f"& {line}" if shell == "powershell" and is_quoted_program else line


def _quoted_on_windows(word: str, shell: str) -> str:
    if re.fullmatch(r"[\w./\\:-]+", word):
        return word
    if shell == "powershell":
        return "'" + re.sub("(['‘’‚‛])", r"\1\1", word) + "'"
    escaped = re.sub(r'(\\+)(?="|\Z)', r"\1\1", word)  # they are special only before a quote
    escaped = escaped.replace('"', '""')
    return f'"{escaped}"'


def _users_shell() -> str:
    if not IS_WINDOWS:
        return "posix"
    import psutil

    with contextlib.suppress(psutil.Error, OSError):  # a parent may be hidden, or have ended
        for parent in psutil.Process().parents():
            if shell := _WINDOWS_SHELLS.get(parent.name().lower()):
                return shell
    return "cmd"
