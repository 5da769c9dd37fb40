"""Keep a user's outputs off their text and their stores.

A command names what it reads: `model` is the place of its store or portable file, and `inputs`
are its text files and tables. A store also protects the corpora of all its models.
"""

import contextlib
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import IO, Any

import numpy as np

from gramfold._base.errors import AccessError, DamageError, UsageError
from gramfold._engine import local
from gramfold._engine.claim import Output, claimed_file, claimed_folder
from gramfold._engine.folder import Folder, explaining_refusal
from gramfold._engine.urls import absolute, canonical, is_local
from gramfold._model.portable import PortableFile, is_portable
from gramfold._model.store import CorpusRecord, Store, format_of, is_source
from gramfold._text.readers.files import File, file_at
from gramfold._text.readers.options import Reading

Location = str | os.PathLike[str]
Streamed = tuple[tuple[int, ...], Any, Iterable[Any]]  # an array's shape, type and blocks of rows
# These are symlinks to whatever file the shell has redirected to, which may be appended to.
_DESCRIPTOR = re.compile(r"/dev/std(in|out|err)|/(dev|proc/\w+)/fd/\d+")
_WINDOWS_DEVICE = "\\\\.\\"  # how the absolute form of NUL, CON or a pipe begins


def check_output(
    location: Location, model: Location | None = None, inputs: Iterable[Location] = ()
) -> None:
    """Refuse a place that is an input, a file of a model's corpus, or part of any store."""
    place = Folder.at(location)
    real = Folder(canonical(place.url))
    for spelling in dict.fromkeys([place, real]):
        if (store := _store_around(spelling)) is not None:
            raise UsageError(f"{place} lies in the store {store}; choose another output")
    with explaining_refusal(place):
        if not real.is_file():
            return
    for each in [*inputs, *([model] if model else [])]:
        if _is_same_file(canonical(absolute(each)), real.url):
            raise UsageError(f"{place} is an input, and would be lost; choose another output")
    if model and (name := _model_built_from(real, model)):
        raise UsageError(
            f"{place} is part of the corpus of the model {name!r}, and would be lost; "
            "choose another output"
        )
    if local.IS_WINDOWS and is_local(real.url):
        real.move_to(real)  # refuses before the work a file that Excel shows


def _is_same_file(first: str, second: str) -> bool:
    if is_local(first) and is_local(second) and Folder(first).exists():
        # This sees through hard links, bind mounts and letter case.
        return os.path.samefile(local.system_path(first), local.system_path(second))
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


def _model_built_from(file: Folder, model: Location) -> str | None:
    found, store = file_at(file.url, file.name), Store(model)
    if is_portable(model):
        contents = PortableFile(model).contents
        return contents.name if _is_whole_corpus(found, contents.corpus) else None
    for name in store.model_names():  # a file of vectors has none
        with contextlib.suppress(DamageError):  # one broken model must not block the others
            is_noted = is_source(store, name, found.url, found.version)
            if is_noted or _is_whole_corpus(found, store.model_record(name).corpus):
                return name
    return None


def _is_whole_corpus(file: File, corpus: CorpusRecord) -> bool:
    """A record lists no files, but can recognise a single one."""
    if (corpus.files, corpus.bytes) != (1, file.size):
        return False
    from gramfold._text.survey import survey

    return survey([file], Reading()).fingerprint == corpus.fingerprint


@contextlib.contextmanager
def output_file(
    location: Location, model: Location | None = None, inputs: Iterable[Location] = ()
) -> Iterator[IO[bytes]]:
    """A checked output that replaces the old file, or a symlink's target, once it is complete."""
    place = Folder.at(location)
    is_device = _DESCRIPTOR.fullmatch(place.url) or place.url.startswith(_WINDOWS_DEVICE)
    with explaining_refusal(place):  # a name may be too long, or a loop of symlinks
        if is_device or (place.exists() and not place.is_file()):
            raise UsageError(f"{place} is a folder or a device; name a file as the output")
    check_output(location, model, inputs)
    with claimed_file(place) as stream:
        yield stream


@contextlib.contextmanager
def output_folder(
    location: Location,
    model: Location | None = None,
    inputs: Iterable[Location] = (),
    names: Sequence[str] = (),
) -> Iterator[Output]:
    """A checked folder. Its entries `names` are checked now, so that a refusal precedes the work.

    The last of them is the one that readers open, so it is the last to appear.
    """
    folder, inputs = Folder.at(location), list(inputs)
    with explaining_refusal(folder):
        if folder.is_file():
            raise UsageError(f"{folder} is a file; name a folder as the output")
        _refuse_zarr(folder)
        check_output(folder.url)
        for name in names:
            check_output((folder / name).url, model, inputs)
    with claimed_folder(folder, names[-1:]) as output:
        _refuse_zarr(folder)  # another command may have finished one just now
        yield output


def _refuse_zarr(folder: Folder) -> None:
    if folder.read("zarr.json") is not None:
        raise UsageError(f"{folder} is a Zarr store; choose another output")


def write_npy(stream: IO[bytes], array: Streamed) -> None:
    shape, dtype, blocks = array
    header = {"descr": np.dtype(dtype).str, "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(stream, header)
    for block in blocks:
        stream.write(np.ascontiguousarray(block, dtype).tobytes())
