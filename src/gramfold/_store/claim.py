"""One writer at a time. Claims are numbered files; the highest number holds the store."""

import contextlib
import os
import socket
import threading
import time
import uuid
from typing import Any

import psutil

from gramfold import _progress
from gramfold._errors import GramfoldError, UsageError
from gramfold._store.folder import Folder
from gramfold._store.records import digest

LEASE_SECONDS = 30.0


def _host() -> str:
    """Equal for processes that can see each other's ids; containers may share only a name."""
    namespace = os.stat("/proc/self/ns/pid").st_ino if os.path.exists("/proc/self/ns/pid") else 0
    return digest([socket.gethostname(), namespace])


def _is_running(holder: dict[str, Any]) -> bool:
    try:
        process = psutil.Process(holder["pid"])
        is_same = abs(process.create_time() - holder["started"]) < 5  # ids are reused
        return bool(is_same and process.status() != psutil.STATUS_ZOMBIE)
    except psutil.NoSuchProcess:
        return False


class Claim:
    def __init__(self, root: Folder) -> None:
        self._root = root
        self.folder = root / "scratch" / "claims"
        self.name = ""
        self._holder = {
            "host": _host(),
            "pid": os.getpid(),
            "started": psutil.Process().create_time(),
            "id": uuid.uuid4().hex,
        }
        self._released = threading.Event()
        self._heartbeat = threading.Thread(target=self._beat, daemon=True)

    def _latest(self) -> int:
        return max((int(name) for name in self.folder.names() if name.isdigit()), default=0)

    def _read(self, number: int) -> dict[str, Any] | None:
        try:
            holder: dict[str, Any] | None = self.folder.read_json(str(number))
        except ValueError:  # being written, or its writer died in the act
            return {}
        return holder

    def _in_use(self, detail: str) -> UsageError:
        return UsageError(
            f"{self._root} is in use by another build ({detail}); wait for it, or choose another -o"
        )

    def _await_death(self, number: int) -> None:
        holder = self._read(number)
        if holder == {}:
            time.sleep(1)
            holder = self._read(number)
        if not holder:
            return
        if holder["host"] == self._holder["host"]:
            if _is_running(holder):
                raise self._in_use(f"process {holder['pid']} on this machine")
            return
        # Watching for a heartbeat needs no agreement between two machines' clocks.
        watch = LEASE_SECONDS if time.time() - holder["time"] < 10 * LEASE_SECONDS else 0
        _progress.say(f"another machine claimed this store; watching it for {watch:.0f} s")
        deadline = time.monotonic() + watch
        while time.monotonic() < deadline and (seen := self._read(number)) is not None:
            if seen != holder:
                raise self._in_use("on another machine")
            time.sleep(LEASE_SECONDS / 60)

    def _write(self, exclusive: bool = False) -> None:
        self.folder.write_json(self.name, {**self._holder, "time": time.time()}, exclusive)

    def _beat(self) -> None:
        while not self._released.wait(LEASE_SECONDS / 6):
            with contextlib.suppress(OSError):  # the build itself will report a full disk
                self._write()

    def __enter__(self) -> "Claim":
        latest = self._latest()
        self._await_death(latest)
        self.name = str(latest + 1)
        try:
            self._write(exclusive=True)
        except FileExistsError:
            raise self._in_use("it has just started") from None
        self._heartbeat.start()
        return self

    def is_held(self) -> bool:
        holder = self._read(self._latest())
        return holder is not None and holder.get("id") == self._holder["id"]

    def confirm(self) -> None:
        if not self.is_held():
            raise GramfoldError(
                f"another build took over {self._root} while this one was stalled; "
                "repeat this build when that one has finished"
            )

    def __exit__(self, *_: object) -> None:
        self._released.set()
        self._heartbeat.join()
        with contextlib.suppress(OSError):
            (self.folder if self.is_held() else self.folder / self.name).remove()
            (self._root / "scratch").remove_if_empty()
