"""A folder on a local disk or behind any fsspec URL.

Only the answer "not found" means that something is absent. Any other failure is an error.
"""

import contextlib
import errno
import functools
import json
import os
import re
import shutil
import stat
import tempfile
import uuid
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from gramfold._base.errors import AccessError, TransportError, UnwritableError, without_credentials
from gramfold._engine import local, urls
from gramfold._engine.urls import absolute, is_local, request, version_of

Details = dict[str, Any]  # as fsspec gives them, with "type", "size" and a time or an entity tag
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
_READ_ONLY = ("zip://", "tar://", "http://", "https://")


@dataclass(frozen=True, repr=False)
class Folder:
    """A folder or a file on this machine's disks. A URL gives the subclass `_RemoteFolder`."""

    url: str

    def __new__(cls, url: str = "") -> "Folder":
        return super().__new__(cls if is_local(url) else _RemoteFolder)

    @staticmethod
    def at(location: str | os.PathLike[str]) -> "Folder":
        return Folder(absolute(location).rstrip("/") or "/")

    def __repr__(self) -> str:
        return without_credentials(self.url)

    def __truediv__(self, name: str) -> "Folder":
        return Folder(os.path.join(self.url, *name.split("/")))

    @property
    def path(self) -> str:
        """With forward slashes, and without a drive, a query string or an archive around it."""
        return os.path.splitdrive(self.url)[1].replace(os.sep, "/")

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]

    @property
    def parent(self) -> "Folder":
        return Folder(os.path.dirname(self.url))

    @property
    def system_path(self) -> str:
        """What to hand to the system or to a library for a local place, however long its path."""
        return local.system_path(self.url)

    def open(self, name: str) -> IO[bytes]:
        """A seekable stream. A remote file costs a request now, and one for each read."""
        return _opened((self / name).url)

    def read(self, name: str) -> bytes | None:
        """The file's content, or None if it is absent."""
        return self.read_range(name, 0, None)

    def read_range(self, name: str, start: int, stop: int | None) -> bytes | None:
        """Bytes `start` to `stop` in one request: fewer if the file ends, None if it is absent."""
        try:
            return self._read_range(name, start, stop)
        except (*_ABSENT, IsADirectoryError):
            return None

    def _read_range(self, name: str, start: int, stop: int | None) -> bytes:
        with _opened((self / name).url) as file:
            size = file.seek(0, os.SEEK_END)
            file.seek(min(start, size))
            return file.read(size if stop is None else min(stop - start, size))

    @contextlib.contextmanager
    def writing(self, name: str, exclusive: bool = False) -> Iterator[IO[bytes]]:
        """A file that appears whole or not at all. If `exclusive`, it must not exist yet."""
        file = self / name
        os.makedirs(file.parent.system_path, exist_ok=True)
        # Not every file system has the hard links that an exclusive rename would need.
        draft = file if exclusive else file.parent / _draft_name()
        stream = open(draft.system_path, "xb")  # noqa: SIM115
        try:
            with stream:
                yield stream
            if not exclusive:
                draft.move_to(file)
        except BaseException:
            draft.remove()
            raise

    def write_json(self, name: str, value: Any, exclusive: bool = False) -> None:
        with self.writing(name, exclusive) as stream:
            stream.write(json.dumps(value, indent=1).encode())

    def read_json(self, name: str) -> Any:
        """The parsed file, or None if it is absent. Raises ValueError if it is not JSON."""
        content = self.read(name)
        return None if content is None else json.loads(content)

    def listing(self) -> list[str]:
        """The names in a folder that must exist."""
        return _tidy(os.listdir(local.findable(self.url)))

    def names(self) -> list[str]:
        try:
            return self.listing()
        except _ABSENT:
            return []

    def details(self) -> Details:
        """Those of a folder or file that must exist."""
        status = os.stat(local.findable(self.url))
        kinds = {stat.S_IFDIR: "directory", stat.S_IFREG: "file"}
        return {
            "type": kinds.get(stat.S_IFMT(status.st_mode), "pipe"),
            "size": status.st_size,
            "mtime": status.st_mtime_ns,
            "ctime": status.st_ctime_ns,
            "identity": (status.st_dev, status.st_ino or self.url),
        }

    def info(self) -> Details | None:
        """The details, or None if it is absent."""
        try:
            return self.details()
        except _ABSENT:
            return None

    def exists(self) -> bool:
        return self.info() is not None

    def is_file(self) -> bool:
        return (self.info() or {}).get("type") == "file"

    def files(self) -> dict[str, Details]:
        """The size and version of every file below, by its relative path with forward slashes."""

        def fail_unless_absent(error: OSError) -> None:
            if not isinstance(error, _ABSENT):
                raise error

        top, found = self.system_path, {}
        if os.path.isfile(top):
            return {"": self.details()}
        for folder, _, names in os.walk(top, onerror=fail_unless_absent):
            for path in (os.path.join(folder, name) for name in names):
                with contextlib.suppress(FileNotFoundError):  # a draft was renamed meanwhile
                    status, name = os.stat(path), path[len(top) :].replace(os.sep, "/").lstrip("/")
                    found[name] = {"size": status.st_size, "mtime": status.st_mtime}
        return {name: found[name] for name in _tidy(found)}

    def size(self) -> int:
        return sum(info["size"] for info in self.files().values())

    def free_space(self) -> int | None:
        if not is_local(self.url):
            return None
        path = Path(self.system_path)
        return shutil.disk_usage(next(each for each in (path, *path.parents) if each.exists())).free

    def move_to(self, target: "Folder") -> None:
        """Rename this file over another, or this folder to a free name."""
        try:
            local.patiently(lambda: os.replace(self.system_path, target.system_path), target.url)
        except OSError as error:
            if error.errno != errno.EXDEV:  # the target may be a symlink to another disk
                raise
            shutil.move(self.system_path, target.system_path)

    def remove(self) -> None:
        """Delete this folder, file or link. It is an error if anything stays."""
        doomed = self.system_path

        def attempt() -> None:
            is_tree = os.path.isdir(doomed) and not os.path.islink(doomed)
            if is_tree:
                # A file that vanishes must not end this halfway: macOS removes "._a" with "a".
                shutil.rmtree(doomed, ignore_errors=True)
            if os.path.lexists(doomed):  # a read-only mount refuses even what is absent
                with contextlib.suppress(FileNotFoundError):
                    (shutil.rmtree if is_tree else os.remove)(doomed)

        local.patiently(attempt, self.url)

    def remove_if_empty(self) -> None:
        with contextlib.suppress(OSError):
            os.rmdir(self.system_path)


