"""A folder on a local disk or behind any fsspec URL.

Only the answer "not found" means that something is absent. Any other failure is an error.
"""

import contextlib
import errno
import json
import os
import re
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from gramfold._base.errors import TransportError, UnwritableError, without_credentials
from gramfold._engine import local, urls
from gramfold._engine.urls import absolute, is_local

_ABSENT = (FileNotFoundError, NotADirectoryError)
_UNWRITABLE = (
    *(errno.EACCES, errno.EPERM, errno.EROFS),
    *(errno.ENOTDIR, errno.EEXIST, errno.ENOENT, errno.ELOOP, errno.ENAMETOOLONG),
)
# A URL's path ends at its query string, or at the archive that holds it, as in zip://a::b.zip.
# Outside the web, a question mark that starts no `key=value` is part of a name.
_PATH_AND_REST = re.compile(
    r"(?P<path>(?P<web>https?(?=://))?.*?://.*?)(?P<rest>(?:::|\?(?(web)|[^/]*=)).*)?", re.DOTALL
)
# Finder and Explorer leave these in any folder that they show.
_CLUTTER = re.compile(r"(^|/)(\.DS_Store|\._[^/]*|Thumbs\.db|desktop\.ini)$")


@dataclass(frozen=True, repr=False)
class Folder:
    url: str

    @classmethod
    def at(cls, location: str | os.PathLike[str]) -> "Folder":
        return cls(absolute(location).rstrip("/") or "/")

    def __repr__(self) -> str:
        return without_credentials(self.url)

    def _path_and_rest(self) -> tuple[str, str]:
        match = _PATH_AND_REST.fullmatch(self.url)
        return (match["path"], match["rest"] or "") if match else (self.url, "")

    def __truediv__(self, name: str) -> "Folder":
        if is_local(self.url):
            return Folder(os.path.join(self.url, *name.split("/")))
        path, rest = self._path_and_rest()
        return Folder(f"{path}{'' if path.endswith('/') else '/'}{name}{rest}")

    @property
    def name(self) -> str:
        if is_local(self.url):
            return os.path.basename(self.url)
        return self._path_and_rest()[0].rpartition("/")[2]

    @property
    def parent(self) -> "Folder":
        if is_local(self.url):
            return Folder(os.path.dirname(self.url))
        path, rest = self._path_and_rest()
        above = path.removesuffix(self.name)
        return Folder((above if above.endswith("://") else above[:-1] or "/") + rest)

    @property
    def _system(self) -> Any:
        return local if is_local(self.url) else urls

    @property
    def system_path(self) -> str:
        """What to hand to the system or to a library for a local place, however long its path."""
        return local.system_path(self.url)

    def open(self, name: str) -> IO[bytes]:
        """A seekable stream. A remote file costs a request now, and one for each read."""
        stream: IO[bytes] = self._system.reading((self / name).url)
        return stream

    def read(self, name: str) -> bytes | None:
        """The file's content, or None if it is absent."""
        return self.read_range(name, 0, None)

    def read_range(self, name: str, start: int, stop: int | None) -> bytes | None:
        """Bytes `start` to `stop` in one request: fewer if the file ends, None if it is absent."""
        try:
            return bytes(self._system.read_range((self / name).url, start, stop))
        except (*_ABSENT, IsADirectoryError):
            return None

    @contextlib.contextmanager
    def writing(self, name: str, exclusive: bool = False) -> Iterator[IO[bytes]]:
        """A file that appears whole or not at all. If `exclusive`, it must not exist yet."""
        with self._system.writing((self / name).url, exclusive) as stream:
            yield stream

    def write_json(self, name: str, value: Any, exclusive: bool = False) -> None:
        with self.writing(name, exclusive) as stream:
            stream.write(json.dumps(value, indent=1).encode())

    def read_json(self, name: str) -> Any:
        """The parsed file, or None if it is absent. Raises ValueError if it is not JSON."""
        content = self.read(name)
        return None if content is None else json.loads(content)

    def listing(self) -> list[str]:
        """The names in a folder that must exist."""
        return sorted(name for name in self._system.names(self.url) if not _CLUTTER.search(name))

    def names(self) -> list[str]:
        try:
            return self.listing()
        except _ABSENT:
            return []

    def info(self) -> dict[str, Any] | None:
        """fsspec's details of this folder or file, or None if it is absent."""
        try:
            return dict(self._system.info_of(self.url))
        except _ABSENT:
            return None

    def exists(self) -> bool:
        return self.info() is not None

    def is_file(self) -> bool:
        return (self.info() or {}).get("type") == "file"

    def files(self) -> dict[str, dict[str, Any]]:
        """fsspec's details of every file below, by relative path."""
        found = self._system.files(self.url)
        return {name: found[name] for name in sorted(found) if not _CLUTTER.search(name)}

    def size(self) -> int:
        return sum(info["size"] for info in self.files().values())

    def free_space(self) -> int | None:
        if not is_local(self.url):
            return None
        path = Path(self.system_path)
        return shutil.disk_usage(next(each for each in (path, *path.parents) if each.exists())).free

    def remove(self) -> None:
        """Delete this folder or file. It is an error if anything stays."""
        self._system.remove(self.url)

    def move_to(self, target: "Folder") -> None:
        """Rename this file over another, or this folder to a free name."""
        self._system.move(self.url, target.url)

    def remove_if_empty(self) -> None:
        with contextlib.suppress(OSError, TransportError):
            self._system.remove_if_empty(self.url)


@contextlib.contextmanager
def explaining_refusal(place: Folder, advice: str = "choose another output") -> Iterator[None]:
    """Turn the errors that say "nothing can be written here" into a message."""
    try:
        yield
    except OSError as error:
        is_impossible_name = local.IS_WINDOWS and error.errno == errno.EINVAL and error.filename
        if error.errno not in _UNWRITABLE and not is_impossible_name:
            raise
        raise UnwritableError(f"cannot write to {place} ({error.strerror}); {advice}") from None
