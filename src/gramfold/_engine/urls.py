"""Files behind fsspec URLs, with requests that outlast a passing failure.

Every path is taken literally. fsspec's `rm`, `mv` and `copy` take `[`, `*` and `?` for a pattern.
"""

import contextlib
import errno
import functools
import io
import os
import re
import tempfile
import zipfile
from collections.abc import Callable, Iterator
from typing import IO, Any, TypeVar, cast

from gramfold._base.errors import (
    AccessError,
    TransportError,
    UsageError,
    missing_extra,
    without_credentials,
)
from gramfold._engine import local

Result = TypeVar("Result")

# Seconds before each further attempt: enough to outlast a restart or a burst of 503s.
PAUSES = (0.1, 0.3, 1.0, 2.0, 4.0, 8.0)
_ANSWERS = (FileNotFoundError, FileExistsError, NotADirectoryError, IsADirectoryError)
_NETWORK_LIBRARIES = (
    *("aiohttp", "aiobotocore", "botocore", "urllib3", "http"),
    *("gcsfs", "google", "azure"),
)
# gcsfs gives these statuses as a bare OSError or ValueError, whose text begins so.
_STATUS_BY_WORDS = {"Forbidden: ": 403, "Bad Request: ": 400}
_PAST_THE_END = 416
_WORTH_REPEATING = (408, 409, 429)  # timed out, met another request, or came too soon

_EXTRAS = {"s3": "s3", "s3a": "s3", "az": "azure", "abfs": "azure", "abfss": "azure"}
_READ_ONLY = ("zip://", "tar://", "http://", "https://")


def is_local(url: str) -> bool:
    return url.find("://") < 2  # a single letter before it is a drive


def absolute(location: str | os.PathLike[str]) -> str:
    """A form that means the same to a worker in another working directory."""
    if not isinstance(location, str | os.PathLike):
        raise UsageError(f"expected a path or URL, not {location!r:.60}")
    url = os.fspath(location)
    if url in ("", "file://"):
        raise UsageError("a path is empty; name a file or folder")
    if url.startswith("file:/"):
        url = local.path_of_file_url(url)
    return os.path.abspath(os.path.expanduser(local.plain_path(url))) if is_local(url) else url


def filesystem(url: str) -> tuple[Any, str]:
    """The file system of a remote URL, and the path in it."""
    import fsspec

    try:
        fs, path = fsspec.core.url_to_fs(url)
    except (ImportError, ValueError, zipfile.BadZipFile) as error:
        if isinstance(error, ImportError) and (scheme := url.partition("://")[0]) in _EXTRAS:
            raise UsageError(missing_extra(f"an {scheme}:// URL", _EXTRAS[scheme])) from None
        raise UsageError(without_credentials(f"cannot open {url}: {error}")) from None
    fs.invalidate_cache()  # other processes write here too
    return fs, path


def canonical(url: str) -> str:
    """One spelling for all the names of a file. A member of an archive stands for the archive."""
    if not is_local(url):
        url = absolute(url.rpartition("::")[2].removeprefix("local://"))
    if is_local(url):
        return local.real_path(url)
    return re.sub("^s3a:", "s3:", re.sub("^gcs:", "gs:", url)).rstrip("/")


def request(url: str, action: Callable[[Any, str], Result]) -> Result:
    """`action(fs, path)`, repeated while a server or the network fails, so it must be repeatable.

    FileNotFoundError and its kin pass through when they are the server's real answer. Every other
    remote failure ends as a TransportError.
    """
    explain = functools.partial(_transport_error, url)
    return local.retrying(lambda: action(*filesystem(url)), PAUSES, explain)


def _transport_error(url: str, error: BaseException) -> TransportError | None:
    """The error in words, if it is a failure of the network or of the server at `url`."""
    status = _http_status(error)
    if isinstance(error, FileNotFoundError) and error.__cause__ and status not in (404, 410):
        error = error.__cause__  # fsspec reports any failed HTTP look-up as a missing file
    is_of_network = bool(status) or _library_of(error) in _NETWORK_LIBRARIES
    if isinstance(error, _ANSWERS) or not (is_of_network or isinstance(error, OSError)):
        return None
    words = getattr(error, "strerror", None) or getattr(error, "message", None) or str(error)
    words = f"HTTP {status}, {words}" if status else words or type(error).__name__
    is_refused = status in range(400, 500) and status not in _WORTH_REPEATING
    if is_refused or isinstance(error, PermissionError) or "Credential" in type(error).__name__:
        advice = "check the credentials, and that they have not expired"
        return AccessError(without_credentials(f"access to {url} was refused ({words}); {advice}"))
    advice = "check the network and the server"
    return TransportError(without_credentials(f"a request for {url} failed ({words}); {advice}"))


def _library_of(error: BaseException) -> str:
    return type(error).__module__.partition(".")[0]


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__


def _http_status(error: BaseException) -> int | None:
    for each in _causes(error):
        for name in ("status", "status_code"):  # of aiohttp, and of Azure
            if isinstance(status := getattr(each, name, None), int):
                return status
        if isinstance(response := getattr(each, "response", None), dict):  # botocore
            return response.get("ResponseMetadata", {}).get("HTTPStatusCode") or None
        if _library_of(each) == "gcsfs" and str(code := getattr(each, "code", "")).isdigit():
            return int(code)
        for words, status in _STATUS_BY_WORDS.items():
            if str(each).startswith(words):
                return status
    return None


def info_of(url: str) -> dict[str, Any]:
    return dict(request(url, lambda fs, path: fs.info(path)))


