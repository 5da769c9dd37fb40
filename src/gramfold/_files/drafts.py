"""Hidden files that are renamed when complete."""

import functools
import os
import socket
import uuid


@functools.cache
def process_space() -> tuple[str, int]:
    """Equal for processes that can see each other's ids; containers may share only a name."""
    namespace = os.stat("/proc/self/ns/pid").st_ino if os.path.exists("/proc/self/ns/pid") else 0
    return socket.gethostname(), namespace


def draft_name() -> str:
    return f".{uuid.uuid4().hex}.partial"
