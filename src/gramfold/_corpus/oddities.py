"""The check for text that is not prose."""

import re
import shlex

from gramfold._corpus.reading import Notes

_SAMPLE_BYTES = 2**15
_TAG = r"(?i)<(?:[a-z]+ [\w:-]+=|/[a-z]{2,}>|/?p>|br ?/?>)"  # but not <unk> or </s>
_IDS = r"^(?:[^\s\d]*\d\S*\t|\d+ |__label__\S+)"
_TIMES = r"^\d+$|^.*\d --> \d.*|\d\d:\d\d:\d\d\S*"
_BRACKETS = r"""^\[u?['"]|['"], u?['"]|['"]\]$|\[\[|\]\]|\{\{|\}\}"""
# How each kind is found, the share of lines that is too much, and what removes it.
_KINDS = {
    "tags": (_TAG, 0.02, "<[^<>]+>"),
    "ids or labels": (_IDS, 0.8, _IDS),
    "time codes": (r"\d\d:\d\d(?::\d\d|\.\d+ -->)", 0.2, _TIMES),
    "brackets and quotes": (r"""^\[u?['"].*\]$|\[\[\w|\{\{\w""", 0.2, _BRACKETS),
}


def note_oddities(start: bytes, name: str, notes: Notes) -> None:
    """Judge a document by its first lines of clean text."""
    sample = start[:_SAMPLE_BYTES].decode(errors="ignore")
    lines = [line for line in sample.splitlines() if line.strip()]
    for kind, (sign, share, remedy) in _KINDS.items():
        if sum(map(bool, map(re.compile(sign).search, lines))) > max(1, share * len(lines)):
            advice = f"{kind} become words; remove them with --drop {shlex.quote(remedy)}"
            notes.add(f"not prose: {advice}", name)
