"""Hints that the user can paste into their own shell."""

import contextlib
import re
import shlex

from gramfold._files import local

_WINDOWS_SHELLS = {
    "cmd.exe": "cmd",
    "powershell.exe": "powershell",
    "pwsh.exe": "powershell",
    "bash.exe": "posix",
}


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
    if not local.IS_WINDOWS:
        return "posix"
    import psutil

    with contextlib.suppress(psutil.Error, OSError):  # a parent may be hidden, or have ended
        for parent in psutil.Process().parents():
            if shell := _WINDOWS_SHELLS.get(parent.name().lower()):
                return shell
    return "cmd"
