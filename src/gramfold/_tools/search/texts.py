"""The steps of an addition: set the new texts aside, embed them, and index their words.

Give each text its id, and tell new texts from those that the index holds.
"""

import contextlib
import hashlib
import json
import numbers
import sqlite3
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from gramfold._base import progress
from gramfold._base.errors import DamageError, UsageError
from gramfold._base.table import quoted
from gramfold._engine.folder import Folder
from gramfold._engine.memory import Footprint
from gramfold._engine.stage import Part, Stage, StageWriter
from gramfold._engine.workspace import Workspace, run_blocks
from gramfold._model.pooling import Tally, TextModel, pooled_rows
from gramfold._text.readers.records import Record
from gramfold._text.source import Source
from gramfold._tools.search.edition import (
    WORDS,
    Edition,
    EditionRows,
    Entry,
    TextId,
    checksums_below,
    first_altered,
)
from gramfold._tools.search.words import WRITER_BYTES, Stemmer, copy_words, writing_words

_MOST_DIGITS = 15  # of an id that later numbers must avoid; counting never reaches a longer one

LARGEST_TEXT_BLOCK = 2**23
_COPIES_OF_A_BLOCK = 16  # as text, token ids, weights and sparse rows
_BLOCKS_IN_A_COMMIT = 8  # a kill loses at most these, and each commit slows the queries a little
_SAMPLE_CHARACTERS = 2**15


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
        remedy = "leave out `id_field`" if record.values else "use reset_index(drop=True)"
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


def indexing_footprint(model: TextModel) -> Footprint:
    words = len(model.words.vocabulary)
    model_bytes = 3 * 4 * words * model.dim  # the n-grams of spelling take about twice the words'
    return Footprint(
        "indexing",
        state=_COPIES_OF_A_BLOCK * LARGEST_TEXT_BLOCK,
        client=model_bytes + 2 * WRITER_BYTES,
        blocks=0,
        remedy="use a model with fewer words or dimensions",
    )


@dataclass(frozen=True)
class NewTexts:
    """The texts that an addition gives rows to, in scratch files."""

    blocks: list[Part]
    count: int
    size: int  # in bytes
    digest: str  # of the texts and of the blocks' bounds
    sample: str

    @classmethod
    def set_aside(
        cls, texts: Iterable[Incoming], folder: Folder, block_bytes: int, dim: int
    ) -> "NewTexts":
        blocks: list[Part] = []
        count, size, checksum, sample = 0, 0, hashlib.sha256(), ""
        for batch in _in_blocks(texts, block_bytes, 4 * dim):
            contents = {
                "lines": b"".join(text.entry.to_line() for text in batch),
                "clean": "".join(f"{text.clean_text}\n" for text in batch).encode(),
                "keys": json.dumps([text.keys for text in batch]).encode(),
            }
            blocks.append(part := Part(folder, str(len(blocks)), ""))
            part.write(**{name: np.frombuffer(each, np.uint8) for name, each in contents.items()})
            for content in contents.values():
                checksum.update(content)
            count, size = count + len(batch), size + len(contents["lines"])
            sample = sample or _sample_of(batch)
            progress.tick(f"{count:,} texts")
        return cls(blocks, count, size, checksum.hexdigest(), sample)


def _in_blocks(texts: Iterable[Incoming], most: int, row_bytes: int) -> Iterator[list[Incoming]]:
    batch, size = [], 0
    for text in texts:
        batch.append(text)
        if (size := size + len(text.clean_text) + row_bytes) >= most:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def _sample_of(batch: list[Incoming]) -> str:
    """Some text from all over the block."""
    step = sum(len(text.entry.text) for text in batch) // _SAMPLE_CHARACTERS + 1
    return " ".join(text.entry.text for text in batch[::step])[:_SAMPLE_CHARACTERS]


def _lines_of(block: Part) -> list[bytes]:
    return block.read("lines").tobytes().splitlines(keepends=True)


def text_vectors(
    workspace: Workspace, texts: NewTexts, model: TextModel, model_digest: str, token_lists: bool
) -> Stage:
    def embed_block(block: Part, result: Part) -> None:
        pieces = [block.read("clean").tobytes()]
        rows = pooled_rows(model, pieces, token_lists, "weighted", Tally())
        result.write(vectors=np.vstack(list(rows)))

    def write(writer: StageWriter) -> dict[str, int]:
        _shared_by_the_threads = model.words.hold().document_weighting
        blocks = [(block, Part(writer.folder, block.name, writer.name)) for block in texts.blocks]
        run_blocks(writer, "vectors", embed_block, blocks)
        return {"texts": texts.count}

    parameters = {"texts": texts.digest, "model": model_digest, "token_lists": token_lists}
    disk = 4 * model.dim * texts.count
    return workspace.stage("text-vectors", write, parameters=parameters, label="vectors", disk=disk)


def new_rows(texts: NewTexts, vectors: Stage) -> Iterator[EditionRows]:
    for block in texts.blocks:
        result = Part(vectors.folder, block.name, vectors.name)
        yield EditionRows(_lines_of(block), result.read("vectors"))


def word_index(
    workspace: Workspace,
    texts: NewTexts,
    stemmer: Stemmer,
    held: Edition | None,
    removed: list[int],
) -> Folder:
    """The folder of a word index that has the held rows, less the removed, and then the new."""

    def write(writer: StageWriter) -> dict[str, dict[str, int]]:
        folder, commits = writer.folder / WORDS, writer.scratch.marked("words")
        done = max(commits, default=0)
        if done and not first_altered(folder, commits[done]["checksums"]):
            row = commits[done]["row"]
            progress.say(f"resuming words: {done} of {len(texts.blocks)} blocks are already done")
        else:
            done, row = 0, held.manifest.rows if held else 0
            folder.remove()
            if held:
                copy_words(held.folder / WORDS, folder)
                with writing_words(folder) as word_writer:
                    word_writer.remove(removed)
        while done < len(texts.blocks):
            with writing_words(folder) as word_writer:
                for block in texts.blocks[done : done + _BLOCKS_IN_A_COMMIT]:
                    for line, keys in zip(_lines_of(block), _keys_of(block), strict=True):
                        word_writer.add(row, keys, stemmer.spaced(json.loads(line)["text"]))
                        row += 1
                    done += 1
                    progress.tick(f"{done}/{len(texts.blocks)} blocks")
            writer.scratch.mark("words", done, {"row": row, "checksums": checksums_below(folder)})
        return {"checksums": checksums_below(folder)}

    parameters = {
        "texts": texts.digest,
        "stems": stemmer.settings,
        "held": held.manifest.checksums if held else None,
        "removed": hashlib.sha256(np.array(removed, np.int64).tobytes()).hexdigest(),
    }
    stage = workspace.stage("word-index", write, parameters=parameters, label="words")
    if name := first_altered(stage.folder / WORDS, stage.summary["checksums"]):
        raise DamageError(f"{stage.folder / WORDS / name} is missing or altered", stage.name)
    return stage.folder / WORDS


def _keys_of(block: Part) -> list[list[int]]:
    keys: list[list[int]] = json.loads(block.read("keys").tobytes())
    return keys