def _opened(path: str) -> IO[bytes]:
    if local.IS_WINDOWS and os.path.isdir(local.system_path(path)):  # it would seem to be locked
        raise IsADirectoryError(errno.EISDIR, "this is a folder", path)
    return local.patiently(lambda: open(local.findable(path), "rb"), path)


def _tidy(names: Iterable[str]) -> list[str]:
    return sorted(name for name in names if not _CLUTTER.search(name))


def _draft_name() -> str:
    """For a hidden file that is renamed when it is complete."""
    return f".{uuid.uuid4().hex}.partial"


class _RemoteFolder(Folder):
    """Every path is taken literally, whereas fsspec's `rm`, `mv` and `copy` expand patterns."""

    @property
    def path(self) -> str:
        match = _PATH_AND_REST.fullmatch(self.url)
        return match["path"] if match else self.url

    def __truediv__(self, name: str) -> Folder:
        folder = self.path if self.path.endswith("/") else f"{self.path}/"
        return Folder(folder + name + self.url.removeprefix(self.path))

    @property
    def parent(self) -> Folder:
        above = self.path.removesuffix(self.name)
        above = above if above.endswith("://") else above[:-1] or "/"
        return Folder(above + self.url.removeprefix(self.path))

    def open(self, name: str) -> Any:
        return urls.range_reader((self / name).url, (self / name).details()["size"])

    def _read_range(self, name: str, start: int, stop: int | None) -> bytes:
        return urls.read_range((self / name).url, start, stop)

    @contextlib.contextmanager
    def writing(self, name: str, exclusive: bool = False) -> Iterator[IO[bytes]]:
        """fsspec's own files publish what they hold even after an error, and cannot be resent."""
        if self.url.startswith(_READ_ONLY):
            raise OSError(errno.EROFS, "this kind of URL can only be read")
        with tempfile.TemporaryDirectory(prefix="gramfold-", ignore_cleanup_errors=True) as staging:
            with open(file := os.path.join(staging, "upload"), "wb") as stream:
                yield stream
            request((self / name).url, functools.partial(_upload, file, exclusive))

    def listing(self) -> list[str]:
        def listed(fs: Any, path: str) -> list[str]:
            entries = (entry.rstrip("/") for entry in fs.ls(path, detail=False))
            return _tidy(entry.rpartition("/")[2] for entry in entries if entry != path)

        return request(self.url, listed)

    def details(self) -> Details:
        return dict(request(self.url, lambda fs, path: fs.info(path)))

    def files(self) -> dict[str, Details]:
        def below(fs: Any, path: str) -> dict[str, Details]:
            found = {name[len(path) + 1 :]: details for name, details in _find(fs, path).items()}
            return {name: found[name] for name in _tidy(found)}

        return request(self.url, below)

    def move_to(self, target: Folder) -> None:
        for name in [""] if self.is_file() else self.files():
            old, new = (self / name, target / name) if name else (self, target)
            request(old.url, functools.partial(_publish, urls.filesystem(new.url)[1]))
        self.remove()

    def remove(self) -> None:
        if survivors := request(self.url, _remove_below):
            problem = f"the server did not remove {survivors:,} file(s) of {self}"
            raise AccessError(f"{problem}; check the right to delete there")

    def remove_if_empty(self) -> None:
        with contextlib.suppress(OSError, TransportError):
            request(self.url, _remove_if_empty)


