"""What Windows needs to treat paths, open files and typed commands as other systems do."""

import contextlib
import errno
import ntpath
import os
import random
import re
import shlex
import sys
import time
import unicodedata
import urllib.parse
from collections.abc import Callable, Sequence
from typing import TypeVar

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


class _LockedError(GramfoldError, PermissionError):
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


def patiently(action: Callable[[], Result], path: str) -> Result:
    """`action()`, repeated on Windows while another program has the file at `path` open."""

    def locked(error: Exception) -> _LockedError | None:
        # A removed file stays in its folder until the last program has closed it.
        if not IS_WINDOWS or getattr(error, "errno", 0) not in (errno.EACCES, errno.ENOTEMPTY):
            return None
        advice = "close it there, or check its permissions"
        return _LockedError(f"{path} is open in another program, or protected; {advice}")

    return retrying(action, LOCK_PAUSES, locked)


def findable(path: str) -> str:
    """The `system_path` of something to look for.

    Windows answers an impossible name with EINVAL, as it does a failing network drive. So only
    the name itself can tell that the file is absent.
    """
    if IS_WINDOWS and _IMPOSSIBLE_ON_WINDOWS.search(ntpath.splitdrive(plain_path(path))[1]):
        raise FileNotFoundError(errno.ENOENT, "no file can have this name", path)
    return system_path(path)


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
