"""What an index remembers of where its texts came from.

People ship an index, so it holds no path but those in its ids, and no pattern: a pattern often
spells out the very thing that it removes. Paths are known by their digests, and patterns lie in
the user's own state folder, under a random name.
"""

import contextlib
import functools
import glob
import json
import os
import uuid
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import platformdirs

from gramfold._base.errors import UsageError, warn, without_credentials
from gramfold._engine.arrays import digest
from gramfold._engine.folder import Folder
from gramfold._engine.urls import absolute, canonical, is_local
from gramfold._text.readers.files import File, escaped
from gramfold._text.readers.options import Reading
from gramfold._text.source import Source
from gramfold._tools.search.edition import FILES, Edition, Manifest

# Digests of a file's path and then of each folder above it. The "absolute" ones hold when the index
# moves. The "relative" ones are from the index, and so hold when both move together.
Location = dict[str, list[str]]


def remembered_reading(manifest: Manifest, options: Mapping[str, Any]) -> Reading:
    """The options, and otherwise the index's. Patterns add up, so that nothing left out returns."""
    options, stored = dict(options), dict(manifest.reading)
    for option, name in manifest.patterns.items():
        given, earlier = options.get(option), _stored_patterns(name)
        if given is None and earlier is None:
            raise UsageError(
                f"the index was made with `{option}`, and its patterns stayed with the user who "
                "made it; give them again, or an empty one to do without"
            )
        new = getattr(Reading.of({option: given}), option)
        if given is None or (new and earlier):  # an empty pattern sets the earlier ones aside
            stored[option] = list(dict.fromkeys([*(earlier or ()), *new]))
            options[option] = None
    return Reading.of(options, stored)


def remember(manifest: Manifest, reading: Reading) -> None:
    manifest.reading = reading.record()
    for option in ("exclude", "drop"):
        name = manifest.patterns.pop(option, "")
        if new := manifest.reading.pop(option):
            manifest.patterns[option] = name if _stored_patterns(name) == new else _store(new)


def _pattern_folder() -> Folder:
    return Folder.at(platformdirs.user_state_dir("gramfold", appauthor=False)) / "patterns"


def _stored_patterns(name: str) -> Any:
    with contextlib.suppress(OSError, ValueError):
        return _pattern_folder().read_json(uuid.UUID(name).hex)  # so that no name leads elsewhere
    return None


def _store(patterns: list[str]) -> str:
    name, folder = uuid.uuid4().hex, _pattern_folder()
    with contextlib.suppress(OSError):  # the next addition then asks for the patterns
        os.makedirs(folder.system_path, 0o700, exist_ok=True)
        folder.write_json(name, patterns)
    return name


class IndexedFiles:
    """Tells which files of a corpus an index holds, whatever the working folder.

    A file's key is the name that its ids begin with, or a digest if the ids come from a column.
    """

    def __init__(self, place: Folder, held: Edition | None, source: Source, is_named: bool) -> None:
        self._index, paths = canonical(place.url), source.paths
        self._digests = functools.cache(self._digests_of)
        self.held = _held_locations(held) if held else {}
        sought = self.held | self._guessed([key for key, at in self.held.items() if not at])
        # A pipe has the same name each time, so it is not a file that the index can know.
        files = [file for file in source.files if file.version or "://" in file.url]
        found = {file.url: self._location(file.url) for file in files}
        self.keys: dict[str, str] = {}
        roots: set[str] = set()
        for kind in ("absolute", "relative"):
            taken = set(self.keys.values())
            free = {at[kind][0]: key for key, at in sought.items() if at[kind] and key not in taken}
            unmatched = {url: at[kind][0] for url, at in found.items() if url not in self.keys}
            self.keys |= {url: free[path] for url, path in unmatched.items() if path in free}
            # Unless a file is seen to have moved, others may lie where the indexed ones once did.
            if kind == "absolute" or len(self.keys) > len(taken):
                roots |= {self._location(absolute(path))[kind][0] for path in paths}
        if any(map(glob.has_magic, paths)):  # the same patterns stand for the same folder
            roots.add(patterns := digest(sorted(map(absolute, paths))))
            for location in found.values():
                location["absolute"].append(patterns)
        # The held files that the corpus speaks for: their texts go unless it still has them.
        digests = {key: at["absolute"] + at["relative"] for key, at in sought.items()}
        self.covered = {key for key in sought if roots.intersection(digests[key])}
        self.covered |= set(self.keys.values())
        new = [file for file in files if file.url not in self.keys]
        if is_named:
            self._name(new, any(os.path.isabs(os.path.expanduser(path)) for path in paths))
        else:
            edition = held.manifest.edition if held else 0
            self.keys |= {file.url: digest([file.url, edition]) for file in new}
        self.locations = self.held | {self.keys[url]: at for url, at in found.items()}

    def _name(self, files: Sequence[File], may_be_absolute: bool) -> None:
        """Name each file as it was given, with as many more folders as make its name its own."""
        taken, renamed = set(self.held), []
        for file in files:
            name = file.name
            if os.path.isabs(name) and not may_be_absolute:
                name = escaped(Path(os.path.relpath(file.url)).as_posix())
            steps = escaped(without_credentials(file.url)).replace(os.sep, "/").split("/")
            longer = ("/".join(steps[-count:]) for count in range(name.count("/") + 2, len(steps)))
            choices = [name, *longer, f"{name}~{digest([file.url, len(taken)])}"]
            self.keys[file.url] = key = next(each for each in choices if each not in taken)
            taken.add(key)
            if key != name:
                renamed.append((name, key))
        if renamed:
            name, key = renamed[0]
            warn(
                f"{len(renamed):,} file(s) have the name of one from another folder, so {name} is "
                f"added as {key}; if it has only moved, give its old name to `remove`"
            )

    def _guessed(self, names: list[str]) -> dict[str, Location]:
        """For files known only by name: they lie below the working folder, or beside the index."""
        base = "" if any(map(os.path.exists, names)) else os.path.dirname(self._index)
        urls = {name: os.path.join(base, name) if is_local(name) else name for name in names}
        return {key: self._location(absolute(url)) | {"absolute": []} for key, url in urls.items()}

    def _location(self, url: str) -> Location:
        chain = [Folder(url.rstrip("/") or url)]
        while chain[-1].name:
            chain.append(chain[-1].parent)
        pairs = [self._digests(each.url) for each in chain]
        return {"absolute": [each[0] for each in pairs], "relative": [each[1] for each in pairs]}

    def _digests_of(self, url: str) -> tuple[str, str]:
        path = relative = without_credentials(canonical(url))
        if is_local(path):
            with contextlib.suppress(ValueError):  # on Windows, it may lie on another drive
                relative = Path(os.path.relpath(path, self._index)).as_posix()
        return digest(["absolute", path]), digest(["relative", relative])


def _held_locations(held: Edition) -> dict[str, Location]:
    """In format 1 only the ids tell of files, so their locations are empty."""
    if content := held.folder.read(FILES):
        return dict(json.loads(content))
    names = () if held.manifest.id_field else (entry.file for _, entry in held.entries())
    return {name: {} for name in names if name}
