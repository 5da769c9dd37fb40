"""One writer at a time, and outputs that appear whole or not at all.

Claims are numbered files; the highest number holds the folder. Until it is complete, an output lies
in a claimed, hidden work folder: beside a file, or inside a folder, whose parent may be closed to
the user or unknown to a cluster. A repeated command finds what a killed one left there.
"""

import contextlib
import functools
import hashlib
import json
import os
import socket
import threading
import time
import uuid
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, fields, replace
from typing import IO

import psutil

from gramfold._base import progress
from gramfold._base.errors import AccessError, GramfoldError, TransportError, UsageError
from gramfold._engine import local
from gramfold._engine.folder import Folder, explaining_refusal
from gramfold._engine.urls import canonical, is_local

LEASE_SECONDS = 30.0
_abandoned: set[str] = set()  # this process's claims that are over, but whose files remain

WORK_FOLDER = ".gramfold-unfinished"  # hidden, so that it is never read as part of a corpus


@functools.cache
def _host() -> str:
    """Equal for processes that can see each other's ids; containers may share only a name."""
    namespace = os.stat("/proc/self/ns/pid").st_ino if os.path.exists("/proc/self/ns/pid") else 0
    return hashlib.sha256(json.dumps([socket.gethostname(), namespace]).encode()).hexdigest()[:20]


@dataclass(frozen=True)
class _Holder:
    """What a claim's file says."""

    host: str
    pid: int
    started: float
    id: str
    beat: int = 0  # it rises as a sign of life

    def is_running(self) -> bool | None:
        """Whether a holder on this host lives, or None if its process id cannot tell."""
        if self.id in _abandoned:
            return False
        try:
            process = psutil.Process(self.pid)
            if process.status() == psutil.STATUS_ZOMBIE:
                return False
            # Another start time means that the id was reused, or else that the clock was set.
            return True if abs(process.create_time() - self.started) < 5 else None
        except psutil.NoSuchProcess:
            return False
        except psutil.AccessDenied:  # Windows and macOS hide other users' processes
            return None


class Claim:
    def __init__(self, root: Folder, output: Folder | None = None) -> None:
        """`output` is what the user named, if that is not the claimed folder itself."""
        self._named = output or root
        self.folder = root / "scratch" / "claims"
        self.name = ""
        started = psutil.Process().create_time()
        self._holder = _Holder(_host(), os.getpid(), started, uuid.uuid4().hex)
        self._renewing = threading.Lock()  # on HDFS a file is absent while it is replaced
        self._released = threading.Event()
        self._heartbeat = threading.Thread(target=self._beat, daemon=True)

    def _latest(self) -> int:
        return max((int(name) for name in self.folder.names() if name.isdigit()), default=0)

    def _read(self, number: int) -> _Holder | None:
        for pause in (0, 1):  # it may be half written, or its writer may have died in the act
            time.sleep(pause)
            with contextlib.suppress(ValueError):
                said = self.folder.read_json(str(number))
                return _Holder(*(said[each.name] for each in fields(_Holder))) if said else None
        return None

    def _in_use(self, detail: str) -> UsageError:
        return UsageError(
            f"{self._named} is in use by another command ({detail}); "
            "wait for it, or choose another output"
        )

    def _await_death(self, number: int) -> None:
        if not (holder := self._read(number)):
            return
        is_here = holder.host == self._holder.host
        where = f"process {holder.pid} on this machine" if is_here else "on another machine"
        is_running = holder.is_running() if is_here else None
        if is_running or (is_running is None and self._has_heartbeat(number, holder)):
            raise self._in_use(where)

    def _has_heartbeat(self, number: int, holder: _Holder) -> bool:
        """Whether the claim's file changes within a lease. No two clocks need to agree."""
        progress.say(f"{self._named} is claimed; watching the claim for {LEASE_SECONDS:.0f} s")
        deadline = time.monotonic() + LEASE_SECONDS
        while time.monotonic() < deadline and (seen := self._read(number)) is not None:
            if seen != holder:
                return True
            time.sleep(LEASE_SECONDS / 60)
        return False

    def _write(self, exclusive: bool = False) -> None:
        self._holder = replace(self._holder, beat=self._holder.beat + 1)
        self.folder.write_json(self.name, asdict(self._holder), exclusive)

    def _is_ours(self, number: int) -> bool:
        with self._renewing:
            holder = self._read(number)
        return holder is not None and holder.id == self._holder.id

    def _beat(self) -> None:
        while not self._released.wait(LEASE_SECONDS / 6):
            # No failure may end the heartbeat; the job itself reports one that lasts.
            with contextlib.suppress(Exception):
                if self._is_ours(int(self.name)):
                    with self._renewing:
                        self._write()

    def __enter__(self) -> "Claim":
        latest = self._latest()
        self._await_death(latest)
        if self._latest() not in (0, latest):  # its holder left, and another came meanwhile
            raise self._in_use("it has just started")
        self.name = str(latest + 1)
        # Reading it back decides: a repeated request may meet its own first attempt, and some
        # file systems cannot create a file exclusively.
        try:
            with contextlib.suppress(FileExistsError):
                self._write(exclusive=True)
            is_won = self._is_ours(latest + 1)
        except TransportError as error:
            if not isinstance(error, AccessError):  # the claim may have arrived
                self._abandon()
            raise
        if not is_won:
            raise self._in_use("it has just started")
        self._heartbeat.start()
        return self

    def is_held(self) -> bool:
        return self._is_ours(self._latest())

    def confirm(self) -> None:
        """Make sure that this writer may write."""
        if not self.is_held():
            raise GramfoldError(
                f"another command took over {self._named} while this one was stalled; "
                "repeat it when that one has finished"
            )

    def __exit__(self, *_: object) -> None:
        self._released.set()
        self._heartbeat.join()
        try:
            # Its own file goes last, since the next writer may come as soon as that is gone.
            if self.is_held():
                for name in set(self.folder.names()) - {self.name}:
                    (self.folder / name).remove()
            self._remove_own_file()
            self.folder.remove_if_empty()
            self.folder.parent.remove_if_empty()
        except (OSError, TransportError):
            self._abandon()

    def _remove_own_file(self) -> None:
        if self._is_ours(int(self.name)):
            (self.folder / self.name).remove()

    def _abandon(self) -> None:
        """Leave the claim for later. A notebook lives on, and would seem to hold it for ever."""

        def remove_when_possible() -> None:
            while True:
                time.sleep(LEASE_SECONDS)
                with contextlib.suppress(OSError, TransportError):
                    self._remove_own_file()
                    return

        _abandoned.add(self._holder.id)
        threading.Thread(target=remove_when_possible, daemon=True).start()


class DeniedClaim(Claim):
    """Stands for a claim on a store that cannot be written. It fails once there is work to do."""

    def __init__(self, root: Folder, reason: Exception) -> None:
        super().__init__(root)
        self._reason = reason

    def confirm(self) -> None:
        raise self._reason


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
            raise UsageError(f"{target} is a folder, and would be lost; choose another output")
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
