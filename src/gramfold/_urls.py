"""Local paths and fsspec URLs, handled alike."""

import os
from typing import Any

from gramfold._errors import UsageError, missing_extra, without_credentials


def is_local(url: str) -> bool:
    return "://" not in url


def absolute(location: str | os.PathLike[str]) -> str:
    """A form that means the same to a worker in another working directory."""
    if not isinstance(location, str | os.PathLike):
        raise UsageError(f"expected a path or URL, not {location!r:.60}")
    url = os.fspath(location).removeprefix("file://")
    if not url:
        raise UsageError("a path is empty; name a file or folder")
    return os.path.abspath(os.path.expanduser(url)) if is_local(url) else url


def filesystem(url: str) -> tuple[Any, str]:
    import fsspec

    if is_local(url):  # never parsed as a URL, so that a name may hold '::'
        return fsspec.filesystem("file"), url.replace(os.sep, "/")
    try:
        fs, path = fsspec.core.url_to_fs(url)
    except (ImportError, ValueError) as error:
        if url.startswith(("s3://", "s3a://")):
            raise UsageError(missing_extra("an s3:// URL", "s3")) from None
        raise UsageError(without_credentials(f"cannot open {url}: {error}")) from None
    fs.invalidate_cache()  # other processes write here too
    return fs, path


def version_of(info: dict[str, Any]) -> str:
    """What changes when a file does, from fsspec's details of it."""
    keys = ("ETag", "etag", "md5Hash", "mtime", "LastModified", "last_modified", "created")
    return f"{info['size']}:{next((info[key] for key in keys if info.get(key)), '')}"
