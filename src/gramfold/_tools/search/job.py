"""Make or change an index. Each run writes a new edition, and then points to it."""

import copy
import dataclasses
import hashlib
import itertools
import json
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from gramfold._base import progress
from gramfold._base.batching import in_blocks
from gramfold._base.errors import DamageError, UsageError, warn
from gramfold._base.table import listed, quoted
from gramfold._base.types import Array
from gramfold._engine.claim import Output
from gramfold._engine.folder import Folder
from gramfold._engine.memory import Footprint, check_disk, check_memory
from gramfold._engine.stage import Part, StageWriter
from gramfold._engine.workers import local_resources
from gramfold._engine.workspace import Wanted, Workspace
from gramfold._model.embedding import labels_of
from gramfold._model.model import Model, load
from gramfold._model.pooling import Tally, TextModel, pooled_rows
from gramfold._text.readers.headers import find_column
from gramfold._text.readers.options import Notes, Reading
from gramfold._text.readers.records import Record, read_texts
from gramfold._text.source import Source, check_options
from gramfold._tools.outputs import output_folder, write_npy
from gramfold._tools.search import edition, words
from gramfold._tools.search.edition import MODEL_FILE, WORDS, Edition, Entry, Manifest
from gramfold._tools.search.index import MOST_LISTED
from gramfold._tools.search.sources import IndexedFiles, remember, remembered_reading
from gramfold._tools.search.texts import Changes, Intake

_LARGEST_BLOCK = 2**23
_COPIES_OF_A_BLOCK = 16  # as text, token ids, weights and sparse rows
_BLOCKS_IN_A_COMMIT = 8  # a kill loses at most these, and each commit slows the queries a little
_SAMPLE_CHARACTERS, _FREQUENT_WORDS = 2**15, 100  # which tell the language
_FIRST_RUN = "first"  # in the work folder: all that lies in the index's folder is this job's
_NEW_TEXTS = "texts"  # in the work folder
NO_CORPUS = object()  # a user's None is a mistake


@dataclass(frozen=True)
class Request:
    """What the user asked for. What is not given is left to the index, the model or the text."""

    corpus: Any = NO_CORPUS
    reading: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    id_field: str | None = None
    language: str | None = None
    keep: Sequence[str] = ()
    remove: Sequence[str] = ()
    is_temporary: bool = False  # for one search: it holds no model, and numbers labelled texts


def change_index(
    place: Folder,
    model: Model | None,
    request: Request,
    reopen: Callable[[], None] = lambda: None,
) -> tuple[Manifest, Changes]:
    """Only a new index needs a model. A reader lets go of the old edition in `reopen`."""
    if model is None or request.corpus is NO_CORPUS:
        Manifest.read(place)  # refuses what is no index, before a claim makes it look like one
    with output_folder(place.url) as output:
        manifest, changes = _IndexJob(output, model, request).run()
        reopen()
        for name in place.names():
            number = name.removeprefix(edition.EDITION_PREFIX)
            if number != name and number.isdecimal() and name != manifest.edition_name:
                shutil.rmtree((place / name).system_path, ignore_errors=True)
                if (place / name).exists():  # on Windows, a reader holds its files
                    warn(
                        f"{place / name} is still open, and holds the texts as they were; close "
                        "the program that reads it and run gramfold index again, which removes it"
                    )
    return manifest, changes


