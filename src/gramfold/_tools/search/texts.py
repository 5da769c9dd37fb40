"""Give each text its id, and tell what it changes in the index."""

import contextlib
import numbers
import sqlite3
import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from gramfold._base.errors import UsageError
from gramfold._base.table import quoted
from gramfold._text.readers.options import is_null
from gramfold._text.readers.records import Record
from gramfold._tools.search.edition import Edition, Entry, Manifest, TextId, key_of

_MOST_DIGITS = 15  # of an id that later numbers must avoid; counting never reaches a longer one


@dataclass
class Changes:
    """How many texts a run added and so on, and the ids of those that it removed."""

    added: int = 0
    replaced: int = 0
    unchanged: int = 0
    empty: int = 0
    removed: dict[TextId, bool] = field(default_factory=dict)  # whether `remove` asked for it


class Intake:
    """Sorts a corpus's records into `changes`, and passes on those that get a row.

    It moves the manifest's `next_number` past every number that it meets or gives out.
    """

    def __init__(
        self, manifest: Manifest, held: Edition | None, labels: Any, unwanted: Sequence[str]
    ) -> None:
        self.changes = Changes()
        self.files: set[str | None] = set()  # that have texts in the new edition
        self.staying = np.zeros(len(held.vectors) if held else 0, bool)  # of the held rows
        self._met = np.zeros_like(self.staying)
        self._manifest, self._held = manifest, held
        only_counts = labels is None or labels.equals(sys.modules["pandas"].RangeIndex(len(labels)))
        self._labels = None if only_counts else labels  # of a pandas object
        self._unwanted, self._unfound = set(unwanted), dict.fromkeys(unwanted)
        self._last_place, self._at_last_place = "", 0
        self._follows_held_text = False

    def sort(self, records: Iterable[tuple[Record, str | None]]) -> Iterator[tuple[Entry, str]]:
        """From records with the keys of their files to new entries with their clean text."""
        # A nameless database lies in a temporary file, so memory does not grow with the ids.
        with contextlib.closing(sqlite3.connect("")) as seen:
            seen.execute("CREATE TABLE ids (key INTEGER PRIMARY KEY, text INTEGER)")
            for record, file in records:
                if record.title and self._manifest.has_titles:
                    record = record._replace(text=f"{record.title}\r{record.text}".rstrip("\r"))
                kept = dict(zip(self._manifest.keep, record.values, strict=False))
                if (name := self._given_id(record, file)) is None:
                    name = self._number_of(record.shown, kept)
                elif self._is_repeat(seen, record, name):
                    self.changes.unchanged += 1
                    continue
                if self._needs_row(entry := Entry(name, record.shown, file, kept)):
                    self.files.add(file)
                    yield entry, record.text

    def sweep(self, covered: set[str]) -> None:
        """Settle the held texts that no record has met. Those of the `covered` files go."""
        for row, entry in self._held.entries() if self._held else ():
            if not self._met[row]:
                if (is_unwanted := self._is_unwanted(entry)) or entry.file in covered:
                    self.changes.removed[entry.id] = is_unwanted
                else:
                    self.staying[row] = True
            if self.staying[row]:
                self.files.add(entry.file)
        if self._unfound:
            name = quoted(next(iter(self._unfound)))
            raise UsageError(f"no text has the id {name}, so nothing was changed; correct `remove`")

    def _is_unwanted(self, entry: Entry) -> bool:
        """Whether `remove` names the text, or the file or a folder that its id begins with."""
        if not self._unwanted:
            return False
        names = {name := str(entry.id)}
        if entry.file and not self._manifest.id_field:
            signs = (at for at, sign in enumerate(name) if sign in ":/")
            names |= {name[:end] for at in signs for end in (at, at + 1)}
        for each in names & self._unwanted:
            self._unfound.pop(each, None)
        return bool(names & self._unwanted)

    def _given_id(self, record: Record, file: str | None) -> TextId | None:
        if self._manifest.id_field:
            return record.values[-1]
        if self._labels is not None:
            label = self._labels[record.line - 1]
            if isinstance(label, numbers.Integral):
                return int(label)
            return "" if is_null(label) else str(label)
        if file is None:
            return None
        place = f"{record.file}:{record.line}"  # which a page's paragraphs may share
        self._at_last_place = self._at_last_place + 1 if place == self._last_place else 1
        self._last_place = place
        return place if self._at_last_place == 1 else f"{place}.{self._at_last_place}"

    def _number_of(self, text: str, kept: dict[str, str]) -> TextId:
        """The id of a text that comes without one.

        It is known by its words, so that a list may be given again, also with more kept columns.
        """
        if not text.strip():
            self._manifest.next_number += not self._follows_held_text  # so that ids stay places
            return ""
        for row, old in self._held_with("text", text):
            if old.kept == kept or (old.kept.items() < kept.items() and not self._met[row]):
                self._follows_held_text = True
                return old.id
        self._follows_held_text = False
        self._manifest.next_number += 1
        return self._manifest.next_number - 1

    def _is_repeat(self, seen: sqlite3.Connection, record: Record, name: TextId) -> bool:
        """Whether an earlier record has this id and this text. An id may have only one text."""
        remedy = "leave out `id_field`" if self._manifest.id_field else "use reset_index(drop=True)"
        if name == "" and record.shown.strip():
            raise UsageError(f"{record.place}: the text has no id; give it one, or {remedy}")
        row = key_of("id", name), hash((record.text, record.values))
        if name == "" or seen.execute("INSERT OR IGNORE INTO ids VALUES (?, ?)", row).rowcount:
            return False
        if not seen.execute("SELECT 1 FROM ids WHERE key = ? AND text = ?", row).fetchone():
            raise UsageError(
                f"{record.place}: an earlier text has the id {quoted(str(name))} too; give each "
                f"text its own, or {remedy}"
            )
        return True

    def _needs_row(self, entry: Entry) -> bool:
        """Count what a text changes. It replaces the one that has its id."""
        if (name := str(entry.id)).isdecimal() and len(name) <= _MOST_DIGITS:
            self._manifest.next_number = max(self._manifest.next_number, int(name) + 1)
        if self._is_unwanted(entry):
            return False
        has_text = bool(entry.text.strip())
        for row, old in self._held_with("id", name):
            self._met[row] = True
            if not has_text:
                self.changes.removed[old.id] = False
            elif (old.text, old.kept) == (entry.text, entry.kept):
                self.changes.unchanged += 1
                self.staying[row] = old.file == entry.file  # or else it is now the new file's
            else:
                self.changes.replaced += 1
            return has_text and not self.staying[row]
        self.changes.added += has_text
        self.changes.empty += not has_text
        return has_text

    def _held_with(self, kind: str, value: str) -> Iterator[tuple[int, Entry]]:
        if self._held:
            rows = sorted(self._held.words.rows_with([[key_of(kind, value)]]))
            yield from ((row, self._held.entry(row)) for row in rows)
