"""The files of an index (docs/search.md).

An edition is the index as one change left it. Its files never change, so a reader needs no lock.
"""

import dataclasses
import hashlib
import json
import mmap
import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, NamedTuple, TypeVar

import google_crc32c
import numpy as np

from gramfold._base.errors import DamageError, UsageError
from gramfold._base.types import Array
from gramfold._engine.arrays import digest
from gramfold._engine.claim import WORK_FOLDER
from gramfold._engine.folder import Folder
from gramfold._engine.urls import is_local
from gramfold._model.migrate import INDEX_FORMAT, current_entry, current_manifest
from gramfold._tools.search.words import WordIndex

MANIFEST, MODEL_FILE, EDITION_PREFIX = "index.json", "model.gramfold", "edition-"
TEXTS, OFFSETS, VECTORS, WORDS = "texts.jsonl", "offsets.npy", "vectors.npy", "words"
FILES = "files.json"
_CHECKED_AT_ONCE = 2**18
_COPIED_AT_ONCE = 2**22

TextId = str | int
Item = TypeVar("Item")


class DamagedIndexError(DamageError):
    def __init__(self, problem: str, stage: str = "") -> None:
        super().__init__(problem, stage)

    def __str__(self) -> str:
        return (
            f"the index is damaged: {self.problem}. Get a whole copy, or index the texts again "
            "in a new folder"
        )


@dataclass(frozen=True)
class Manifest:
    """All that an index says of itself. Replacing this one file makes a change appear."""

    model: str  # a digest of the word vectors
    language: str
    stemmer: str | None  # the version that made the stems
    has_forms: bool = True  # see `Stemmer`
    id_field: str | None = None
    keep: list[str] = dataclasses.field(default_factory=list)
    reading: dict[str, Any] = dataclasses.field(default_factory=dict)  # without its patterns
    patterns: dict[str, str] = dataclasses.field(default_factory=dict)  # see `sources.py`
    has_titles: bool = True  # a table's title is searched with its text
    edition: int = 0  # how many changes there have been
    texts: int = 0
    next_number: int = 0  # the id of the next text that comes without one
    checksums: dict[str, int] = dataclasses.field(default_factory=dict)

    @property
    def edition_name(self) -> str:
        return f"{EDITION_PREFIX}{self.edition}"

    @property
    def has_final_model(self) -> bool:
        """If not, the next change writes the model's file. Until then that checks itself."""
        return MODEL_FILE in self.checksums

    @classmethod
    def read(cls, place: Folder) -> "Manifest":
        altered = DamagedIndexError(f"{place / MANIFEST} is missing or altered")
        if (place / WORK_FOLDER).exists() and not (place / MANIFEST).exists():
            raise UsageError(f"{place} is not finished; wait for gramfold index, or repeat it")
        if not is_index(place):
            raise UsageError(f"{place} is not an index; gramfold index makes one")
        try:
            record = dict(place.read_json(MANIFEST))
            if (version := record["gramfold_index"]) > INDEX_FORMAT:
                raise UsageError(
                    f"{place} has index format {version}, and this gramfold reads formats up to "
                    f"{INDEX_FORMAT}; upgrade gramfold to open it"
                )
            if record.pop("checksum") != digest(record):
                raise altered
            record = current_manifest(record)
            return cls(**{field.name: record[field.name] for field in dataclasses.fields(cls)})
        except UsageError:
            raise
        except (ValueError, KeyError, TypeError, RecursionError):
            raise altered from None

    def write(self, place: Folder) -> None:
        record = {"gramfold_index": INDEX_FORMAT, **dataclasses.asdict(self)}
        place.write_json(MANIFEST, {**record, "checksum": digest(record)})


def index_folder(location: str | os.PathLike[str]) -> Folder:
    place = Folder.at(location)
    if not is_local(place.url):
        raise UsageError(f"an index must lie on a disk, not at {place}; copy the folder to one")
    return place


def is_index(place: Folder) -> bool:
    """Whether this is an index, be it whole or damaged."""
    if not is_local(place.url) or not os.path.isdir(place.system_path):
        return False
    has_manifest = b'"gramfold_index"' in (place.read_range(MANIFEST, 0, 64) or b"")
    return has_manifest or any(Path(place.system_path).glob(f"{EDITION_PREFIX}*/{OFFSETS}"))


def _checksum_of(file: Folder) -> int:
    checksum = 0
    with open(file.system_path, "rb") as stream:
        while content := stream.read(_CHECKED_AT_ONCE):
            checksum = google_crc32c.extend(checksum, content)
    return checksum


