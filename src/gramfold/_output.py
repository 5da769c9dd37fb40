"""Write a user's output files whole or not at all."""

import contextlib
import os
import zipfile
from collections.abc import Iterable, Iterator
from typing import IO, Any

import numpy as np

from gramfold._errors import UsageError
from gramfold._kernels.types import Array
from gramfold._store.folder import Folder

Location = str | os.PathLike[str]


@contextlib.contextmanager
def output_file(location: Location) -> Iterator[IO[bytes]]:
    place = Folder.at(location)
    if place.exists() and not place.is_file():
        raise UsageError(f"{place} is a folder or a device; name a file with -o")
    with contextlib.ExitStack() as writing:
        try:
            stream = writing.enter_context(place.parent.writing(place.name))
        except (PermissionError, NotADirectoryError, FileExistsError) as error:
            raise UsageError(
                f"cannot write {place} ({error.strerror}); choose another -o"
            ) from None
        yield stream


def output_folder(location: Location) -> Folder:
    folder = Folder.at(location)
    if folder.is_file():
        raise UsageError(f"{folder} is a file; name a folder with -o")
    if folder.read("zarr.json") is not None:
        raise UsageError(f"{folder} is a Zarr store; name another folder with -o")
    return folder


def add_to_npz(
    archive: zipfile.ZipFile, name: str, shape: tuple[int, ...], dtype: Any, blocks: Iterable[Array]
) -> None:
    """Stream one array into a .npz file."""
    dtype, member = np.dtype(dtype), zipfile.ZipInfo(f"{name}.npy")
    # Strings are padded to one width, so they shrink a great deal; floats do not.
    member.compress_type = zipfile.ZIP_DEFLATED if dtype.kind == "U" else zipfile.ZIP_STORED
    member.external_attr = 0o644 << 16
    with archive.open(member, "w", force_zip64=True) as stream:
        header = {"descr": dtype.str, "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(stream, header)
        for block in blocks:
            stream.write(np.ascontiguousarray(block, dtype).tobytes())
