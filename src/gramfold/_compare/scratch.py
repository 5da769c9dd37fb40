"""The folder through which a comparison's tasks pass their arrays. It never lies in the model."""

import contextlib
import json
import tempfile
import uuid
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import dask
import numpy as np

from gramfold._engine.parts import Part
from gramfold._files.folder import Folder
from gramfold._types import Array

_PREFIX = ".gramfold-compare-"  # hidden, so that it is never read as part of a corpus


@dataclass(frozen=True)
class Scratch:
    folder: Folder

    def part(self, name: str) -> Part:
        return Part(self.folder, name, "compare")


@contextlib.contextmanager
def scratch_folder(output: Folder | None) -> Iterator[Scratch]:
    """A folder in the output folder, if there is one, or else in Dask's temporary directory."""
    with contextlib.ExitStack() as cleanup:
        if output is not None:
            place = Folder(output.url)
            for name in place.names():
                if name.startswith(_PREFIX):  # left by a run that was killed
                    (place / name).remove()
            if not place.exists():
                cleanup.callback(place.remove_if_empty)
        else:
            chosen = dask.config.get("temporary-directory", None)
            place = Folder.at(chosen or cleanup.enter_context(tempfile.TemporaryDirectory()))
        folder = place / f"{_PREFIX}{uuid.uuid4().hex}"
        cleanup.callback(folder.remove)
        yield Scratch(folder)


def packed(value: Any) -> Array:
    """Strings or other plain values as an array that a part can hold."""
    return np.frombuffer(json.dumps(value).encode(), np.uint8)


def unpacked(array: Array) -> Any:
    return json.loads(array.tobytes())
