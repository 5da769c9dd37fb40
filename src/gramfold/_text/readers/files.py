"""From the names that a user gives to a list of files in a stable order.

What a name says is the same on every system.
"""

import contextlib
import fnmatch
import glob
import io
import os
import posixpath
import re
import sys
import tempfile
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import IO, Any

from gramfold._base.errors import UsageError, printable, without_credentials
from gramfold._engine import local, urls
from gramfold._engine.folder import Details, Folder
from gramfold._engine.urls import is_local
from gramfold._text.readers.options import CHUNK_BYTES, Notes, Origin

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


def _is_hidden(path: str) -> bool:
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


def _is_about_data(name: str, path: str, beside_text: bool, notes: Notes) -> bool:
    """Whether a file only accompanies a corpus. With nothing beside it, a README is the corpus."""
    path = neutral_path(path)
    is_document = beside_text and DOCUMENTATION.search(path) and not _TABLE.search(path)
    if found := bool(is_document or _BOOKKEEPING.search(path)):
        notes.add("not data", _shown_name(name))
    return found


def is_wanted_member(archive: Origin, path: str) -> bool:
    name, notes = f"{archive.name}:{path}", archive.notes
    is_out = _is_hidden(path) or is_excluded(name, path, archive.reading.exclude, notes)
    return not (is_out or _is_about_data(name, path, True, notes))


@dataclass(frozen=True, repr=False)
class File:
    url: str
    name: str  # for messages: short, and free of credentials
    size: int = 0
    version: str = ""  # empty for a pipe or a download, which is read only once
    named: bool = True  # given by the user, rather than found in a folder
    lines: bool = False  # spooled from Python: known to be clean text
    numbering: str = "line"  # "row" for a table spooled from Python
    depth: int = 1  # the steps of its path that lie below the folder that was given

    def open(self, read_ahead: int = CHUNK_BYTES) -> IO[bytes]:
        if self.url == STDIN:
            return open(sys.stdin.fileno(), "rb", closefd=False)
        if is_local(self.url):
            with _naming_faults(self.name):
                return open(local.system_path(self.url), "rb")
        if self.version:
            return io.BufferedReader(urls.range_reader(self.url, self.size), read_ahead)
        return urls.request(self.url, _downloaded)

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
        return Folder(self.url).info()

    def check_unchanged(self) -> None:
        if self.version and urls.version_of(self.details() or {"size": None}) != self.version:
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


def file_at(url: str, name: str, named: bool = True, lines: bool = False) -> File:
    details = Folder(url).details()
    return File(url, name, details["size"], urls.version_of(details), named, lines)


def _walk(
    folder: Folder, steps: list[str], is_out: Callable[[Folder], bool], seen: set[tuple[str, int]]
) -> Iterator[Folder]:
    """What lies below a local folder and matches the steps of a pattern; without steps, all of it.

    Links are followed. Stores and indexes are left out.
    """
    entries = {entry.name: entry for entry in os.scandir(folder.system_path)}
    is_index = "index.json" in entries and any(name.startswith("edition-") for name in entries)
    visit = local.real_path(folder.url), len(steps)
    if visit in seen or is_index or "zarr.json" in entries or ".zgroup" in entries:
        return
    seen.add(visit)
    step, *later = steps or ["*"]
    if step == "**":  # which may stand for no folder, or for any number
        yield from _walk(folder, later, is_out, seen)
    for name in sorted(entries, key=neutral_path):
        path, is_shown = folder / name, _is_hidden(step) or not _is_hidden(name)
        if not (is_shown and fnmatch.fnmatch(neutral_path(name), step or "*")):
            continue
        if entries[name].is_dir() and not is_out(path):
            yield from _walk(path, steps if step == "**" else later, is_out, seen)
        elif not later and not entries[name].is_dir():
            yield path


def _listed(root: Folder, pattern: str) -> dict[Folder, Details]:
    """The remote files below `root` that match or lie in a folder that does."""
    base = urls.filesystem(root.url)[1].rstrip("/")
    whole = f"{glob.escape(base)}/{pattern}"
    found = urls.request(root.url, lambda fs, _: fs.glob(whole, detail=True))
    stores = tuple(path[: own.start() + 1] for path in found if (own := _OWN_FILE.search(path)))
    files: dict[Folder, Details] = {}
    for path, details in found.items():
        below = path[len(base) :].strip("/")
        if not below or _is_hidden(below) or path.startswith(stores):
            continue
        if details["type"] != "directory" and not path.endswith("/"):  # as consoles mark a folder
            # Only a listing's entity tag is sure to be what a later look-up of the file gives.
            has_tag = "ETag" in details or "etag" in details
            files[root / below] = details if has_tag else (root / below).details()
        elif not pattern.endswith("**"):
            files |= _listed(root, f"{glob.escape(below)}/**")
    return files


def _expand(given: str, exclude: Sequence[str], notes: Notes) -> list[tuple[str, str, Details]]:
    """The files that a name stands for: the URL, the path below the given folder, and details."""

    def is_out(place: Folder) -> bool:
        return is_excluded(place.url, path_of(place), exclude, notes)

    def path_of(place: Folder) -> str:
        return place.path[len(root.path) :].lstrip("/")

    root = Folder(urls.absolute(given))
    steps: list[str] = []
    while _WILDCARD.search(root.path) and not root.exists():  # with brackets, it may be a name
        root, steps = root.parent, [root.name, *steps]
    details = {} if steps else root.info() or {}
    if details and details["type"] != "directory":
        found, root = {root: details}, root.parent
    elif not is_local(root.url):
        found = _listed(root, "/".join(steps) or "**") if steps or details else {}
    elif os.path.isdir(root.system_path):
        only_folders = [""] if steps and _slashed(given).endswith("/") else []
        places = _walk(root, [*map(neutral_path, steps), *only_folders], is_out, set())
        # What is excluded need not be readable.
        found = {place: {} if is_out(place) else place.details() for place in places}
    else:
        found = {}
    if not (found or details):
        raise UsageError(f"{escaped(without_credentials(given))} does not exist; check the path")
    in_order = sorted(found, key=lambda place: (neutral_path(place.path), place.url))
    return [(place.url, path_of(place), found[place]) for place in in_order if not is_out(place)]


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
            found = _expand(given, exclude, notes)
        whole = urls.absolute(given)
        has_text = not all(DOCUMENTATION.search(neutral_path(path)) for _, path, _ in found)
        for url, path, details in found:
            named, is_pipe = url == whole, details["type"] == "pipe"
            is_in_store = store and _slashed(url).startswith(_slashed(store) + "/")
            if is_in_store or (is_pipe and not named):
                continue
            if (named_tables or not named) and _is_about_data(url, path, has_text, notes):
                continue
            name = escaped(without_credentials(given)) if named else _shown_name(url)
            if is_local(url) and not os.access(local.system_path(url), os.R_OK):
                raise UsageError(f"cannot read {name}: Permission denied; check its permissions")
            if url.startswith(("http://", "https://")):
                is_pipe = not details["size"] or not urls.request(url, _serves_ranges)
            version = "" if is_pipe else urls.version_of(details)
            file = File(url, name, details["size"] or 0, version, named, depth=path.count("/") + 1)
            files.setdefault(details.get("identity", url), file)
    return list(files.values())
