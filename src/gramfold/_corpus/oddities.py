"""Checks that clean text is what a corpus is made of: prose, in a believable amount."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import TypeVar

from gramfold._corpus.delimited import has_columns
from gramfold._corpus.reading import NO_COLUMN, Origin
from gramfold._errors import UsageError

Part = TypeVar("Part")
_SAMPLE_BYTES = 2**15
_MAX_EXPANSION = 2000  # twice what gzip can do, and far beyond any real text
_FREE_EXPANSION_BYTES = 2**28
_TAG = r"<(?i:[a-z]+ [\w:-]+=|/[a-z]{2,}>|/?p>|br ?/?>)"  # but not <unk> or </s>
_IDS = r"^(?:[^\s\d]*\d\S*\t|[^\w\s]*\d[\d:._@-]* |__label__\S+)"
_TIMES = r"^\d+$|^.*\d --> \d.*|\d\d:\d\d:\d\d\S*|\[\d\d:[\d.]+\]"
_LISTS = r'^\[u?[\x27"]|[\x27"],? u?[\x27"]|[\x27"]\]$'
# How each kind is found, the share of lines that is too much, and what removes it.
_KINDS = {
    "tags": (re.compile(_TAG), 0.02, "<[^<>]+>"),
    "ids or labels": (re.compile(_IDS), 0.8, _IDS),
    "time codes": (re.compile(r":\d\d(?::\d\d|\.\d+(?: -->|\]))"), 0.2, _TIMES),
    "brackets and quotes": (re.compile(r"""^\[u?['"].*\]$"""), 0.2, _LISTS),
    "quotes of bytes": (re.compile(r"""^b['"].*['"]$"""), 0.8, r'^b[\x27"]|[\x27"]$|\\x..'),
    "tree brackets": (re.compile(r"\([A-Z]+ \([A-Z]"), 0.5, r"\(\S+ |\)"),
    "wiki brackets": (re.compile(r"\[\[\w|\{\{\w"), 0.2, r"\{\{.*?\}\}|\[\[|\]\]"),
}


def note_oddities(start: bytes, origin: Origin) -> None:
    """Judge a document by its first lines of clean text."""
    if origin.reading.text_field == NO_COLUMN:  # the user has said that it is plain text
        return
    sample = start[:_SAMPLE_BYTES].decode(errors="ignore").replace("\r", "\n")
    lines = [line for line in sample.split("\n") if line.strip()]
    for kind, (sign, share, remedy) in _KINDS.items():
        if sum(map(bool, map(sign.search, lines))) > max(1, share * len(lines)):
            choice = ", or choose a column with --text-field" if remedy == _IDS else ""
            advice = f"remove them with --drop '{remedy}'{choice}"
            origin.note(f"not prose: {kind} become words; {advice}")
            return
    if not origin.is_table and has_columns(lines):
        origin.note("not prose: columns become words; choose one with --text-field")


@dataclass
class Watch:
    """Applies both checks to the documents of one file, as their pieces or records pass."""

    name: str
    size: int = 0  # 0 where it is not known
    unpacked: int = 0

    def over(
        self, parts: Iterable[Part], text_of: Callable[[Part], bytes], origin: Origin
    ) -> Iterator[Part]:
        start, limit = b"", max(_FREE_EXPANSION_BYTES, _MAX_EXPANSION * self.size)
        for part in parts:
            self.unpacked += len(text := text_of(part))
            start += text[: _SAMPLE_BYTES - len(start)]
            if self.size and self.unpacked > limit:
                raise UsageError(
                    f"{self.name} unpacks to over {_MAX_EXPANSION:,} times its size, as no "
                    "real text does; if it is meant to, save it as a plain file"
                )
            yield part
        note_oddities(start, origin)
