"""From the names that a user gives to a list of files in a stable order."""

import contextlib
import fnmatch
import glob
import io
import os
import re
import stat
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import IO, Any

from gramfold._corpus.reading import CHUNK_BYTES, Notes
from gramfold._errors import UsageError, without_credentials
from gramfold._files.urls import (
    RangeReader,
    absolute,
    filesystem,
    info_of,
    is_local,
    request,
    version_of,
)

STDIN = "-"
Details = dict[str, Any]
_HIDDEN = re.compile(r"(^|/)(__MACOSX(/|$)|\.(?!\.?(/|$)))")
_TABLE = re.compile(r"(?i)\.(parquet|arrow|feather|jsonl?|ndjson|[ct]sv|conllu)(\.\w{2,4})?$")
_BOOKKEEPING = re.compile(  # of Spark and of Hugging Face
    r"(^|/)(_temporary/|_delta_log/|_spark_metadata/|_(committed|started)_\d+$"
    r"|(_SUCCESS|_(common_)?metadata|(dataset_(infos?|dict)|state)\.json|cache-\w+\.arrow)$)"
)
DOCUMENTATION = re.compile(r"(?i)(^|[/:])(readme|licen[cs]e|copying|citation|changelog)\b[^/]*$")


@dataclass(frozen=True, repr=False)
class File:
    url: str
    name: str  # for messages: short, and free of credentials
    size: int = 0
    version: str = ""  # empty for a pipe or a download, which is read only once
    named: bool = True  # given by the user, rather than found in a folder
    lines: bool = False  # spooled from Python: known to be clean text

    def open(self, read_ahead: int = CHUNK_BYTES) -> IO[bytes]:
        if self.url == STDIN:
            return open(sys.stdin.fileno(), "rb", closefd=False)
        if is_local(self.url):
            with _naming_faults(self.name):
                return open(self.url, "rb")
        if self.version:
            return io.BufferedReader(RangeReader(self.url, self.size), read_ahead)
        return request(self.url, _downloaded)

    @contextlib.contextmanager
    def reading(self, read_ahead: int = CHUNK_BYTES) -> Iterator[IO[bytes]]:
        """The open file. If it has changed, that is reported in place of any fault it caused."""
        try:
            with self.open(read_ahead) as stream:
                yield stream
        except (UsageError, FileNotFoundError):
            self.check_unchanged()
            raise
        self.check_unchanged()

    def details(self) -> Details | None:
        with contextlib.suppress(FileNotFoundError):
            return _details(self.url)
        return None

    def check_unchanged(self) -> None:
        if self.version and version_of(self.details() or {"size": None}) != self.version:
            raise UsageError(f"{self.name} changed while it was being read; run again")


