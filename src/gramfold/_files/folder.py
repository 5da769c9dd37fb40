"""A folder on a local disk or behind any fsspec URL."""

import contextlib
import errno
import io
import json
import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, cast

from gramfold._errors import UnwritableError, without_credentials
from gramfold._files.drafts import draft_name
from gramfold._files.urls import (
    RangeReader,
    absolute,
    filesystem,
    info_of,
    is_local,
    read_range,
    request,
)

_ABSENT = (FileNotFoundError, NotADirectoryError)
_UNWRITABLE = (
    *(errno.EACCES, errno.EPERM, errno.EROFS),
    *(errno.ENOTDIR, errno.EEXIST, errno.ENOENT, errno.ELOOP, errno.ENAMETOOLONG),
)
_READ_ONLY = ("zip://", "tar://", "http://", "https://")
# A URL's path ends at its query string, or at the archive that holds it, as in zip://a::b.zip.
_PATH_AND_REST = re.compile(r"(.*?://.*?)((?:\?|::).*)?", re.DOTALL)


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
        return (match[1], match[2] or "") if match else (self.url, "")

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

    def open(self, name: str) -> IO[bytes]:
        """A seekable stream. A remote file costs a request now, and one for each read."""
        url = (self / name).url
        if is_local(url):
            return open(url, "rb")
        return cast(IO[bytes], RangeReader(url, info_of(url)["size"]))

    def open_whole(self, name: str) -> IO[bytes]:
        """A stream over a file that will be read to its end. A remote file costs one request."""
        return self.open(name) if is_local(self.url) else io.BytesIO(read_range((self / name).url))

    def read(self, name: str) -> bytes | None:
        """The file's content, or None if it is absent."""
        return self.read_range(name, 0, None)

    def read_range(self, name: str, start: int, stop: int | None) -> bytes | None:
        """Bytes `start` to `stop` in one request: fewer if the file ends, None if it is absent."""
        if start == stop:
            return b"" if (self / name).is_file() else None
        try:
            return read_range((self / name).url, start, stop)
        except (*_ABSENT, IsADirectoryError):
            return None

    def writing(
        self, name: str, exclusive: bool = False
    ) -> contextlib.AbstractContextManager[IO[bytes]]:
        """A file that appears whole or not at all. If `exclusive`, it must not exist yet."""
        url = (self / name).url
        return _writing_here(Path(url), exclusive) if is_local(url) else _uploading(url, exclusive)

    def write_json(self, name: str, value: Any, exclusive: bool = False) -> None:
        with self.writing(name, exclusive) as stream:
            stream.write(json.dumps(value, indent=1).encode())

    def read_json(self, name: str) -> Any:
        """The parsed file, or None if it is absent. Raises ValueError if it is not JSON."""
        content = self.read(name)
        return None if content is None else json.loads(content)

    def names(self) -> list[str]:
        def listed(fs: Any, path: str) -> list[str]:
            entries = (entry.rstrip("/") for entry in fs.ls(path, detail=False))
            return sorted(entry.rpartition("/")[2] for entry in entries if entry != path)

        try:
            return request(self.url, listed)
        except _ABSENT:
            return []

    def info(self) -> dict[str, Any] | None:
        """fsspec's details of this folder or file, or None if it is absent."""
        try:
            return info_of(self.url)
        except _ABSENT:
            return None

    def exists(self) -> bool:
        return os.path.exists(self.url) if is_local(self.url) else self.info() is not None

    def is_file(self) -> bool:
        if is_local(self.url):
            return os.path.isfile(self.url)
        return (self.info() or {}).get("type") == "file"

    def files(self) -> dict[str, dict[str, Any]]:
        """fsspec's details of every file below, by relative path."""

        def found(fs: Any, path: str) -> dict[str, dict[str, Any]]:
            below = fs.find(path, detail=True)
            return {name[len(path) + 1 :]: info for name, info in below.items()}

        return request(self.url, found)

    def size(self) -> int:
        return sum(info["size"] for info in self.files().values())

    def free_space(self) -> int | None:
        return shutil.disk_usage(self.nearest_existing()).free if is_local(self.url) else None

    def nearest_existing(self) -> Path:
        """This local folder, or else the lowest one above it that exists."""
        path = Path(self.url)
        return next(each for each in (path, *path.parents) if each.exists())

    def remove(self) -> None:
        """Delete this folder or file."""
        with contextlib.suppress(FileNotFoundError):
            if not is_local(self.url):
                request(self.url, lambda fs, path: fs.rm(path, recursive=True))
            elif os.path.isdir(self.url):
                shutil.rmtree(self.url)
            elif os.path.lexists(self.url):  # a read-only mount refuses even what is absent
                os.remove(self.url)

    def move_to(self, target: "Folder") -> None:
        """Rename this file over another, or this folder to a free name."""
        if not is_local(self.url):
            files = {"": self} if self.is_file() else {name: self / name for name in self.files()}
            for name, file in files.items():
                _copy(file.url, (target / name if name else target).url)
            self.remove()
            return
        try:
            os.replace(self.url, target.url)
        except OSError as error:
            if error.errno != errno.EXDEV:  # the target may be a symlink to another disk
                raise
            shutil.move(self.url, target.url)

    def remove_if_empty(self) -> None:
        if is_local(self.url):
            with contextlib.suppress(OSError):
                os.rmdir(self.url)


