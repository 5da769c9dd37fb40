"""From the names that a user gives to a list of files in a stable order.

What a name says is the same on every system.
"""

import contextlib
import fnmatch
import functools
import glob
import io
import os
import posixpath
import re
import stat
import sys
import tempfile
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from gramfold._base.errors import UsageError, printable, without_credentials
from gramfold._engine import local
from gramfold._engine.urls import (
    RangeReader,
    absolute,
    filesystem,
    info_of,
    is_local,
    request,
    version_of,
)
from gramfold._text.readers.options import CHUNK_BYTES, Notes

_HIDDEN = re.compile(
    r"(^|/)\.(?!\.?(/|$))"
    r"|(^|/)(__MACOSX|Icon\r|(?i:desktop\.ini|thumbs\.db|\$recycle\.bin))(/|$)"
    r"|(^|/)~\$[^/]*$"  # Office's mark of an open document
)
_TABLE = re.compile(r"(?i)\.(parquet|arrow|feather|jsonl?|ndjson|[ct]sv|conllu)(\.\w{2,4})?$")
_BOOKKEEPING = re.compile(  # of Spark and of Hugging Face
    r"(^|/)(_temporary/|_delta_log/|_spark_metadata/|_(committed|started)_\d+$"
    r"|(_SUCCESS|_(common_)?metadata|(dataset_(infos?|dict)|state)\.json|cache-\w+\.arrow)$)"
)
_ABOUT = "README|LICEN[CS]E|COPYING|CITATION|CHANGELOG"
DOCUMENTATION = re.compile(rf"(^|[/:])(({_ABOUT})\b[^/]*|(?i:({_ABOUT})(\.(txt|md|rst|html))?))$")
_OWN_FILE = re.compile(r"/(zarr\.json|edition-\d+/offsets\.npy)$")  # a store's or an index's

STDIN = "-"
Details = dict[str, Any]
_WILDCARD = re.compile(r"[*?[]")


def _slashed(path: str) -> str:
    return path.replace(os.sep, "/")


def neutral_path(path: str) -> str:
    """For sorting and matching: with forward slashes, and with the accents composed."""
    return unicodedata.normalize("NFC", path.replace("\\", "/"))


def escaped(name: str) -> str:
    """A name that can neither start a new line nor steer a terminal."""
    return re.sub("[\t\n\u2028\u2029]", lambda found: ascii(found[0])[1:-1], printable(name))


def _shown_name(url: str) -> str:
    """The name of a file that was found in a folder, for messages and results."""
    here = _slashed(os.getcwd()).rstrip("/") + "/"
    return escaped(without_credentials(_slashed(url).removeprefix(here) if here != "/" else url))


def folder_name(path: str, column: str) -> str | None:
    """The folder that holds a file for the column `folder`, the one above it for `folder2`, and so
    on. An archive counts as a folder. None for any other column."""
    if not (path and (found := re.fullmatch(r"(?i)folder([1-9]?)", column.strip()))):
        return None
    *folders, _ = re.split(
        r"/|(?<=\.\w\w):|(?<=\.\w{3}):|(?<=\.\w{4}):", neutral_path(without_credentials(path))
    )
    height = int(found[1] or 1)
    return escaped(folders[-height]) if height <= len(folders) else ""


def is_hidden(path: str) -> bool:
    return bool(_HIDDEN.search(neutral_path(path)))


def is_excluded(name: str, path: str, exclude: Sequence[str], notes: Notes) -> bool:
    """`path` is the end of `name` that lies in the given folder or archive."""
    hits = []
    for pattern in exclude:
        tail = posixpath.normpath(neutral_path(pattern).replace(":", "/")).strip("/")
        place = neutral_path(name).replace(":", "/") if "/" in tail else neutral_path(path)
        if fnmatch.fnmatchcase(re.sub("/+", "/", f"/{place}/"), f"*/{tail}/*"):
            hits.append(pattern)
    notes.merge({f"excluded: {pattern}": (1, []) for pattern in hits})
    return bool(hits)


def is_about_data(name: str, path: str, beside_text: bool, notes: Notes) -> bool:
    """Whether a file only accompanies a corpus. With nothing beside it, a README is the corpus."""
    path = neutral_path(path)
    is_document = beside_text and DOCUMENTATION.search(path) and not _TABLE.search(path)
    if found := bool(is_document or _BOOKKEEPING.search(path)):
        notes.add("not data", _shown_name(name))
    return found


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
                return open(local.system_path(self.url), "rb")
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
        place = local.plain_path(str(error.filename or name))
        problem = escaped(f"cannot read {place}: {error.strerror or error}")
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
    status = os.stat(local.system_path(url))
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


def _is_own(folder: str) -> bool:
    """Whether a local folder is a store or an index."""
    names = set(os.listdir(local.system_path(folder)))
    is_index = "index.json" in names and any(name.startswith("edition-") for name in names)
    return is_index or bool({"zarr.json", ".zgroup"} & names)


