"""Which files a model was built from, so that no output replaces one of them.

The store holds only digests of their places and versions, which reveal no path or credential.
"""

import contextlib
import os
from collections.abc import Iterable

from gramfold._engine.records import digest, read_record, write_record
from gramfold._errors import without_credentials
from gramfold._files import local
from gramfold._files.folder import Folder
from gramfold._files.urls import canonical, is_local
from gramfold._store.store import Store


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


def _noted(store: Store, model: str) -> set[str]:
    return set((read_record(_folder(store, model), "") or {}).get("marks", []))


def note_sources(
    store: Store, model: str, files: Iterable[tuple[str, str]], extends: str | None = None
) -> None:
    """Record a model's files, given as (url, version), with those of the model that it extends."""
    marks = _noted(store, extends) if extends else set()
    marks.update(mark for url, version in files if version for mark in _marks(store, url, version))
    write_record(_folder(store, model), {"marks": sorted(marks)})


def is_source(store: Store, model: str, url: str, version: str) -> bool:
    return not _noted(store, model).isdisjoint(_marks(store, url, version))
