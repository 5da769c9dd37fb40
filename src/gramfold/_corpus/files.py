"""From the names that a user gives to a list of files in a stable order."""

import glob
import os
import stat
import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import IO, Any, cast

from gramfold._errors import UsageError, without_credentials
from gramfold._urls import absolute, filesystem, is_local, version_of

STDIN = "-"


@dataclass(frozen=True)
class File:
    url: str
    name: str  # for messages: short, and free of credentials
    size: int = 0
    version: str = ""  # empty for a pipe, which can be read only once
    named: bool = True  # given by the user, rather than found in a folder
    lines: bool = False  # spooled from Python: known to be plain UTF-8

    def __repr__(self) -> str:
        return f"File({self.name!r})"

    def open(self) -> IO[bytes]:
        if self.url == STDIN:
            return open(sys.stdin.fileno(), "rb", closefd=False)
        try:
            if is_local(self.url):
                return open(self.url, "rb")
            fs, path = filesystem(self.url)
            return cast(IO[bytes], fs.open(path, "rb"))
        except OSError as error:
            raise _unreadable(self.name, error) from None

    def details(self) -> dict[str, Any] | None:
        try:
            return _details(self.url)
        except FileNotFoundError:
            return None

    def check_unchanged(self) -> None:
        details = self.details() if self.version else None
        if self.version and (details is None or version_of(details) != self.version):
            raise UsageError(
                f"{self.name} changed while it was being read; run again when it is complete"
            )


def is_hidden(path: str) -> bool:
    parts = path.split("/")
    return any(p == "__MACOSX" or (p.startswith(".") and p not in (".", "..")) for p in parts)


def _unreadable(name: str, error: OSError) -> UsageError:
    cause = without_credentials(error.strerror or str(error) or "not found")
    return UsageError(f"cannot read {name}: {cause}; check the path and its permissions")


def _details(url: str) -> dict[str, Any]:
    if is_local(url):
        status = os.stat(url)
        kinds = {stat.S_IFDIR: "directory", stat.S_IFREG: "file"}
        return {
            "type": kinds.get(stat.S_IFMT(status.st_mode), "pipe"),
            "size": status.st_size,
            "mtime": status.st_mtime_ns,
            "ctime": status.st_ctime_ns,
            "identity": (status.st_dev, status.st_ino or url),
        }
    fs, path = filesystem(url)
    return dict(fs.info(path))


def file_at(url: str, name: str, named: bool = True, lines: bool = False) -> File:
    details = _details(url)
    return File(url, name, details["size"], version_of(details), named, lines)


def _is_store(children: Iterable[str]) -> bool:
    return "zarr.json" in children or ".zgroup" in children


def _walk_local(url: str) -> Iterator[str]:
    def refuse(error: OSError) -> None:
        raise error

    seen = set()
    for folder, folders, names in os.walk(url, onerror=refuse, followlinks=True):
        real = os.path.realpath(folder)
        if real in seen or _is_store(names):
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(name for name in folders if not is_hidden(name))
        yield from (os.path.join(folder, name) for name in names if not is_hidden(name))


def _walk_remote(url: str) -> Iterator[str]:
    fs, root = filesystem(url)
    root = root.rstrip("/")
    paths = [path[len(root) :] for path in fs.find(root)]
    stores = tuple(path.removesuffix("zarr.json") for path in paths if path.endswith("/zarr.json"))
    for path in paths:
        if not is_hidden(path) and not path.startswith(stores):
            yield url.rstrip("/") + path


def _matches(url: str) -> list[str]:
    if is_local(url):
        found = glob.glob(url, recursive=True)
        return [path for path in found if not _lies_in_store(path)]
    fs, pattern = filesystem(url)
    prefix = url.removesuffix(pattern) if url.endswith(pattern) else None
    fixed = len(pattern[: min(pattern.find(c) for c in "*?[" if c in pattern)].rpartition("/")[0])
    found = [path for path in fs.glob(pattern) if not is_hidden(path[fixed:])]
    return [prefix + path if prefix else fs.unstrip_protocol(path) for path in found]


def _lies_in_store(path: str) -> bool:
    return os.path.exists(os.path.join(os.path.dirname(path), "zarr.json")) or ".zarr/" in path


def _expand(given: str) -> Iterator[tuple[str, bool]]:
    """The URLs that one name stands for, and whether each was named outright."""
    url = absolute(given)
    try:
        found = {url: _details(url)}  # a name with brackets is a name before it is a pattern
    except FileNotFoundError:
        here = glob.escape(os.getcwd()) if is_local(url) and url.startswith(os.getcwd()) else ""
        pattern = here + url[len(os.getcwd()) :] if here else url
        found = (
            {each: _details(each) for each in _matches(pattern)} if glob.has_magic(given) else {}
        )
    if not found:
        raise UsageError(f"{without_credentials(given)} does not exist; check the path")
    for each in sorted(found):
        if found[each]["type"] == "directory":
            below = _walk_local(each) if is_local(each) else _walk_remote(each)
            yield from ((path, False) for path in sorted(below))
        else:
            yield each, each == url


def find_files(names: Sequence[str | os.PathLike[str]], store: str | None = None) -> list[File]:
    """Files in the order given, folders and globs sorted, and each file once."""
    files: dict[Any, File] = {}
    for given in (os.fspath(each) for each in names):
        if given == STDIN:
            files[STDIN] = File(STDIN, "standard input")
            continue
        name = without_credentials(given)
        try:
            for url, named in _expand(given):
                if store and url.startswith(store + "/"):
                    continue
                name = without_credentials(given if named else _shortened(url))
                details = _details(url)
                if is_local(url) and not os.access(url, os.R_OK):
                    raise PermissionError(13, "Permission denied")
                if details["type"] == "pipe" and not named:
                    continue
                version = "" if details["type"] == "pipe" else version_of(details)
                file = File(url, name, details["size"] or 0, version, named)
                files.setdefault(details.get("identity", url), file)
        except OSError as error:
            raise _unreadable(name, error) from None
    return list(files.values())


def _shortened(url: str) -> str:
    return url.removeprefix(os.getcwd() + os.sep)