def _is_object_store(fs: Any) -> bool:
    """Such a store has no real folders, and shows a file only when it is complete."""
    return bool(fs.async_impl)


def _find(fs: Any, path: str) -> dict[str, Details]:
    found = fs.find(path, detail=True)
    # Asked about a single file, adlfs answers with its name alone.
    return found if isinstance(found, dict) else {name: fs.info(name) for name in found}


def _upload(file: str, exclusive: bool, fs: Any, path: str) -> None:
    if exclusive and _is_object_store(fs):
        try:
            fs.put_file(file, path, mode="create")
            return
        except OSError as error:
            if error.errno != errno.ENOSYS:  # some servers that speak S3 lack conditional writes
                raise
    if exclusive and fs.exists(path):
        raise FileExistsError(path)
    if _is_object_store(fs):
        fs.put_file(file, path)
        return
    folder = path.rpartition("/")[0]
    fs.makedirs(folder, exist_ok=True)
    draft = f"{folder}/{_draft_name()}"
    try:
        fs.put_file(file, draft)
        _publish(path, fs, draft)
    finally:
        with contextlib.suppress(OSError):
            fs.rm_file(draft)


def _publish(target: str, fs: Any, path: str) -> None:
    """Make a file appear whole at another place on its server. The original may remain."""
    from fsspec import AbstractFileSystem

    if not _is_object_store(fs):
        fs.makedirs(target.rpartition("/")[0], exist_ok=True)
    if _is_object_store(fs) or type(fs).mv is AbstractFileSystem.mv:  # it cannot rename
        fs.cp_file(path, target)
    else:
        fs.mv(path, target)


def _remove_below(fs: Any, path: str) -> int:
    """Returns how many files the server kept without saying so."""

    def versions() -> set[tuple[str, str]]:
        return {(name, version_of(info)) for name, info in _find(fs, path).items()}

    # Versions tell these files from a new one of the same name, such as another command's claim.
    doomed = versions()
    if len(doomed) > 1 and _is_object_store(fs) and not re.search(r"[*?[]", path):
        with contextlib.suppress(FileNotFoundError):
            fs.rm(path, recursive=True)  # a thousand files a request, but refusals go unreported
        doomed &= versions()
    for name, _ in sorted(doomed):
        with contextlib.suppress(FileNotFoundError):
            fs.rm_file(name)
    if doomed and (survivors := doomed & versions()):
        return len(survivors)
    if not _is_object_store(fs):
        for folder, _, _ in reversed(list(fs.walk(path))):
            _remove_if_empty(fs, folder)
    return 0


def _remove_if_empty(fs: Any, path: str) -> None:
    with contextlib.suppress(*_ABSENT):
        if not _is_object_store(fs) and not fs.ls(path):
            fs.rmdir(path)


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