@contextlib.contextmanager
def explaining_refusal(place: Folder, advice: str = "choose another -o") -> Iterator[None]:
    """Turn the errors that say "nothing can be written here" into a message."""
    try:
        yield
    except OSError as error:
        if error.errno not in _UNWRITABLE:
            raise
        raise UnwritableError(f"cannot write to {place} ({error.strerror}); {advice}") from None


@contextlib.contextmanager
def _writing_here(target: Path, exclusive: bool) -> Iterator[IO[bytes]]:
    target.parent.mkdir(parents=True, exist_ok=True)
    # Not every file system has the hard links that an exclusive rename would need.
    draft = target if exclusive else target.with_name(draft_name())
    with draft.open("xb") as stream:
        try:
            yield stream
            stream.close()
            draft.replace(target)
        except BaseException:
            draft.unlink(missing_ok=True)
            raise


@contextlib.contextmanager
def _uploading(url: str, exclusive: bool) -> Iterator[IO[bytes]]:
    """Write to a local file, and send it when it is complete.

    fsspec's own files publish what they hold even after an error, and cannot be sent twice.
    """
    if url.startswith(_READ_ONLY):
        raise OSError(errno.EROFS, "this kind of URL can only be read")
    with tempfile.TemporaryDirectory(prefix="gramfold-") as staging:
        local = os.path.join(staging, "upload")
        with open(local, "wb") as stream:
            yield stream
        request(url, lambda fs, path: _upload(fs, local, path, exclusive))


def _copy(url: str, target_url: str) -> None:
    """Copy a file on its server, so that the copy appears whole."""
    target = filesystem(target_url)[1]

    def copy(fs: Any, path: str) -> None:
        if fs.async_impl:  # an object store
            fs.cp_file(path, target)
        else:
            fs.makedirs(target.rpartition("/")[0], exist_ok=True)
            fs.mv(path, target)

    request(url, copy)


def _upload(fs: Any, local: str, path: str, exclusive: bool) -> None:
    if not fs.async_impl:  # no object store
        _upload_and_rename(fs, local, path, exclusive)
        return
    if exclusive:
        try:
            fs.put_file(local, path, mode="create")
            return
        except OSError as error:
            if error.errno != errno.ENOSYS:  # some servers that speak S3 lack conditional writes
                raise
        if fs.exists(path):
            raise FileExistsError(path)
    fs.put_file(local, path)


def _upload_and_rename(fs: Any, local: str, path: str, exclusive: bool) -> None:
    """For file systems that have real folders, and show a file while it grows."""
    folder = path.rpartition("/")[0]
    fs.makedirs(folder, exist_ok=True)
    draft = f"{folder}/{draft_name()}"
    try:
        fs.put_file(local, draft)
        if exclusive and fs.exists(path):
            raise FileExistsError(path)
        fs.mv(draft, path)
    except BaseException:
        with contextlib.suppress(OSError):
            fs.rm_file(draft)
        raise
