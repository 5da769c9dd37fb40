"""What can go wrong, and how it is worded.

A message names an option as Python does, in backticks: `min_count`, `errors='replace'` or
`overwrite=True`. The command spells these as its flags.
"""

import difflib
import errno
import re
import warnings
from collections.abc import Iterable

DISK_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


class GramfoldError(Exception):
    """Base of every error that gramfold raises on purpose."""


class UsageError(GramfoldError, ValueError):
    """A mistake that the user can correct; the command exits with status 2."""


class UnwritableError(UsageError):
    """Nothing can be written at the place that the user chose."""


HOW_TO_REPAIR = (
    "Repeat the build or the last update to repair it. Without the files, gramfold update STORE "
    "repairs it from the stored text"
)


class DamageError(GramfoldError):
    """Stored data is missing or altered. `stage` is the stage that holds it."""

    def __init__(self, problem: str, stage: str) -> None:
        super().__init__(problem, stage)
        self.problem = problem
        self.stage = stage

    def __str__(self) -> str:
        return f"the store is damaged: {self.problem}. {HOW_TO_REPAIR}"


class ReplacedError(DamageError):
    """Stored data is gone because its model was replaced, and the store then pruned."""

    def __str__(self) -> str:
        return (
            f"the model was replaced or removed after it was opened, and {self.problem}; "
            "load the model again, or repeat the command"
        )


class UnseenStoreError(DamageError):
    """The whole store is absent, as it is for a worker that does not share the client's disk."""

    def __str__(self) -> str:
        return (
            f"{self.problem}. Unless it was moved or removed, this is a worker that does not share "
            'the client\'s disk: use a store that all can read, or compute(scheduler="threads")'
        )


class TransportError(GramfoldError):
    """A server or the network failed; the command exits with status 1.

    It is no OSError or ValueError, so that no decoder mistakes it for a corrupt file.
    """


class AccessError(TransportError):
    """A server answered, and refused the request. Asking again would not help."""


class ClusterError(GramfoldError):
    """The workers or their scheduler went away; the command exits with status 1."""


class GramfoldWarning(UserWarning):
    """Something was assumed, skipped or reduced, and the work went on."""


def warn(message: str) -> None:
    warnings.warn(message, GramfoldWarning, stacklevel=2)


def suggestion(word: str, known: Iterable[str]) -> str:
    """A 'did you mean' clause with close spellings, or nothing."""
    near = [other for other in known if abs(len(other) - len(word)) <= 3]
    close = difflib.get_close_matches(word, near, n=3, cutoff=0.7)
    return f" (did you mean {', '.join(map(repr, close))}?)" if close else ""


def missing_extra(purpose: str, extra: str) -> str:
    return (
        f"{purpose} needs the '{extra}' extra: run pip install \".[{extra}]\" "
        "in gramfold's source folder"
    )


def without_credentials(text: str) -> str:
    """Hide the user, password and query string of every URL in the text."""
    text = re.sub(r"(?<=://)[^/\s]*@", "***@", text)
    return re.sub(r"(://[^\s?]*\?)[^\s'\"]*=[^\s'\"]*", r"\1***", text)


def printable(text: str) -> str:
    """Escape the characters that a terminal would obey instead of showing."""
    if text.isprintable():  # far quicker, and true of nearly every cell of a large table
        return text
    return re.sub(
        "[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]",
        lambda match: match[0].encode("unicode_escape").decode(),
        text,
    )


def human_size(size: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if size < 1000:
            return f"{size:.1f} {unit}" if size < 10 and unit != "B" else f"{size:.0f} {unit}"
        size /= 1000
    return f"{size:.1f} TB"