def _walk(
    folder: str, is_out: Callable[[str], bool], seen: set[str]
) -> Iterator[tuple[str, Details]]:
    """The files below a local folder. Links are followed, and stores and indexes left out."""
    entries = os.scandir(local.system_path(folder))
    paths = {entry.name: os.path.join(folder, entry.name) for entry in entries}
    real = local.real_path(folder)
    if real not in seen and not _is_own(folder):
        seen.add(real)
        wanted = [path for name, path in paths.items() if not (is_hidden(name) or is_out(path))]
        for path in sorted(wanted, key=neutral_path):
            if (details := _details(path))["type"] == "directory":
                yield from _walk(path, is_out, seen)
            else:
                yield path, details


def _listed(root: str, pattern: str) -> dict[str, Details]:
    """The remote entries below `root` that match, from one listing."""
    base = filesystem(root)[1].rstrip("/")
    found = request(root, lambda fs, _: fs.glob(f"{glob.escape(base)}/{pattern}", detail=True))
    stores = tuple(path[: own.start() + 1] for path in found if (own := _OWN_FILE.search(path)))
    kept = [p for p in found if not is_hidden(p[len(base) :]) and not p.startswith(stores)]
    urls = {root + path[len(base) :]: found[path] for path in kept if path.rstrip("/") != base}
    # Only a listing's entity tag is sure to be what a later look-up of the file gives.
    return {url: d if {"ETag", "etag"} & set(d) else _details(url) for url, d in urls.items()}


def _matches(root: str, pattern: str) -> dict[str, Details]:
    if not is_local(root):
        return _listed(root, pattern)
    # The drive of a long path holds a question mark, which is no wildcard.
    drive, rest = os.path.splitdrive(local.system_path(root))
    found = set()
    for form in {unicodedata.normalize(each, pattern) for each in ("NFC", "NFD")} | {pattern}:
        steps = [drive + glob.escape(rest), *form.split("/")]
        for depth in range(1, len(steps)):  # glob passes over a folder that it cannot list
            for folder in glob.glob(os.sep.join([*steps[:depth], ""]), recursive=True):
                os.scandir(folder).close()
        found.update(glob.glob(os.sep.join(steps), recursive=True))
    is_own, top = functools.cache(_is_own), Path(local.system_path(root) + os.sep)
    return {
        absolute(path): _details(path)
        for path in found
        if (is_hidden(pattern) or not is_hidden(os.path.basename(path)))
        and not any(is_own(str(above)) for above in Path(path).parents if above.is_relative_to(top))
    }


def _split_pattern(given: str) -> tuple[str, str]:
    """The folders before the first wildcard, and the rest; that is empty without a wildcard."""
    path = _slashed(given) if is_local(given) else given
    wildcard = _WILDCARD.search(path, len(os.path.splitdrive(given)[0]))
    cut = path.rfind("/", 0, wildcard.start()) + 1 if wildcard else len(path)
    return given[:cut], path[cut:]


def _in_order(entries: Iterable[tuple[str, Details]]) -> list[tuple[str, Details]]:
    return sorted(entries, key=lambda entry: (neutral_path(entry[0]), entry[0]))


def _expand(given: str, exclude: Sequence[str], notes: Notes) -> tuple[str, dict[str, Details]]:
    """The folder that a name starts from, and the files that the name stands for."""
    url, (fixed, pattern) = absolute(given), _split_pattern(given)
    try:
        found = {url: _details(url)}  # a name with brackets is a name before it is a pattern
        root = url if found[url]["type"] == "directory" else os.path.dirname(url)
    except OSError as error:  # Windows calls a name with a wildcard invalid, not missing
        if not (pattern or isinstance(error, FileNotFoundError)):
            raise
        root = absolute(fixed or ".")
        found = _matches(root.rstrip("/" + os.sep), pattern) if pattern else {}
    root = root.rstrip("/" + os.sep)
    if not found:
        raise UsageError(f"{escaped(without_credentials(given))} does not exist; check the path")

    def is_out(path: str) -> bool:
        return is_excluded(path, path[len(root) + 1 :], exclude, notes)

    files = {}
    for each, details in _in_order(found.items()):
        if details["type"] != "directory":
            files[each] = details
        elif is_local(each):
            files |= _in_order(_walk(each, is_out, set()))
        else:
            files |= _in_order(_listed(each.rstrip("/"), "**").items())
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
    named_tables = any(map(_TABLE.search, paths))  # as when a shell has expanded a pattern
    for given in paths:
        if given == STDIN:
            files[STDIN] = File(STDIN, "standard input")
            continue
        with _naming_faults(given):
            root, found = _expand(given, exclude, notes)
        whole = absolute(given)
        has_text = not all(DOCUMENTATION.search(neutral_path(url)) for url in found)
        for url, details in found.items():
            named, is_pipe = url == whole, details["type"] == "pipe"
            is_in_store = store and _slashed(url).startswith(_slashed(store) + "/")
            if is_in_store or (is_pipe and not named):
                continue
            if (named_tables or not named) and is_about_data(
                url, url[len(root) :], has_text, notes
            ):
                continue
            name = escaped(without_credentials(given)) if named else _shown_name(url)
            if is_local(url) and not os.access(local.system_path(url), os.R_OK):
                raise UsageError(f"cannot read {name}: Permission denied; check its permissions")
            if url.startswith(("http://", "https://")):
                is_pipe = not details["size"] or not request(url, _serves_ranges)
            file = File(
                url, name, details["size"] or 0, "" if is_pipe else version_of(details), named
            )
            files.setdefault(details.get("identity", url), file)
    return list(files.values())
