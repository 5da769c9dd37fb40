"""An index as one addition left it. Its files never change, so a reader needs no lock."""

import json
import mmap
from collections.abc import Iterable, Iterator
from typing import IO, NamedTuple

import numpy as np

from gramfold._files.folder import Folder
from gramfold._search.library import tantivy
from gramfold._search.manifest import OFFSETS, TEXTS, VECTORS, WORDS, DamagedIndexError, Manifest
from gramfold._search.words import WordIndex
from gramfold._types import Array

TextId = str | int
_REMOVED_LINE = b"{}\n"
_COPIED_AT_ONCE = 2**22


class Entry(NamedTuple):
    id: TextId
    text: str

    def to_line(self) -> bytes:
        # A file's name may hold half a surrogate pair, which this writes as JSON's escape for it.
        line = json.dumps({"id": self.id, "text": self.text}, ensure_ascii=False)
        return f"{line}\n".encode(errors="backslashreplace")


class EditionRows(NamedTuple):
    """Consecutive rows of an edition."""

    lines: list[bytes]
    vectors: Array


class Edition:
    """The files are mapped, so they can be read even after a later addition has removed them."""

    def __init__(self, place: Folder, manifest: Manifest) -> None:
        tantivy()  # a missing extra must not pass for damage
        manifest.check_files(place)
        self.manifest, self.folder = manifest, place / manifest.edition_name
        try:
            self.words = WordIndex(self.folder / WORDS)
            self.vectors: Array = np.asarray(np.load((self.folder / VECTORS).system_path, "r"))
            self._offsets: Array = np.asarray(np.load((self.folder / OFFSETS).system_path, "r"))
            with self.folder.open(TEXTS) as stream:
                self._texts = mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ)
        except (ValueError, FileNotFoundError) as error:
            raise DamagedIndexError(f"{self.folder} cannot be read ({error})") from None

    @classmethod
    def current(cls, place: Folder) -> "Edition":
        while True:
            manifest = Manifest.read(place)
            try:
                return cls(place, manifest)
            except DamagedIndexError:
                if Manifest.read(place) == manifest:  # or else an addition came in between
                    raise

    def entry(self, row: int) -> Entry:
        return Entry(**json.loads(self._texts[self._offsets[row] : self._offsets[row + 1]]))

    def rows_without(self, removed: Array) -> Iterator[EditionRows]:
        """All the rows. The `removed` ones, which ascend, keep their places and lose the rest."""
        start, dim = 0, self.vectors.shape[1]
        # Read, not mapped, so that the process does not seem to grow with the index.
        with self.folder.open(TEXTS) as texts, self.folder.open(VECTORS) as stored:
            stored.seek(-self.vectors.nbytes, 2)
            while lines := texts.readlines(_COPIED_AT_ONCE // dim):
                vectors = np.fromfile(stored, "<f4", len(lines) * dim).reshape(-1, dim)
                first, last = np.searchsorted(removed, [start, start + len(lines)])
                for place in removed[first:last] - start:
                    lines[place], vectors[place] = _REMOVED_LINE, 0
                yield EditionRows(lines, vectors)
                start += len(lines)


def write_rows(folder: Folder, blocks: Iterable[EditionRows], rows: int, dim: int) -> None:
    """Write an edition's texts and vectors."""
    with (
        folder.writing(TEXTS) as texts,
        folder.writing(OFFSETS) as offsets,
        folder.writing(VECTORS) as vectors,
    ):
        _start_array(vectors, "<f4", (rows, dim))
        _start_array(offsets, "<i8", (rows + 1,))
        offsets.write(np.zeros(1, "<i8").tobytes())
        for block in blocks:
            ends = texts.tell() + np.cumsum([len(line) for line in block.lines])
            offsets.write(ends.astype("<i8").tobytes())
            texts.writelines(block.lines)
            vectors.write(block.vectors.astype("<f4", copy=False).tobytes())


def _start_array(stream: IO[bytes], kind: str, shape: tuple[int, ...]) -> None:
    header = {"descr": kind, "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(stream, header)