class _IndexJob:
    def __init__(self, output: Output, model: Model | None, request: Request) -> None:
        self._output, self._request = output, request
        self._held = held = _held_edition(output) if model else Edition.current(output.place)
        own = output.place / MODEL_FILE
        if held and model and _digest_of(model) != held.manifest.model:
            raise UsageError(
                f"{output.place} was made with another model; add to it with {own} as the model, "
                "or index all the texts in a new folder"
            )
        self._whole_model = model if model and not held else load(own.url)
        self._model = self._whole_model._word_layer("search").text_model
        self._manifest = self._next_manifest()
        # tantivy writes to a disk of this machine, so a cluster has no part in the job.
        self._workspace = Workspace(output.work, output.claim, local_resources(None, threads=1))
        check_memory([_footprint(self._model)], self._workspace.resources)
        self._block_bytes = min(self._workspace.resources.budget.block_bytes, _LARGEST_BLOCK)
        self._blocks: list[Part] = []  # scratch files with the texts that get rows

    def run(self) -> tuple[Manifest, Changes]:
        request, held, manifest, source = self._request, self._held, self._manifest, self._source()
        files = IndexedFiles(self._output.place, held, source, not manifest.id_field)
        labels = None if request.is_temporary else labels_of(request.corpus)
        intake = Intake(manifest, held, labels, request.remove)
        with progress.step("read and embed"):
            records = () if request.corpus is NO_CORPUS else _records(source, files, manifest)
            new_rows = self._set_aside(intake.sort(records), source.token_lists)
            intake.sweep(files.covered)
        if not (held or new_rows or request.is_temporary):
            raise source.empty()
        manifest.texts = int(intake.staying.sum()) + new_rows
        manifest.language = manifest.language or words.NO_LANGUAGE  # if there is no text to tell it
        locations = {key: at for key, at in files.locations.items() if key in intake.files}
        if new_rows or not held or (held.manifest, files.held) != (manifest, locations):
            manifest.edition += 1
            self._write(intake.staying)
            (self._output.staged / manifest.edition_name).write_json(edition.FILES, locations)
            self._publish()
        if gone := [name for name, is_asked in intake.changes.removed.items() if not is_asked]:
            named = listed(map(quoted, map(str, gone)), MOST_LISTED)
            warn(f"removed {len(gone):,} text(s) that the corpus no longer has: {named}")
        return manifest, intake.changes

    def _next_manifest(self) -> Manifest:
        """The one that this run fills in. An index keeps its language and its kind of id."""
        request, place = self._request, self._output.place
        language = "" if request.language is None else words.language_named(request.language)
        id_field = None if request.id_field is None else str(request.id_field)
        if self._held:
            manifest = copy.deepcopy(self._held.manifest)
        else:
            manifest = Manifest(_digest_of(self._whole_model), language, None, id_field=id_field)
        if language not in ("", manifest.language):
            raise UsageError(
                f"the language of {place} is {manifest.language}; leave out `language`, or index "
                "all the texts in a new folder"
            )
        if id_field and not manifest.id_field:
            raise UsageError(
                f"{place} was made without `id_field`, so its ids cannot be matched with these; "
                "leave it out, or index all the texts in a new folder"
            )
        manifest.id_field = id_field or manifest.id_field
        manifest.stemmer, manifest.has_forms = words.STEMMER_VERSION, True
        if (columns := request.reading.get("text_field")) is not None:
            manifest.has_titles = not Reading(text_field=columns).text_field
        for column in request.keep:
            if find_column(column, manifest.keep) is None:
                manifest.keep.append(column)
        return manifest

    def _source(self) -> Source:
        """The corpus, read as the index or else the model was."""
        request = self._request
        if request.corpus is NO_CORPUS:
            return Source([], Reading())
        if self._held:
            reading = remembered_reading(self._manifest, request.reading)
        else:
            reading = Reading.of(request.reading, self._whole_model._contents.corpus.reading)
        source = Source(request.corpus, reading, self._output.place.url, not request.is_temporary)
        if not source.paths and "paragraphs" in reading.inherited:  # each item is one text
            source.reading = dataclasses.replace(reading, paragraphs=False)
        source.check_script(self._model.words.vocabulary.rules.tokenizer)
        if not request.is_temporary:
            remember(self._manifest, reading)
        return source

    def _set_aside(self, texts: Iterable[tuple[Entry, str]], token_lists: bool) -> int:
        """Store the texts with their vectors, and count them. The first ones tell the language.

        A block is named by all that decides its content, so a repeated run finds it again.
        """
        count, resumed, row_bytes = 0, 0, 4 * self._model.dim
        pooling = f"{self._manifest.model} {self._whole_model.recipe!r} {token_lists}".encode()
        for block in in_blocks(texts, lambda text: len(text[1]) + row_bytes, self._block_bytes):
            lines = b"".join(entry.to_line() for entry, _ in block)
            clean = "".join(f"{text}\n" for _, text in block).encode()
            name = hashlib.sha256(pooling + lines + clean).hexdigest()[:20]
            self._blocks.append(part := Part(self._output.work / _NEW_TEXTS, name, ""))
            try:
                resumed += len(part.read_all()["vectors"])
            except DamageError:  # it is missing, or altered
                rows = pooled_rows(self._model, [clean], token_lists, "weighted", Tally())
                part.write(lines=np.frombuffer(lines, np.uint8), vectors=np.vstack(list(rows)))
            if not self._manifest.language:
                spread = block[:: len(clean) // _SAMPLE_CHARACTERS + 1]
                sample = " ".join(entry.text for entry, _ in spread)[:_SAMPLE_CHARACTERS]
                frequent = self._model.words.vocabulary.words[:_FREQUENT_WORDS]  # for a short one
                self._manifest.language = words.language_of(" ".join([sample, *frequent]))
            count += len(block)
            progress.tick(f"{count:,} texts")
        if resumed:
            progress.say(f"resuming vectors: {resumed:,} of {count:,} texts are already done")
        return count

    def _write(self, staying: Array) -> None:
        """Stage the new edition, and the model unless the index has its final file."""
        held, staged, manifest = self._held, self._output.staged, self._manifest
        needed = (self._output.work / _NEW_TEXTS).size() + (held.folder.size() if held else 0)
        check_disk("the index", needed, staged.free_space())
        folder = staged / manifest.edition_name
        new_lines = (block.read("lines").tobytes().splitlines(True) for block in self._blocks)
        lines = itertools.chain.from_iterable(new_lines)
        vectors: Iterable[Array] = (block.read("vectors") for block in self._blocks)
        if held:
            old_lines = (entry.to_line() for row, entry in held.entries() if staying[row])
            lines = itertools.chain(old_lines, lines)
            vectors = itertools.chain(held.vectors_of(staying), vectors)
        with progress.step("save"):
            edition.write_texts(folder, lines)
            with folder.writing(edition.VECTORS) as stream:
                write_npy(stream, ((manifest.texts, self._model.dim), "<f4", vectors))
            if not manifest.has_final_model and not self._request.is_temporary:
                with staged.writing(MODEL_FILE) as stream:
                    self._whole_model._write_portable(stream)
        word_index = self._workspace.repairing(lambda: self._word_index(folder, staying))
        words.copy_words(word_index, folder / WORDS)

    def _word_index(self, texts: Folder, staying: Array) -> Folder:
        """The folder of a word index of the staged texts.

        tantivy only marks a row as deleted, and its words stay in the files. So the held word
        index is carried over only if it loses no row, and is otherwise made anew.
        """
        held, manifest, rules = self._held, self._manifest, self._model.words.vocabulary.rules
        stemmer, total = words.Stemmer(manifest.language, rules), manifest.texts

        def terms(row: int, line: bytes) -> tuple[int, list[int], str, str]:
            if row % 1000 == 0:
                progress.tick(f"{row:,}/{total:,} texts")
            entry = Entry(**json.loads(line))
            return row, entry.keys(), *stemmer.terms(entry.text)

        def write(writer: StageWriter) -> dict[str, dict[str, int]]:
            folder, commits = writer.folder / WORDS, writer.scratch.marked("words")
            done = max(commits, default=0)
            if done and not edition.first_altered(folder, commits[done]):
                progress.say(f"resuming words: {done:,} of {total:,} texts are already done")
            elif held and held.manifest.stemmer == manifest.stemmer and staying.all():
                folder.remove()
                words.copy_words(held.folder / WORDS, folder)
                done = len(staying)
            else:
                folder.remove()
                words.add_words(folder, [])
                done = 0
            with texts.open(edition.TEXTS) as lines:
                rows = itertools.islice(enumerate(lines), done, None)
                most = _BLOCKS_IN_A_COMMIT * self._block_bytes
                for block in in_blocks(rows, lambda row: len(row[1]), most):
                    words.add_words(folder, itertools.starmap(terms, block))
                    done += len(block)
                    writer.scratch.mark("words", done, edition.checksums_below(folder))
            return {"checksums": edition.checksums_below(folder)}

        inputs = {
            "texts": [block.name for block in self._blocks],
            "staying": hashlib.sha256(staying.tobytes()).hexdigest(),
            "held": manifest.checksums,
            "stems": [manifest.language, manifest.stemmer, rules.tokenizer],
        }
        stage = self._workspace.stage(Wanted("word-index", inputs, label="words"), write)
        if name := edition.first_altered(stage.folder / WORDS, stage.summary["checksums"]):
            raise DamageError(f"{stage.folder / WORDS / name} is missing or altered", stage.name)
        return stage.folder / WORDS

    def _publish(self) -> None:
        """Move the staged files in beside the current ones, and only then replace the manifest."""
        place, staged, manifest = self._output.place, self._output.staged, self._manifest
        of_model = {MODEL_FILE: manifest.checksums[MODEL_FILE]} if manifest.has_final_model else {}
        manifest.checksums = edition.checksums_below(staged) | of_model
        self._output.claim.confirm()
        for name in staged.names():
            if name != MODEL_FILE:  # which is replaced in one step
                (place / name).remove()  # a killed run may have come this far
            (staged / name).move_to(place / name)
        manifest.write(place)


def _records(
    source: Source, files: IndexedFiles, manifest: Manifest
) -> Iterator[tuple[Record, str | None]]:
    """Each record with the key of its file. Its values are the kept ones, and then its id."""
    notes, columns = Notes(), [*manifest.keep, *filter(None, [manifest.id_field])]
    if not source.paths:
        yield from ((record, None) for record in source.records(notes, columns))
    for file in source.files:
        key, is_read = files.keys.get(file.url), bool(file.version) and not file.size
        for text in () if is_read else read_texts(file, source.reading, notes):
            is_read = True
            for record in text.records(columns):
                if key and not manifest.id_field:  # an archive's member follows the file's name
                    record = record._replace(file=key + record.file.removeprefix(file.name))
                yield record, key
        if not is_read:  # it was skipped, which says nothing of its texts
            files.covered.discard(key)
    check_options([source], notes)
    source.check_unchanged()
    notes.warn()
    if summary := notes.summary():
        progress.say(summary)


def _held_edition(output: Output) -> Edition | None:
    """What the folder holds, or None if it is free for a new index."""
    place, names = output.place, output.place.names()
    if (output.work / _FIRST_RUN).exists() and edition.MANIFEST not in names:
        return None
    if edition.is_index(place):
        return Edition.current(place)
    if any(not name.startswith(".") for name in names):
        raise UsageError(f"{place} holds other files, and is not an index; choose another output")
    output.work.write_json(_FIRST_RUN, {})
    return None


def _digest_of(model: Model) -> str:
    """The same for a model in a store and in a portable file."""
    lookup = model._word_layer("search").words
    checksum = hashlib.sha256(repr([lookup.vocabulary.rules.tokenizer, lookup.keys]).encode())
    for block in lookup.table.blocks():
        checksum.update(np.ascontiguousarray(block, "<f4").data)
    return checksum.hexdigest()[:20]


def _footprint(model: TextModel) -> Footprint:
    word_bytes = 4 * len(model.words.vocabulary) * model.dim
    return Footprint(
        "indexing",
        state=_COPIES_OF_A_BLOCK * _LARGEST_BLOCK,
        client=3 * word_bytes + 3 * words.WRITER_BYTES,  # spelling takes about twice the words'
        blocks=0,
        remedy="use a model with fewer words or dimensions",
    )