def checksums_below(folder: Folder) -> dict[str, int]:
    return {name: _checksum_of(folder / name) for name in _visible_files(folder)}


def first_altered(folder: Folder, checksums: dict[str, int]) -> str | None:
    present = set(_visible_files(folder))  # so that no name leads out of the folder
    for name, checksum in checksums.items():
        try:
            if name not in present or _checksum_of(folder / name) != checksum:
                return name
        except FileNotFoundError:  # a change has just replaced the edition
            return name
    return None


def _visible_files(folder: Folder) -> list[str]:
    """Hidden files are locks and unfinished work, and are often left behind by a copy."""
    found = []
    for parent, folders, names in os.walk(folder.system_path):
        folders[:] = [name for name in folders if not name.startswith(".")]
        below = Path(parent).relative_to(folder.system_path)
        found += [(below / name).as_posix() for name in names if not name.startswith(".")]
    return sorted(found)


def key_of(*parts: TextId) -> int:
    """The number by which the word index finds an id, a text, or a value of a kept column."""
    content = " ".join(map(str, parts)).encode(errors="surrogatepass")
    return int.from_bytes(hashlib.sha256(content).digest()[:8]) >> 1  # SQLite's are signed


def kept_key(column: str, value: str) -> int:
    return key_of("kept", json.dumps([column, value]))


class Entry(NamedTuple):
    id: TextId
    text: str
    file: str | None  # its key among the edition's files
    kept: dict[str, str]

    @classmethod
    def from_line(cls, line: bytes) -> "Entry":
        return cls(**json.loads(line))

    def keys(self) -> list[int]:
        keys = [key_of("id", self.id), *(kept_key(*pair) for pair in self.kept.items())]
        return [*keys, key_of("text", self.text)] if isinstance(self.id, int) else keys

    def to_line(self) -> bytes:
        # A file's name may hold half a surrogate pair, which this writes as JSON's escape for it.
        line = json.dumps(self._asdict(), ensure_ascii=False)
        return f"{line}\n".encode(errors="backslashreplace")


class EditionRows(NamedTuple):
    """Consecutive rows of an edition."""

    lines: list[bytes]
    vectors: Array


class Edition:
    """The files are mapped, so they can be read even after a later change has removed them."""

    def __init__(self, place: Folder, manifest: Manifest) -> None:
        # tantivy checks nothing as it reads, and would give wrong hits.
        if name := first_altered(place, manifest.checksums):
            raise DamagedIndexError(f"{place / name} is missing or altered")
        self.manifest, self.folder = manifest, place / manifest.edition_name
        try:
            self.words = WordIndex(self.folder / WORDS)
            self.vectors: Array = np.asarray(np.load((self.folder / VECTORS).system_path, "r"))
            self._offsets: Array = np.asarray(np.load((self.folder / OFFSETS).system_path, "r"))
            if len(self.vectors):  # an empty file cannot be mapped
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
                if Manifest.read(place) == manifest:  # or else a change came in between
                    raise

    def entry(self, row: int) -> Entry:
        line = self._texts[self._offsets[row] : self._offsets[row + 1]]
        return Entry(**current_entry(json.loads(line)))

    def entries(self) -> Iterator[tuple[int, Entry]]:
        # Read, not mapped, so that the process does not seem to grow with the index.
        with self.folder.open(TEXTS) as lines:
            for row, line in enumerate(lines):
                if record := current_entry(json.loads(line)):
                    yield row, Entry(**record)

    def rows(self, staying: Array) -> Iterator[EditionRows]:
        """The rows that a mask selects."""
        entries = ((row, entry) for row, entry in self.entries() if staying[row])
        row_bytes = self.vectors.itemsize * self.vectors.shape[1]
        for block in in_blocks(
            entries, lambda each: len(each[1].text) + row_bytes, _COPIED_AT_ONCE
        ):
            rows = [row for row, _ in block]
            # A map that lasts would make the process seem to grow, too.
            vectors = np.load((self.folder / VECTORS).system_path, "r")[rows]
            yield EditionRows([entry.to_line() for _, entry in block], vectors)


def in_blocks(
    items: Iterable[Item], size_of: Callable[[Item], int], most: int
) -> Iterator[list[Item]]:
    block, size = [], 0
    for item in items:
        block.append(item)
        if (size := size + size_of(item)) >= most:
            yield block
            block, size = [], 0
    if block:
        yield block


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
