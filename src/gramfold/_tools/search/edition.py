"""The files of an index (docs/formats.md).

An edition is the index as one change left it. Its files never change, so a reader needs no lock.
"""

import dataclasses
import functools
import hashlib
import itertools
import json
import mmap
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import google_crc32c
import numpy as np

from gramfold._base.errors import DamageError, UsageError
from gramfold._base.types import Array
from gramfold._engine.arrays import digest
from gramfold._engine.claim import WORK_FOLDER
from gramfold._engine.folder import Folder
from gramfold._engine.urls import is_local
from gramfold._model.migrate import INDEX_FORMAT, check_format, current_entry, current_manifest
from gramfold._text.readers.containers import chunks_of
from gramfold._tools.search.words import WordIndex

MANIFEST, MODEL_FILE, EDITION_PREFIX = "index.json", "model.gramfold", "edition-"
TEXTS, OFFSETS, VECTORS, WORDS = "texts.jsonl", "offsets.npy", "vectors.npy", "words"
FILES = "files.json"
_COPIED_ROWS = 2**12

TextId = str | int


class DamagedIndexError(DamageError):
    def __str__(self) -> str:
        return (
            f"the index is damaged: {self.problem}. Get a whole copy, or index the texts again "
            "in a new folder"
        )


@dataclass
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
        altered = DamagedIndexError(f"{place / MANIFEST} is missing or altered", "")
        if (place / WORK_FOLDER).exists() and not (place / MANIFEST).exists():
            raise UsageError(f"{place} is not finished; wait for gramfold index, or repeat it")
        if not is_index(place):
            raise UsageError(f"{place} is not an index; gramfold index makes one")
        try:
            record = dict(place.read_json(MANIFEST))
            check_format(place, "index", record["gramfold_index"], INDEX_FORMAT)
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


def _checksum_of(file: Folder) -> int | None:
    try:
        with open(file.system_path, "rb") as stream:
            return functools.reduce(google_crc32c.extend, chunks_of(stream), 0)
    except (FileNotFoundError, IsADirectoryError, NotADirectoryError):
        return None


def checksums_below(folder: Folder) -> dict[str, Any]:
    """Hidden files are locks and unfinished work, and are often left behind by a copy."""
    return {name: _checksum_of(folder / name) for name in folder.files() if "/." not in f"/{name}"}


def first_altered(folder: Folder, checksums: dict[str, int]) -> str | None:
    for name, checksum in checksums.items():
        leads_out = Path(name).anchor or ".." in Path(name).parts
        if leads_out or _checksum_of(folder / name) != checksum:
            return name
    return None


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

    def keys(self) -> list[int]:
        keys = [key_of("id", self.id), *(kept_key(*pair) for pair in self.kept.items())]
        return [*keys, key_of("text", self.text)] if isinstance(self.id, int) else keys

    def to_line(self) -> bytes:
        # A file's name may hold half a surrogate pair, which this writes as JSON's escape for it.
        line = json.dumps(self._asdict(), ensure_ascii=False)
        return f"{line}\n".encode(errors="backslashreplace")


class Edition:
    """The files are mapped, so they can be read even after a later change has removed them."""

    def __init__(self, place: Folder, manifest: Manifest) -> None:
        # tantivy checks nothing as it reads, and would give wrong hits.
        if name := first_altered(place, manifest.checksums):
            raise DamagedIndexError(f"{place / name} is missing or altered", "")
        self.manifest, self.folder = manifest, place / manifest.edition_name
        try:
            self.words = WordIndex(self.folder / WORDS)
            self.vectors, self._offsets = self._mapped(VECTORS), self._mapped(OFFSETS)
            if len(self.vectors):  # an empty file cannot be mapped
                with self.folder.open(TEXTS) as stream:
                    self._texts = mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ)
        except (ValueError, FileNotFoundError) as error:
            raise DamagedIndexError(f"{self.folder} cannot be read ({error})", "") from None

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

    def vectors_of(self, staying: Array) -> Iterator[Array]:
        """Those that a mask selects. A map that lasts would make the process seem to grow, too."""
        for start in range(0, len(staying), _COPIED_ROWS):
            rows = slice(start, start + _COPIED_ROWS)
            yield self._mapped(VECTORS)[rows][staying[rows]]

    def _mapped(self, name: str) -> Array:
        return np.asarray(np.load((self.folder / name).system_path, "r"))


def write_texts(folder: Folder, lines: Iterable[bytes]) -> None:
    with folder.writing(TEXTS) as texts, folder.writing(OFFSETS) as offsets:
        ends = itertools.accumulate(map(texts.write, lines), initial=0)
        np.save(offsets, np.fromiter(ends, "<i8"))
