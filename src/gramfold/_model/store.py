"""A store as a whole: its format version, its models' records, and the stages that they need.

It also notes which files a model was built from: digests of their places and versions, so that no
output replaces one of them, and their names within the corpus, by which uses are cited.
"""

import contextlib
import os
import re
import unicodedata
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass, field
from typing import Any

from gramfold._base.errors import (
    DamageError,
    TransportError,
    UsageError,
    suggestion,
    without_credentials,
)
from gramfold._base.recipe import Recipe, from_mapping
from gramfold._engine import local
from gramfold._engine.arrays import digest, read_group, read_record, write_group, write_record
from gramfold._engine.folder import Folder
from gramfold._engine.stage import (
    Stage,
    discard_stage,
    finished_stage,
    stage_damage,
    stage_folder,
    suspicion,
)
from gramfold._engine.urls import canonical, is_local
from gramfold._model.migrate import FORMAT_VERSION, check_format, current_record
from gramfold._text.readers.options import Reading

_STAGE_NAME = re.compile(r"[a-z0-9]+-[0-9a-f]{20}")


@dataclass(frozen=True, kw_only=True)
class CorpusRecord:
    """Which text a model was built from, and how that was read."""

    fingerprint: str  # of the content
    signature: str | None = None  # of the files' places and times
    files: int = 0
    bytes: int = 0
    reading: Reading
    update: dict[str, Any] | None = None  # what the last one added, and how far the old words moved

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "CorpusRecord":
        own = {key: fields[key] for key in cls.__dataclass_fields__ if key in fields}
        return cls(reading=Reading.of({}, fields), **own)

    def to_json(self) -> dict[str, Any]:
        fields = vars(self) | self.reading.record()
        del fields["reading"]
        if self.update is None:
            del fields["update"]
        return fields


@dataclass(frozen=True, kw_only=True)
class ModelRecord:
    """A model holds no arrays: it names its stages, by their roles."""

    recipe: Recipe
    corpus: CorpusRecord
    versions: dict[str, Any]
    segments: list[str] = field(default_factory=list)  # the stages that hold the text, in order
    stages: dict[str, str]
    layers: list[dict[str, str]]
    start_weight: float | None = None

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "ModelRecord":
        """From a record of any format."""
        fields = dict(current_record(stored))
        del fields["format"]
        recipe = from_mapping(fields.pop("recipe"))
        return cls(recipe=recipe, corpus=CorpusRecord.from_json(fields.pop("corpus")), **fields)

    def to_json(self) -> dict[str, Any]:
        nested = {"recipe": asdict(self.recipe), "corpus": self.corpus.to_json()}
        return {"format": FORMAT_VERSION, **vars(self), **nested}

    @property
    def stage_names(self) -> list[str]:
        """Every stage that the model points to."""
        names = [name for group in (self.stages, *self.layers) for name in group.values()]
        return list(dict.fromkeys([*self.segments, *names]))

    @property
    def start(self) -> str | None:
        """The name of the stage that holds the model's start, if it has one."""
        return next((layer["start"] for layer in self.layers if "start" in layer), None)


def check_model_name(name: str) -> str:
    is_plain = isinstance(name, str) and re.fullmatch(r"[^\W_][\w .+=-]{0,99}", name)
    if not is_plain or name == "zarr.json":
        raise UsageError(
            f"{name!r} cannot name a model; choose a `name` of letters, digits, '.', '-' and '_'"
        )
    return name


def format_of(folder: Folder) -> int | None:
    """The format of the store whose root this is, or None if it is no store's root."""
    version = (read_group(folder) or {}).get("gramfold_format")
    return version if isinstance(version, int) else None


