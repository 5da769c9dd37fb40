"""The options of a read, what it has to tell the user afterwards, and its limits."""

import codecs
from collections import Counter
from dataclasses import dataclass

from gramfold._errors import UsageError, warn
from gramfold._recipe import one_of

MAX_RUN_BYTES = 1_000_000  # without white space
MAX_RECORD_CHARACTERS = 20_000_000
HEAD_BYTES = 2**16
CHUNK_BYTES = 2**20


@dataclass(frozen=True)
class Reading:
    encoding: str | None = None
    errors: str = "strict"
    text_field: str | None = None

    def __post_init__(self) -> None:
        one_of("errors", self.errors, ("strict", "replace"))
        if self.text_field is not None:
            object.__setattr__(self, "text_field", str(self.text_field))
        if self.encoding is not None:
            try:
                "a".encode(self.encoding)  # also refuses codecs that are not for text
                name = codecs.lookup(self.encoding).name
            except (LookupError, TypeError, UnicodeError):
                raise UsageError(
                    f"unknown encoding {self.encoding!r}; try utf-8, utf-16, cp1251 or shift_jis"
                ) from None
            object.__setattr__(self, "encoding", name.removesuffix("-sig"))


class NotTextError(UsageError):
    """Refused when the user named the file; skipped when it only lies in a folder or archive."""


_WORDING = {
    "cp1252": "not UTF-8, so read as Windows-1252 (if that is wrong, pass --encoding): {names}",
    "overruled": "read as --encoding says, although the bytes are valid UTF-8: {names}",
    "replaced": "replaced {count:,} undecodable byte(s) with U+FFFD in {names}",
    "skipped": "skipped {count:,} file(s) that are not text: {names}",
    "unspaced": (
        "much of the text is in a script without spaces, such as Chinese or Japanese, so whole "
        "clauses become words; use --tokenizer chars, or segment the text first"
    ),
}


class Notes:
    """Assumptions made while reading. They add up across tasks into one warning of each kind."""

    def __init__(self) -> None:
        self.kinds: dict[str, tuple[int, list[str]]] = {}

    def add(self, kind: str, name: str = "", count: int = 1) -> None:
        self.merge({kind: (count, [name])})

    def merge(self, kinds: dict[str, tuple[int, list[str]]]) -> None:
        for kind, (count, names) in kinds.items():
            total, known = self.kinds.get(kind, (0, []))
            self.kinds[kind] = total + count, list(Counter([*known, *names]))[:6]

    def warn(self) -> None:
        for kind, (count, names) in self.kinds.items():
            listed = ", ".join(names[:5]) + (" and more" if len(names) > 5 else "")
            warn(_WORDING[kind].format(count=count, names=listed))
