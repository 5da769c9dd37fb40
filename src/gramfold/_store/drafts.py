"""Hidden files that are renamed when complete. Their names tell whose they are."""

import contextlib
import functools
import os
import socket
import uuid
import zlib
from pathlib import Path


@functools.cache
def process_space() -> tuple[str, int]:
    """Equal for processes that can see each other's ids; containers may share only a name."""
    namespace = os.stat("/proc/self/ns/pid").st_ino if os.path.exists("/proc/self/ns/pid") else 0
    return socket.gethostname(), namespace


def _prefix() -> str:
    return f".{zlib.crc32(repr(process_space()).encode()):08x}"


def draft_name() -> str:
    return f"{_prefix()}.{os.getpid()}.{uuid.uuid4().hex}.partial"


def remove_dead_drafts(folder: str) -> None:
    """Remove what killed processes of this machine left in a local folder."""
    import psutil

    with contextlib.suppress(OSError, ValueError):  # it is only tidying
        for draft in Path(folder).glob(f"{_prefix()}.*.*.partial"):
            if not psutil.pid_exists(int(draft.name.split(".")[2])):
                draft.unlink()