@contextlib.contextmanager
def _naming_faults(name: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        problem = f"cannot read {error.filename or name}: {error.strerror or error}"
        raise UsageError(f"{without_credentials(problem)}; check its permissions") from None


def _downloaded(fs: Any, path: str) -> IO[bytes]:
    copy = tempfile.TemporaryFile()  # noqa: SIM115
    fs.get_file(path, copy)
    copy.seek(0)
    return copy


def _serves_ranges(fs: Any, path: str) -> bool:
    headers = {**fs.kwargs.get("headers", {}), "Range": "bytes=0-0"}
    with fs.open(path, block_size=0, size=1, headers=headers) as answer:
        return bool(answer.r.status == 206)


def _details(url: str) -> Details:
    if not is_local(url):
        return info_of(url)
    status = os.stat(url)
    kinds = {stat.S_IFDIR: "directory", stat.S_IFREG: "file"}
    return {
        "type": kinds.get(stat.S_IFMT(status.st_mode), "pipe"),
        "size": status.st_size,
        "mtime": status.st_mtime_ns,
        "ctime": status.st_ctime_ns,
        "identity": (status.st_dev, status.st_ino or url),
    }


def file_at(url: str, name: str, named: bool = True, lines: bool = False) -> File:
    details = _details(url)
    return File(url, name, details["size"], version_of(details), named, lines)


def is_hidden(path: str) -> bool:
    return bool(_HIDDEN.search(path))


def has_tables(paths: Iterable[str]) -> bool:
    return any(_TABLE.search(path) and not _BOOKKEEPING.search(path) for path in paths)


def is_excluded(name: str, path: str, exclude: Sequence[str], notes: Notes) -> bool:
    """`path` is the end of `name` that lies in the given folder or archive."""
    hits = []
    for pattern in exclude:
        tail = os.path.normpath(pattern).strip("/").replace(":", "/")
        place = name.replace(":", "/") if "/" in tail else path
        hits += [pattern] * fnmatch.fnmatchcase(f"/{place}/", f"*/{tail}/*")
    notes.merge({f"excluded: {pattern}": (1, []) for pattern in hits})
    return bool(hits)


def is_about_data(name: str, path: str, beside_tables: bool, notes: Notes) -> bool:
    """Whether a file only accompanies a data set. Among plain text, a README is text too."""
    is_document = beside_tables and DOCUMENTATION.search(path) and not _TABLE.search(path)
    if found := bool(is_document or _BOOKKEEPING.search(path)):
        notes.add("not data", _shown(name))
    return found


def _walk(
    folder: str, is_out: Callable[[str], bool], seen: set[str]
) -> Iterator[tuple[str, Details]]:
    """The files below a local folder. Links are followed, and stores are passed over."""
    with os.scandir(folder) as entries:
        paths = {each.name: each.path for each in entries}
    if os.path.realpath(folder) not in seen and not {"zarr.json", ".zgroup"} & set(paths):
        seen.add(os.path.realpath(folder))
        for path in sorted(p for name, p in paths.items() if not (is_hidden(name) or is_out(p))):
            if (details := _details(path))["type"] == "directory":
                yield from _walk(path, is_out, seen)
            else:
                yield path, details


def _listed(root: str, pattern: str) -> dict[str, Details]:
    """The remote entries below `root` that match, from one listing."""
    base = filesystem(root)[1].rstrip("/")
    found = request(root, lambda fs, _: fs.glob(f"{glob.escape(base)}/{pattern}", detail=True))
    stores = tuple(path.removesuffix("zarr.json") for path in found if path.endswith("/zarr.json"))
    kept = [p for p in found if not is_hidden(p[len(base) :]) and not p.startswith(stores)]
    urls = {root + path[len(base) :]: found[path] for path in kept if path.rstrip("/") != base}
    # Only a listing's entity tag is sure to be what a later look-up of the file gives.
    return {url: d if {"ETag", "etag"} & set(d) else _details(url) for url, d in urls.items()}


def _matches(root: str, pattern: str) -> dict[str, Details]:
    if not is_local(root):
        return _listed(root, pattern)
    steps = [glob.escape(root), *pattern.split("/")]
    for depth in range(1, len(steps)):  # glob passes over a folder that it cannot list
        for folder in glob.glob("/".join(steps[:depth]) + "/", recursive=True):
            os.scandir(folder).close()
    found = [path for path in glob.glob("/".join(steps), recursive=True) if ".zarr/" not in path]
    return {p: _details(p) for p in found if not os.path.exists(f"{os.path.dirname(p)}/zarr.json")}


def _expand(given: str, exclude: Sequence[str], notes: Notes) -> tuple[str, dict[str, Details]]:
    """The folder that a name starts from, and the files that the name stands for."""
    url = absolute(given)
    try:
        found = {url: _details(url)}  # a name with brackets is a name before it is a pattern
        root = url.rstrip("/") if found[url]["type"] == "directory" else os.path.dirname(url)
    except FileNotFoundError:
        fixed = re.split(r"[^/]*[*?[]", given, maxsplit=1)[0]
        root = absolute(fixed or ".").rstrip("/")
        found = _matches(root, given[len(fixed) :]) if fixed != given else {}
    if not found:
        raise UsageError(f"{without_credentials(given)} does not exist; check the path")

    def is_out(path: str) -> bool:
        return is_excluded(path, path[len(root) + 1 :], exclude, notes)

    files = {}
    for each, details in sorted(found.items()):
        if details["type"] != "directory":
            files[each] = details
        elif is_local(each):
            files |= sorted(_walk(each, is_out, set()))
        else:
            files |= sorted(_listed(each.rstrip("/"), "**").items())
    return root, {
        path: d for path, d in files.items() if d["type"] != "directory" and not is_out(path)
    }


def find_files(
    names: Sequence[str | os.PathLike[str]],
    store: str | None = None,
    exclude: Sequence[str] = (),
    notes: Notes | None = None,
) -> list[File]:
    """Files in the order given, folders and globs sorted, and each file once."""
    files: dict[Any, File] = {}
    paths, notes = [os.fspath(each) for each in names], notes or Notes()
    named_tables = has_tables(paths)  # as when a shell has expanded a pattern
    for given in paths:
        if given == STDIN:
            files[STDIN] = File(STDIN, "standard input")
            continue
        with _naming_faults(given):
            root, found = _expand(given, exclude, notes)
        tables, whole = has_tables(found), absolute(given)
        for url, details in found.items():
            named, is_pipe = url == whole, details["type"] == "pipe"
            if (store and url.startswith(store + "/")) or (is_pipe and not named):
                continue
            if (named_tables or not named) and is_about_data(url, url[len(root) :], tables, notes):
                continue
            name = without_credentials(given) if named else _shown(url)
            if is_local(url) and not os.access(url, os.R_OK):
                raise UsageError(f"cannot read {name}: Permission denied; check its permissions")
            if url.startswith(("http://", "https://")):
                is_pipe = not details["size"] or not request(url, _serves_ranges)
            file = File(
                url, name, details["size"] or 0, "" if is_pipe else version_of(details), named
            )
            files.setdefault(details.get("identity", url), file)
    return list(files.values())


def _shown(url: str) -> str:
    return without_credentials(url.removeprefix(os.getcwd() + os.sep))
