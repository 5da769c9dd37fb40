"""Checks that clean text is what a corpus is made of: prose, in a believable amount."""

import re
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

from gramfold._corpus.files import File
from gramfold._corpus.reading import Notes
from gramfold._errors import UsageError

Part = TypeVar("Part")
_SAMPLE_BYTES = 2**15
_MAX_EXPANSION = 2000  # twice what gzip can do, and far beyond any real text
_FREE_EXPANSION_BYTES = 2**28
_TAG = r"<(?i:[a-z]+ [\w:-]+=|/[a-z]{2,}>|/?p>|br ?/?>)"  # but not <unk> or </s>
_IDS = r"^(?:[^\s\d]*\d\S*\t|\d+ |__label__\S+)"
_TIMES = r"^\d+$|^.*\d --> \d.*|\d\d:\d\d:\d\d\S*"
_LISTS = r'^\[u?[\x27"]|[\x27"], u?[\x27"]|[\x27"]\]$'
# How each kind is found, the share of lines that is too much, and what removes it.
_KINDS = {
    "tags": (re.compile(_TAG), 0.02, "<[^<>]+>"),
    "ids or labels": (re.compile(_IDS), 0.8, _IDS),
    "time codes": (re.compile(r":\d\d(?::\d\d|\.\d+ -->)"), 0.2, _TIMES),
    "brackets and quotes": (re.compile(r"""^\[u?['"].*\]$"""), 0.2, _LISTS),
    "wiki brackets": (re.compile(r"\[\[\w|\{\{\w"), 0.2, r"\{\{.*?\}\}|\[\[|\]\]"),
}


def note_oddities(start: bytes, name: str, notes: Notes) -> None:
    """Judge a document by its first lines of clean text."""
    sample = start[:_SAMPLE_BYTES].decode(errors="ignore").replace("\r", "\n")
    lines = [line for line in sample.split("\n") if line.strip()]
    for kind, (sign, share, remedy) in _KINDS.items():
        if sum(map(bool, map(sign.search, lines))) > max(1, share * len(lines)):
            choice = ", or choose a column with --text-field" if remedy == _IDS else ""
            advice = f"remove them with --drop '{remedy}'{choice}"
            notes.add(f"not prose: {kind} become words; {advice}", name)


class Watch:
    """Applies both checks to the documents of one file, as their pieces or records pass."""

    def __init__(self, file: File, notes: Notes) -> None:
        self._file, self._notes = file, notes
        self._room = max(_FREE_EXPANSION_BYTES, _MAX_EXPANSION * file.size)

    def over(
        self, parts: Iterable[Part], text_of: Callable[[Part], bytes], name: str
    ) -> Iterator[Part]:
        start = b""
        for part in parts:
            self._room -= len(text := text_of(part))
            start += text[: _SAMPLE_BYTES - len(start)]
            if self._room < 0 < self._file.size:
                raise UsageError(
                    f"{self._file.name} unpacks to over {_MAX_EXPANSION:,} times its size, as no "
                    "real text does; if it is meant to, save it as a plain file"
                )
            yield part
        note_oddities(start, name, self._notes)
