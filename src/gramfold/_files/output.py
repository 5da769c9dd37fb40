"""The one way to write an output: it is claimed, and appears whole or not at all.

Until it is complete, an output lies in a hidden work folder: beside a file, or inside a folder,
whose parent may be closed to the user or unknown to a cluster. A repeated command finds what a
killed one left there.
"""

import contextlib
import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import IO

from gramfold._errors import UsageError
from gramfold._files import local
from gramfold._files.claim import Claim
from gramfold._files.folder import Folder, explaining_refusal
from gramfold._files.urls import canonical, is_local

WORK_FOLDER = ".gramfold-unfinished"  # hidden, so that it is never read as part of a corpus


@dataclass(frozen=True)
class Output:
    """An output that is being made."""

    place: Folder
    work: Folder  # a job may keep its stages here; they outlast a kill, and go with success
    claim: Claim

    @property
    def staged(self) -> Folder:
        """What is written here moves to the place at the end."""
        return self.work / "output"


@contextlib.contextmanager
def claimed_file(place: Folder) -> Iterator[IO[bytes]]:
    """A stream that replaces the file, or a symlink's target, once it is complete."""
    target = _resolved(place)
    name = local.folded(target.name).encode(errors="replace")
    work = target.parent / f"{WORK_FOLDER}-{hashlib.sha256(name).hexdigest()[:12]}"
    with explaining_refusal(place):
        target.info()  # fails now on a name that is too long, or on a loop of symlinks
    with _claimed(place, work) as output:
        # An upload appears whole by itself, and staging it would cost a second copy.
        draft = output.staged / "file" if is_local(target.url) else target
        with draft.parent.writing(draft.name) as stream:
            yield stream
            output.claim.confirm()
        if draft != target:
            with explaining_refusal(place):
                draft.move_to(target)


@contextlib.contextmanager
def claimed_folder(place: Folder, last: Sequence[str] = ()) -> Iterator[Output]:
    """What is staged replaces the folder's entries of the same names, and leaves its others.

    The entries in `last` go first and come last, so they never stand beside a part of a result.
    """
    with explaining_refusal(place):
        is_new = not place.exists()
    try:
        with _claimed(place, place / WORK_FOLDER) as output:
            yield output
            output.claim.confirm()
            _publish(output, last)
    finally:
        if is_new:
            place.remove_if_empty()


def _publish(output: Output, last: Sequence[str]) -> None:
    names = sorted(output.staged.names(), key=lambda name: name in last)
    moves = [(output.staged / name, _resolved(output.place / name)) for name in names]
    for staged, target in moves:
        if staged.is_file() and target.names():
            raise UsageError(f"{target} is a folder, and would be lost; choose another -o")
    for _, target in reversed(moves):
        target.remove()
    for staged, target in moves:
        staged.move_to(target)


def _resolved(place: Folder) -> Folder:
    return Folder(canonical(place.url)) if is_local(place.url) else place


@contextlib.contextmanager
def _claimed(place: Folder, work: Folder) -> Iterator[Output]:
    with contextlib.ExitStack() as holding:
        holding.callback(work.remove_if_empty)
        with explaining_refusal(place):
            is_resumed = work.exists()
            output = Output(place, work, holding.enter_context(Claim(work, place)))
            output.staged.remove()
        try:
            yield output
        except UsageError:  # the same command would only be refused again
            _clear(output, keep_stages=is_resumed)
            raise
        except BaseException:
            with contextlib.suppress(Exception):  # the first error says more
                _clear(output, keep_stages=True)
            raise
        _clear(output, keep_stages=False)


def _clear(output: Output, keep_stages: bool) -> None:
    if not output.claim.is_held():
        return
    output.staged.remove()
    if not keep_stages:
        for folder in (output.work, output.claim.folder.parent):
            for name in folder.names():
                if folder / name not in (output.claim.folder, output.claim.folder.parent):
                    (folder / name).remove()
