"""Write a user's output files whole or not at all, and never over text or a store.

A command names what it reads: `model` is the place of its store or portable file, and `inputs`
are its text files and tables. A store also protects the corpora of all its models.
"""

import contextlib
import os
import re
import tempfile
import zipfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import IO, Any

import numpy as np

from gramfold._corpus.files import file_at
from gramfold._corpus.reading import Reading
from gramfold._errors import AccessError, DamageError, UsageError
from gramfold._kernels.types import Array
from gramfold._model.parts import open_store
from gramfold._store.drafts import remove_dead_drafts
from gramfold._store.folder import Folder, explaining_refusal
from gramfold._store.sources import is_source
from gramfold._store.store import Store, format_of
from gramfold._urls import absolute, canonical, is_local

Location = str | os.PathLike[str]
# These are symlinks to whatever file the shell has redirected to, which may be appended to.
_DESCRIPTOR = re.compile(r"/dev/std(in|out|err)|/(dev|proc/\w+)/fd/\d+")


def check_output(
    location: Location, model: Location | None = None, inputs: Iterable[Location] = ()
) -> None:
    """Refuse a place that is an input, a file of a model's corpus, or part of any store."""
    place = Folder.at(location)
    real = Folder(canonical(place.url))
    for spelling in dict.fromkeys([place, real]):
        if (store := _store_around(spelling)) is not None:
            raise UsageError(f"{place} lies in the store {store}; choose another -o")
    if not real.is_file():
        return
    for each in [*inputs, *([model] if model else [])]:
        if _is_same_file(canonical(absolute(each)), real.url):
            raise UsageError(f"{place} is an input, and would be lost; choose another -o")
    if model and (name := _model_built_from(real, open_store(model))):
        raise UsageError(
            f"{place} is part of the corpus of the model {name!r}, and would be lost; "
            "choose another -o"
        )


def _is_same_file(first: str, second: str) -> bool:
    if is_local(first) and is_local(second) and os.path.exists(first):
        return os.path.samefile(first, second)  # hard links, bind mounts and letter case
    return first == second


def _holds_store(folder: Folder) -> bool:
    try:
        return format_of(folder) is not None
    except (OSError, AccessError):  # a user may write below a folder that is closed to them
        return False


def _store_around(place: Folder) -> Folder | None:
    while place.name:
        if _holds_store(place):
            return place
        place = place.parent
    return None


def _model_built_from(file: Folder, store: Store) -> str | None:
    found = file_at(file.url, file.name)
    for name in store.model_names():
        with contextlib.suppress(DamageError):  # one broken model must not block the others
            if is_source(store, name, found.url, found.version):
                return name
            # A portable file or a store of format 1 lists no files, but can recognise a single one.
            corpus = (store.model_record(name) or {}).get("corpus", {})
            if (corpus.get("files"), corpus.get("bytes")) == (1, found.size):
                from gramfold._stages.survey import survey

                if survey([found], Reading()).fingerprint == corpus["fingerprint"]:
                    return name
    return None


@contextlib.contextmanager
def output_file(
    location: Location, model: Location | None = None, inputs: Iterable[Location] = ()
) -> Iterator[IO[bytes]]:
    """A checked output that replaces the old file, or a symlink's target, once it is complete."""
    place = Folder.at(location)
    if _DESCRIPTOR.fullmatch(place.url) or (place.exists() and not place.is_file()):
        raise UsageError(f"{place} is a folder or a device; name a file with -o")
    check_output(location, model, inputs)
    target = place
    if is_local(place.url):
        target = Folder(canonical(place.url))
        remove_dead_drafts(target.parent.url)
    with contextlib.ExitStack() as writing:
        with explaining_refusal(place):
            target.info()  # fails now on a name that is too long, or on a loop of symlinks
            stream = writing.enter_context(target.parent.writing(target.name))
        yield stream


@dataclass(frozen=True, repr=False)
class OutputFolder(Folder):
    """A folder whose files are each written by `output_file`."""

    model: Location | None = None
    inputs: tuple[Location, ...] = ()

    def writing(
        self, name: str, exclusive: bool = False
    ) -> contextlib.AbstractContextManager[IO[bytes]]:
        return output_file((self / name).url, self.model, self.inputs)


def output_folder(
    location: Location,
    model: Location | None = None,
    inputs: Iterable[Location] = (),
    names: Iterable[str] = (),
) -> OutputFolder:
    """A checked folder. Its files `names` are checked now, so that a refusal precedes the work."""
    folder = OutputFolder(Folder.at(location).url, model, tuple(inputs))
    if folder.is_file():
        raise UsageError(f"{folder} is a file; name a folder with -o")
    with explaining_refusal(folder):
        if folder.read("zarr.json") is not None:
            raise UsageError(f"{folder} is a Zarr store; name another folder with -o")
        check_output(folder.url)
        for name in names:
            check_output((folder / name).url, model, folder.inputs)
        if is_local(folder.url):
            tempfile.TemporaryFile(dir=folder.nearest_existing()).close()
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