class Store:
    def __init__(self, location: str | os.PathLike[str]) -> None:
        self.root = Folder.at(location)

    @classmethod
    def open(cls, location: str | os.PathLike[str]) -> "Store":
        store = cls(location)
        if not store.exists():
            raise UsageError(f"there is no store at {store.root}; gramfold build makes one")
        return store

    def exists(self) -> bool:
        """Whether a store is here. Anything else but an empty place is refused."""
        if (version := format_of(self.root)) is None:
            leftovers = all(name.endswith(".partial") for name in self.root.names())
            if leftovers and not self.root.is_file():
                return False
            version = format_of(self.root)  # another build may have made it just now
        if version is None:
            raise self._not_a_store()
        check_format(self.root, "store", version)
        return True

    def _not_a_store(self) -> UsageError:
        if self.root.name.lower().endswith(".gramfold") and self.root.is_file():
            return UsageError(
                f"{self.root} is a portable file, which has no corpus or counts and cannot be "
                "changed; give the model's store"
            )
        return UsageError(
            f"{self.root} holds something that is not a gramfold store; choose another path"
        )

    def create(self) -> None:
        if not self.exists():
            write_group(self.root, {"gramfold_format": FORMAT_VERSION})
        for group in (self.root / "models", self.root / "stages"):
            if group.read("zarr.json") is None:
                write_group(group, {})

    def remove(self, keep_folder: bool) -> None:
        """Undo `create`."""
        for name in ("scratch", "stages", "models", "zarr.json"):
            (self.root / name).remove()
        if not keep_folder:
            self.root.remove_if_empty()

    def model_names(self) -> list[str]:
        models = self.root / "models"
        names = [name for name in models.names() if (models / name).read("zarr.json") is not None]
        # Some Mac disks list "é" as a letter and an accent, and open it by either form.
        composed = {name: unicodedata.normalize("NFC", name) for name in names}
        return [
            new if new == old or (models / new).exists() else old for old, new in composed.items()
        ]

    def choose_model(self, name: str | None) -> str:
        names = self.model_names()
        if not names:
            raise UsageError(
                f"{self.root} holds no finished model; repeat the build, and it will go on "
                "from where it stopped"
            )
        if name is None and len(names) > 1:
            raise UsageError(
                f"{self.root} holds several models; choose one of {', '.join(names)} with `model`"
            )
        if name is not None and name not in names:
            raise UsageError(
                f"{self.root} has no finished model {name!r}{suggestion(str(name), names)}; "
                f"it has {', '.join(names)}. If its build was cut short, repeat it"
            )
        return name or names[0]

    def find_model(self, name: str) -> ModelRecord | None:
        fields = read_record(self.model_folder(name), "")
        return None if fields is None else ModelRecord.from_json(fields)

    def model_record(self, name: str) -> ModelRecord:
        if (record := self.find_model(name)) is None:
            raise UsageError(f"{self.root} has no finished model {name!r}")
        return record

    def model_folder(self, name: str) -> Folder:
        folder = self.root / "models" / name
        is_there = is_local(folder.url) and folder.read("zarr.json") is not None
        if is_there and name not in self.model_names():
            raise UsageError(
                f"this disk ignores case, and takes {name!r} for another model of {self.root}; "
                "choose another `name`"
            )
        return folder

    def save_model(self, name: str, record: ModelRecord) -> None:
        """One atomic write, so that an older model of this name stays whole until then."""
        attributes = read_group(self.root) or {}
        if attributes["gramfold_format"] < FORMAT_VERSION:  # an older release must refuse it now
            write_group(self.root, {**attributes, "gramfold_format": FORMAT_VERSION})
        write_record(self.model_folder(name), record.to_json())

    def stage(self, name: str) -> Stage:
        return finished_stage(self.root, name)

    def holds_work(self) -> bool:
        """Whether any stage, or any block of one, is finished."""
        marks = (name for name in (self.root / "scratch").files() if "-done/" in name)
        names = filter(_STAGE_NAME.fullmatch, (self.root / "stages").names())
        return any(Stage.find(self.root, name) for name in names) or any(marks)

    def damage(self, name: str, thorough: bool = True) -> list[DamageError]:
        return stage_damage(self.root, name, thorough)

    def note_damage(self, name: str) -> None:
        """Tell the next build where to look, if the store can be written."""
        with contextlib.suppress(OSError, TransportError):
            (self.root / "scratch" / name).write_json("damaged", {})

    def _every_record(self) -> Iterator[ModelRecord]:
        """What is listed must be read: Windows says "not found" of a server that is away, too."""
        models = self.root / "models"
        for folder in (models / name for name in models.listing()):
            if not folder.is_file() and "zarr.json" in folder.listing():
                if (fields := read_record(folder, "")) is None:
                    raise FileNotFoundError(f"the record of {folder.name} is not to be found")
                yield ModelRecord.from_json(fields)

    def prune(self) -> Iterator[tuple[str, int]]:
        """Remove the stages and scratch files that no model needs, yielding each and its size."""
        try:
            needed = {name for record in self._every_record() for name in record.stage_names}
        except OSError as error:
            raise TransportError(
                f"cannot read every model of {self.root} ({error}), so nothing was removed; "
                "check the disk or the network"
            ) from None
        for name in filter(_STAGE_NAME.fullmatch, (self.root / "stages").names()):
            if name not in needed:
                size = stage_folder(self.root, name).size() + (self.root / "scratch" / name).size()
                discard_stage(self.root, name)
                yield f"stages/{name}", size
        for name in (self.root / "scratch").names():
            is_ours = name == "spool" or _STAGE_NAME.fullmatch(name)
            if is_ours and not suspicion(self.root, name).is_file():
                size = (self.root / "scratch" / name).size()
                (self.root / "scratch" / name).remove()
                yield f"scratch/{name}", size


def _marks(store: Store, url: str, version: str) -> set[str]:
    """What a file is known by after it was edited, moved, or copied along with its store."""
    place = canonical(url)
    known_by = [without_credentials(place)]
    if is_local(place):
        with contextlib.suppress(OSError):
            if os.path.samefile(place, local.folded(place)):  # a Mac's disk ignores case
                known_by.append(local.folded(place))
    if is_local(place) and is_local(store.root.url):
        with contextlib.suppress(ValueError):  # no path leads from one drive to another
            relative = os.path.relpath(place, canonical(store.root.url))
            known_by.append(relative.replace(os.sep, "/"))
    size, _, stamp = version.partition(":")
    if size != "0" and stamp:
        known_by.append(version)
    return {digest(each) for each in known_by}


def _folder(store: Store, model: str) -> Folder:
    return store.model_folder(model) / "sources"


def _noted(store: Store, model: str) -> dict[str, Any]:
    return read_record(_folder(store, model), "") or {}


def file_names(store: Store, model: str) -> dict[str, list[str]]:
    """The names of each segment's files, by the segment's name, where they are known."""
    return dict(_noted(store, model).get("names", {}))


def note_sources(
    store: Store,
    model: str,
    files: Iterable[tuple[str, str]],
    names: dict[str, list[str]],
    extends: str | None = None,
) -> None:
    """Record a model's files, given as (url, version), with those of the model that it extends."""
    marks = set(_noted(store, extends).get("marks", [])) if extends else set()
    marks.update(mark for url, version in files if version for mark in _marks(store, url, version))
    names = file_names(store, extends) | names if extends else names
    write_record(_folder(store, model), {"marks": sorted(marks), "names": names})


def is_source(store: Store, model: str, url: str, version: str) -> bool:
    return not _marks(store, url, version).isdisjoint(_noted(store, model).get("marks", []))
