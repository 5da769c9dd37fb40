"""The spellings of a place, and requests to fsspec URLs that outlast a passing failure."""

import errno
import functools
import os
import re
import zipfile
from collections.abc import Callable
from typing import Any

from gramfold._base.errors import (
    AccessError,
    TransportError,
    UsageError,
    missing_extra,
    without_credentials,
)
from gramfold._engine import local
from gramfold._engine.local import Result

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


def is_local(url: str) -> bool:
    return url.find("://") < 2  # a single letter before it is a drive


def absolute(location: str | os.PathLike[str]) -> str:
    """A form that means the same to a worker in another working directory."""
    if not isinstance(location, str | os.PathLike):
        raise UsageError(f"expected a path or URL, not {location!r:.60}")
    url = os.fspath(location)
    if re.fullmatch(r"(\w\w+://)?", url):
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


def _http_status(error: BaseException) -> int | None:
    for name in ("status", "status_code"):  # of aiohttp, and of Azure
        if isinstance(status := getattr(error, name, None), int):
            return status
    if isinstance(response := getattr(error, "response", None), dict):  # botocore
        return response.get("ResponseMetadata", {}).get("HTTPStatusCode") or None
    if _library_of(error) == "gcsfs" and str(code := getattr(error, "code", "")).isdigit():
        return int(code)
    for words, status in _STATUS_BY_WORDS.items():
        if str(error).startswith(words):
            return status
    return _http_status(error.__cause__) if error.__cause__ else None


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
        request(url, lambda fs, path: fs.info(path))
        return b""
    content = request(url, fetch)
    if stop is not None and len(content) > stop - start:
        raise TransportError(
            f"the server of {without_credentials(url)} cannot send parts of a file; download it"
        )
    return content


def range_reader(url: str, size: int) -> Any:
    """A remote file as a seekable stream. Each read is one exact, retried request."""
    from fsspec.spec import AbstractBufferedFile

    class RangeReader(AbstractBufferedFile):  # type: ignore[misc]
        def _fetch_range(self, start: int, end: int) -> bytes:
            return read_range(url, start, min(end, size))

        def seek(self, *place: int) -> Any:
            try:
                return super().seek(*place)
            except ValueError as error:  # zipfile expects what a local file raises
                raise OSError(errno.EINVAL, str(error)) from None

    return RangeReader(filesystem(url)[0], url, cache_type="none", size=size)


def version_of(info: dict[str, Any]) -> str:
    """What changes when a file does, from fsspec's details of it."""
    keys = ("ETag", "etag", "md5Hash", "mtime", "LastModified", "last_modified", "created")
    size = info.get("size")  # asked about a single file, fsspec's `find` may give no details
    return f"{size}:{next((info[key] for key in keys if info.get(key)), '')}"
