"""Give each text its id, and tell new texts from those that the index holds."""

import contextlib
import hashlib
import numbers
import sqlite3
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from gramfold._corpus.records import Record
from gramfold._corpus.source import Source
from gramfold._errors import UsageError
from gramfold._search.edition import Edition, Entry, TextId
from gramfold._table import quoted

_MOST_DIGITS = 15  # of an id that later numbers must avoid; counting never reaches a longer one


class Incoming(NamedTuple):
    """A text that gets a row."""

    entry: Entry
    clean_text: str
    keys: list[int]  # by which a later addition finds it


@dataclass
class Changes:
    """What an addition does to an index."""

    added: int = 0
    replaced: int = 0
    removed: int = 0  # by an empty text
    unchanged: int = 0
    empty: int = 0
    removed_rows: list[int] = field(default_factory=list)  # the replaced texts' too


def labels_of(corpus: Any) -> Any:
    """The index of a pandas object, unless it only counts the rows."""
    pandas = sys.modules.get("pandas")  # if it is not loaded, `corpus` is none of its kinds
    if not pandas or not isinstance(corpus, pandas.Series | pandas.DataFrame):
        return None
    return None if corpus.index.equals(pandas.RangeIndex(len(corpus))) else corpus.index


def _key(kind: str, value: TextId) -> int:
    content = f"{kind} {value}".encode(errors="surrogatepass")
    return int.from_bytes(hashlib.sha256(content).digest()[:8]) >> 1  # SQLite's are signed


class Intake:
    """Sorts one corpus's records into `changes`, and passes on those that get a row."""

    def __init__(self, source: Source, labels: Any, held: Edition | None) -> None:
        self.changes = Changes()
        self.next_number = held.manifest.next_number if held else 0
        self._labels, self._held = labels, held
        self._has_files = bool(source.files)
        # A pipe has the same name each time, so its lines cannot be named after it.
        pipes = (file for file in source.files if not file.version and "://" not in file.url)
        self._pipe_names = {file.name for file in pipes}
        self._last_place, self._at_last_place = "", 0
        self._follows_held_text = False

    def sort(self, records: Iterable[Record]) -> Iterator[Incoming]:
        # A nameless database lies in a temporary file, so memory does not grow with the ids.
        with contextlib.closing(sqlite3.connect("")) as seen:
            seen.execute("CREATE TABLE ids (key INTEGER PRIMARY KEY, text INTEGER)")
            for record in records:
                given = self._given_id(record)
                if given is None:
                    yield from self._numbered(record)
                elif given == "" and not record.shown.strip():
                    self.changes.empty += 1
                elif self._is_first_with_id(seen, record, given):
                    yield from self._named(record, given)
                else:
                    self.changes.unchanged += 1

    def _given_id(self, record: Record) -> TextId | None:
        if record.values:
            return record.values[0]
        if self._labels is not None:
            label = self._labels[record.line - 1]
            if isinstance(label, numbers.Integral):
                return int(label)
            return "" if sys.modules["pandas"].isna(label) is True else str(label)
        if not self._has_files or record.file in self._pipe_names:
            return None
        place = f"{record.file}:{record.line}"  # which a page's paragraphs may share
        self._at_last_place = self._at_last_place + 1 if place == self._last_place else 1
        self._last_place = place
        return place if self._at_last_place == 1 else f"{place}.{self._at_last_place}"

    def _is_first_with_id(self, seen: sqlite3.Connection, record: Record, given: TextId) -> bool:
        """False for a record that repeats an earlier one, in both its id and its text."""
        remedy = "leave out --id-field" if record.values else "use reset_index(drop=True)"
        if given == "":
            raise UsageError(f"{record.place}: the text has no id; give it one, or {remedy}")
        key, text = _key("id", given), hash(record.text)
        if seen.execute("INSERT OR IGNORE INTO ids VALUES (?, ?)", (key, text)).rowcount:
            return True
        if seen.execute("SELECT text FROM ids WHERE key = ?", (key,)).fetchone() == (text,):
            return False
        raise UsageError(
            f"{record.place}: an earlier text has the id {quoted(str(given))} too; give each "
            f"text its own, or {remedy}"
        )

    def _named(self, record: Record, given: TextId) -> Iterator[Incoming]:
        entry, key = Entry(given, record.shown), _key("id", given)
        if (digits := str(given)).isdecimal() and len(digits) <= _MOST_DIGITS:
            self.next_number = max(self.next_number, int(digits) + 1)
        held = {row: old.text for row, old in self._held_with(key) if str(old.id) == str(given)}
        if entry.text in held.values():
            self.changes.unchanged += 1
            return
        self.changes.removed_rows += held
        if not entry.text.strip():
            self.changes.removed += len(held)
            self.changes.empty += not held
            return
        if held:
            self.changes.replaced += 1
        else:
            self.changes.added += 1
        yield Incoming(entry, record.text, [key])

    def _numbered(self, record: Record) -> Iterator[Incoming]:
        """A text without an id is known by its words, so that a list may be given again."""
        entry, key = Entry(self.next_number, record.shown), _key("text", record.shown)
        if not entry.text.strip():
            self.changes.empty += 1
            self.next_number += not self._follows_held_text  # numbers stay places in the list
            return
        self._follows_held_text = any(old.text == entry.text for _, old in self._held_with(key))
        if self._follows_held_text:
            self.changes.unchanged += 1
            return
        self.changes.added += 1
        self.next_number += 1
        yield Incoming(entry, record.text, [_key("id", entry.id), key])

    def _held_with(self, key: int) -> list[tuple[int, Entry]]:
        if self._held is None:
            return []
        return [(row, self._held.entry(row)) for row in self._held.words.rows_with(key)]