def read_range(url: str, start: int, stop: int | None) -> bytes:
    def fetch(fs: Any, path: str) -> bytes:
        from fsspec.implementations.arrow import ArrowFSWrapper

        # For a range that starts at 0, Arrow's file systems would open a stream that cannot seek.
        options = {"seekable": True} if isinstance(fs, ArrowFSWrapper) else {}
        try:
            # Given no range at all, s3fs would first ask for the size.
            return bytes(fs.cat_file(path, start=start, end=stop, **options))
        except Exception as error:
            if _http_status(error) == _PAST_THE_END:
                return b""
            raise

    if start == stop:  # S3 would answer with the whole file
        info_of(url)
        return b""
    content = request(url, fetch)
    if stop is not None and len(content) > stop - start:
        raise TransportError(
            f"the server of {without_credentials(url)} cannot send parts of a file; download it"
        )
    return content


class RangeReader(io.RawIOBase):
    """A remote file of known size as a seekable stream. Each read is one exact, retried request."""

    def __init__(self, url: str, size: int) -> None:
        self._url, self._size, self._position = url, size, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        origins = {os.SEEK_SET: 0, os.SEEK_CUR: self._position, os.SEEK_END: self._size}
        if origins[whence] + offset < 0:
            raise OSError(errno.EINVAL, "a seek to before the start of the file")
        self._position = origins[whence] + offset
        return self._position

    def readinto(self, buffer: Any) -> int:
        place = memoryview(buffer).cast("B")
        content = self._next(len(place))
        place[: len(content)] = content
        return len(content)

    def readall(self) -> bytes:
        return self._next(self._size)

    def _next(self, most: int) -> bytes:
        content = read_range(self._url, self._position, min(self._position + most, self._size))
        self._position += len(content)
        return content


def reading(url: str) -> IO[bytes]:
    return cast(IO[bytes], RangeReader(url, info_of(url)["size"]))


def version_of(info: dict[str, Any]) -> str:
    """What changes when a file does, from fsspec's details of it."""
    keys = ("ETag", "etag", "md5Hash", "mtime", "LastModified", "last_modified", "created")
    size = info.get("size")  # asked about a single file, fsspec's `find` may give no details
    return f"{size}:{next((info[key] for key in keys if info.get(key)), '')}"


def _is_object_store(fs: Any) -> bool:
    """Such a store has no real folders, and shows a file only when it is complete."""
    return bool(fs.async_impl)


def names(url: str) -> list[str]:
    def listed(fs: Any, path: str) -> list[str]:
        entries = (entry.rstrip("/") for entry in fs.ls(path, detail=False))
        return [entry.rpartition("/")[2] for entry in entries if entry != path]

    return request(url, listed)


def _find(fs: Any, path: str) -> dict[str, dict[str, Any]]:
    found = fs.find(path, detail=True)
    # Asked about a single file, adlfs answers with its name alone.
    return found if isinstance(found, dict) else {name: fs.info(name) for name in found}


def files(url: str) -> dict[str, dict[str, Any]]:
    def found(fs: Any, path: str) -> dict[str, dict[str, Any]]:
        return {name[len(path) + 1 :]: info for name, info in _find(fs, path).items()}

    return request(url, found)


@contextlib.contextmanager
def writing(url: str, exclusive: bool) -> Iterator[IO[bytes]]:
    """Write to a local file, and send it when it is complete.

    fsspec's own files publish what they hold even after an error, and cannot be sent twice.
    """
    if url.startswith(_READ_ONLY):
        raise OSError(errno.EROFS, "this kind of URL can only be read")
    with tempfile.TemporaryDirectory(prefix="gramfold-", ignore_cleanup_errors=True) as staging:
        file = os.path.join(staging, "upload")
        with open(file, "wb") as stream:
            yield stream
        request(url, lambda fs, path: _upload(fs, file, path, exclusive))


def _upload(fs: Any, file: str, path: str, exclusive: bool) -> None:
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
    draft = f"{folder}/{local.draft_name()}"
    try:
        fs.put_file(file, draft)
        _publish(fs, draft, path)
    finally:
        with contextlib.suppress(OSError):
            fs.rm_file(draft)


def _publish(fs: Any, path: str, target: str) -> None:
    """Make a file appear whole at another place on its server. The original may remain."""
    from fsspec import AbstractFileSystem

    if not _is_object_store(fs):
        fs.makedirs(target.rpartition("/")[0], exist_ok=True)
    if _is_object_store(fs) or type(fs).mv is AbstractFileSystem.mv:  # it cannot rename
        fs.cp_file(path, target)
    else:
        fs.mv(path, target)


def move(url: str, target_url: str) -> None:
    target = filesystem(target_url)[1]

    def publish(name: str, fs: Any, path: str) -> None:
        _publish(fs, f"{path}/{name}".removesuffix("/"), f"{target}/{name}".removesuffix("/"))

    for name in [""] if info_of(url)["type"] == "file" else files(url):
        request(url, functools.partial(publish, name))
    remove(url)


def remove(url: str) -> None:
    """Delete a file or a folder, and make sure that it is gone."""
    if survivors := request(url, _remove_below):
        raise AccessError(
            without_credentials(
                f"the server did not remove {len(survivors):,} file(s) of {url}; "
                "check the right to delete there"
            )
        )


def _remove_below(fs: Any, path: str) -> list[str]:
    """Returns the files that the server kept without saying so."""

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
        return [name for name, _ in survivors]
    if not _is_object_store(fs):
        for folder, _, _ in reversed(list(fs.walk(path))):
            _remove_empty_folder(fs, folder)
    return []


def remove_if_empty(url: str) -> None:
    if not _is_object_store(filesystem(url)[0]):
        request(url, _remove_empty_folder)


def _remove_empty_folder(fs: Any, path: str) -> None:
    with contextlib.suppress(FileNotFoundError, NotADirectoryError):
        if not fs.ls(path):
            fs.rmdir(path)
