"""A folder on a local disk or behind any fsspec URL."""

import contextlib
import errno
import io
import json
import os
import shutil
import uuid
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from gramfold._errors import without_credentials
from gramfold._urls import absolute, filesystem, is_local


@dataclass(frozen=True, repr=False)
class Folder:
    url: str

    @classmethod
    def at(cls, location: str | os.PathLike[str]) -> "Folder":
        return cls(absolute(location).rstrip("/") or "/")

    def __repr__(self) -> str:
        return without_credentials(self.url)

    def __truediv__(self, name: str) -> "Folder":
        base, mark, query = (self.url, "", "") if is_local(self.url) else self.url.partition("?")
        return Folder(f"{base}/{name}{mark}{query}")

    @property
    def name(self) -> str:
        return self.url.rpartition("/" if not is_local(self.url) else os.sep)[2]

    @property
    def parent(self) -> "Folder":
        return Folder(self.url[: -len(self.name) - 1] or "/")

    def _resolve(self, name: str = "") -> tuple[Any, str]:
        return filesystem((self / name).url if name else self.url)

    def open(self, name: str) -> IO[bytes]:
        fs, path = self._resolve(name)
        stream: IO[bytes] = (
            open(path, "rb") if is_local(self.url) else fs.open(path, "rb", cache_type="none")  # noqa: SIM115
        )
        return stream

    def open_whole(self, name: str) -> IO[bytes]:
        """A stream over a file that will be read to its end. A remote file costs one request."""
        if is_local(self.url):
            return self.open(name)
        if (content := self.read(name)) is None:
            raise FileNotFoundError(str(self / name))
        return io.BytesIO(content)

    def read(self, name: str) -> bytes | None:
        """The file's content, or None if it is absent."""
        return self._fetch(name, None, None)

    def read_range(self, name: str, start: int, stop: int) -> bytes | None:
        """Bytes `start` to `stop` in one request: fewer if the file ends, None if it is absent."""
        if start >= stop:  # S3 would answer an empty range with the whole file
            return b"" if (self / name).is_file() else None
        return self._fetch(name, start, stop)

    def _fetch(self, name: str, start: int | None, stop: int | None) -> bytes | None:
        fs, path = self._resolve(name)
        try:
            return bytes(fs.cat_file(path, start=start, end=stop))
        except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
            return None
        except OSError as error:
            if start and error.errno == errno.EINVAL:  # S3's answer to a start past the end
                return b""
            raise

    @contextlib.contextmanager
    def writing(self, name: str, exclusive: bool = False) -> Iterator[IO[bytes]]:
        """A file that appears whole or not at all."""
        fs, path = self._resolve(name)
        if not is_local(self.url):
            with contextlib.suppress(OSError, NotImplementedError):  # most have no real folders
                if not fs.async_impl:
                    fs.makedirs(path.rpartition("/")[0], exist_ok=True)
            with fs.open(path, "xb" if exclusive else "wb") as stream:
                yield stream
            return
        target = Path(path)
        target.parent.mkdir(parents=True, exist_ok=True)
        # Not every file system has the hard links that an exclusive rename would need.
        draft = target if exclusive else target.with_name(f".{uuid.uuid4().hex}.partial")
        with draft.open("xb") as stream:
            try:
                yield stream
                stream.close()
                draft.replace(target)
            except BaseException:
                draft.unlink(missing_ok=True)
                raise

    def write_json(self, name: str, value: Any, exclusive: bool = False) -> None:
        with self.writing(name, exclusive) as stream:
            stream.write(json.dumps(value, indent=1).encode())

    def read_json(self, name: str) -> Any:
        """The parsed file, or None if it is absent. Raises ValueError if it is not JSON."""
        content = self.read(name)
        return None if content is None else json.loads(content)

    def names(self) -> list[str]:
        fs, path = self._resolve()
        try:
            entries = [entry.rstrip("/") for entry in fs.ls(path, detail=False)]
        except (FileNotFoundError, NotADirectoryError):
            return []
        return sorted(entry.rpartition("/")[2] for entry in entries if entry != path)

    def exists(self) -> bool:
        fs, path = self._resolve()
        return bool(fs.exists(path))

    def is_file(self) -> bool:
        fs, path = self._resolve()
        return bool(fs.isfile(path))

    def files(self) -> dict[str, dict[str, Any]]:
        """fsspec's details of every file below, by relative path."""
        fs, path = self._resolve()
        return {name[len(path) + 1 :]: info for name, info in fs.find(path, detail=True).items()}

    def size(self) -> int:
        return sum(info["size"] for info in self.files().values())

    def free_space(self) -> int | None:
        if not is_local(self.url):
            return None
        path = Path(self.url)
        return shutil.disk_usage(next(p for p in (path, *path.parents) if p.exists())).free

    def remove(self) -> None:
        """Delete this folder or file."""
        fs, path = self._resolve()
        with contextlib.suppress(FileNotFoundError):
            if not is_local(self.url):
                fs.rm(path, recursive=True)
            elif os.path.isdir(path):
                shutil.rmtree(path)
            else:
                os.remove(path)

    def remove_if_empty(self) -> None:
        if is_local(self.url):
            with contextlib.suppress(OSError):
                os.rmdir(self.url)
