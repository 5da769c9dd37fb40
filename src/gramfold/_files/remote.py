"""Write, move and remove files behind a URL.

Every path is taken literally. fsspec's `rm`, `mv` and `copy` take `[`, `*` and `?` for a pattern.
"""

import contextlib
import errno
import os
import re
import tempfile
from collections.abc import Iterator
from typing import IO, Any

from gramfold._errors import AccessError, without_credentials
from gramfold._files.drafts import draft_name
from gramfold._files.urls import filesystem, request, version_of

_READ_ONLY = ("zip://", "tar://", "http://", "https://")


def _is_object_store(fs: Any) -> bool:
    """Such a store has no real folders, and shows a file only when it is complete."""
    return bool(fs.async_impl)


def names(url: str) -> list[str]:
    def listed(fs: Any, path: str) -> list[str]:
        entries = (entry.rstrip("/") for entry in fs.ls(path, detail=False))
        return [entry.rpartition("/")[2] for entry in entries if entry != path]

    return request(url, listed)


def files(url: str) -> dict[str, dict[str, Any]]:
    def found(fs: Any, path: str) -> dict[str, dict[str, Any]]:
        return {name[len(path) + 1 :]: info for name, info in fs.find(path, detail=True).items()}

    return request(url, found)


@contextlib.contextmanager
def writing(url: str, exclusive: bool) -> Iterator[IO[bytes]]:
    """Write to a local file, and send it when it is complete.

    fsspec's own files publish what they hold even after an error, and cannot be sent twice.
    """
    if url.startswith(_READ_ONLY):
        raise OSError(errno.EROFS, "this kind of URL can only be read")
    with tempfile.TemporaryDirectory(prefix="gramfold-", ignore_cleanup_errors=True) as staging:
        local = os.path.join(staging, "upload")
        with open(local, "wb") as stream:
            yield stream
        request(url, lambda fs, path: _upload(fs, local, path, exclusive))


def _upload(fs: Any, local: str, path: str, exclusive: bool) -> None:
    if not _is_object_store(fs):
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
    folder = path.rpartition("/")[0]
    fs.makedirs(folder, exist_ok=True)
    draft = f"{folder}/{draft_name()}"
    try:
        fs.put_file(local, draft)
        if exclusive and fs.exists(path):
            raise FileExistsError(path)
        _rename(fs, draft, path)
    except BaseException:
        with contextlib.suppress(OSError):
            fs.rm_file(draft)
        raise


def _rename(fs: Any, path: str, target: str) -> None:
    from fsspec import AbstractFileSystem

    if type(fs).mv is AbstractFileSystem.mv:  # it has no rename of its own
        fs.cp_file(path, target)
        fs.rm_file(path)
    else:
        fs.mv(path, target)


def publish(url: str, target_url: str) -> None:
    """Make a file appear whole at another place on its server. The original may remain."""
    target = filesystem(target_url)[1]

    def copy_or_rename(fs: Any, path: str) -> None:
        if _is_object_store(fs):
            fs.cp_file(path, target)
        else:
            fs.makedirs(target.rpartition("/")[0], exist_ok=True)
            _rename(fs, path, target)

    request(url, copy_or_rename)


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
        return {(name, version_of(info)) for name, info in fs.find(path, detail=True).items()}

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
