"""Make an index, or add texts to one. Each run writes a new edition, and then points to it."""

import dataclasses
import hashlib
import itertools
import os
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import dask
import numpy as np

from gramfold._base import progress
from gramfold._base.errors import UsageError, warn
from gramfold._engine.claim import Output
from gramfold._engine.execute import local_threads, threads_only
from gramfold._engine.folder import Folder
from gramfold._engine.memory import Resources, check_disk, check_memory
from gramfold._engine.workers import local_resources, machine_memory
from gramfold._engine.workspace import Workspace
from gramfold._model.model import Model
from gramfold._model.pooling import TextModel
from gramfold._text.readers.options import Notes, Reading
from gramfold._text.source import Source
from gramfold._tools.outputs import output_folder
from gramfold._tools.search.edition import (
    EDITION_PREFIX,
    MANIFEST,
    MODEL_FILE,
    WORDS,
    Edition,
    EditionRows,
    Manifest,
    checksums_below,
    is_index,
    write_rows,
)
from gramfold._tools.search.texts import (
    LARGEST_TEXT_BLOCK,
    Changes,
    Intake,
    NewTexts,
    indexing_footprint,
    labels_of,
    new_rows,
    text_vectors,
    word_index,
)
from gramfold._tools.search.words import Stemmer, copy_words, language_named, language_of, tantivy

_MOST_THREADS = 4  # they share Python's lock, so more would take memory and save no time
_MEMORY_OF_A_THREAD = 10**9
_FREQUENT_WORDS = 100
_FIRST_RUN = "first"  # in the work folder: all that lies in the index's folder is this job's


@dataclass(frozen=True)
class Addition:
    """What the user asked for. None leaves a choice to the index, or else to the text."""

    corpus: Any
    reading: Reading
    id_field: str | None = None
    language: str | None = None
    is_temporary: bool = False  # then the index gets no copy of the model


def add_texts(place: Folder, parts: Model, addition: Addition) -> tuple[Manifest, Changes]:
    tantivy()  # a missing extra is reported before any work
    model = parts._text_model("weighted")
    threads = max(1, min(local_threads(), _MOST_THREADS, machine_memory() // _MEMORY_OF_A_THREAD))
    resources = local_resources(None, threads)
    check_memory([indexing_footprint(model)], resources)
    # tantivy writes to a disk of this machine, so a cluster has no part in the job.
    with output_folder(place.url) as output, threads_only(), dask.config.set(num_workers=threads):
        manifest, changes = _IndexJob(output, resources, parts, model).run(addition)
        remove_old_editions(place, manifest)
    return manifest, changes


class _IndexJob:
    def __init__(
        self, output: Output, resources: Resources, parts: Model, model: TextModel
    ) -> None:
        self._output, self._parts, self._model = output, parts, model
        self._workspace = Workspace(output.work, output.claim, resources)
        self._held = _held_edition(output)

    def run(self, addition: Addition) -> tuple[Manifest, Changes]:
        before, self._is_temporary = self._settings(addition), addition.is_temporary
        reading = dataclasses.replace(addition.reading, text_field=before.text_field)
        source = self._source(addition.corpus, reading)
        intake = Intake(source, labels_of(addition.corpus), self._held)
        texts, changes = self._read(source, intake, before.id_field), intake.changes
        if not texts.count and not changes.removed_rows:
            if self._held is None:
                raise source.empty()
            return before, changes
        after = dataclasses.replace(
            before,
            language=before.language or self._language_of(texts),
            edition=before.edition + 1,
            rows=before.rows + texts.count,
            texts=before.texts + texts.count - len(changes.removed_rows),
            next_number=intake.next_number,
        )
        self._workspace.repairing(lambda: self._write(after, texts, changes, source.token_lists))
        after = self._publish(after)
        if changes.replaced and source.files and not before.id_field:
            warn(
                f"{changes.replaced:,} text(s) took the place of others from the same file and "
                "line; if a file is not the one that was indexed before, give it another name"
            )
        return after, changes

    def _settings(self, addition: Addition) -> Manifest:
        """The manifest to add to. An index keeps its model, its language and its kind of id."""
        place, model = self._output.place, _digest_of(self._model)
        language = "" if addition.language is None else language_named(addition.language)
        id_field = None if addition.id_field is None else str(addition.id_field)
        text_field = addition.reading.text_field
        if self._held is None:
            return Manifest(model, language, id_field, text_field)
        held = self._held.manifest
        if model != held.model:
            raise UsageError(
                f"{place} was made with another model; add to it with {place / MODEL_FILE} as "
                "the model, or index all the texts in a new folder"
            )
        if language not in ("", held.language):
            raise UsageError(
                f"the language of {place} is {held.language}; leave out `language`, or index all "
                "the texts in a new folder"
            )
        if held.id_field:  # then every corpus is a table, and most likely has the same columns
            id_field, text_field = id_field or held.id_field, text_field or held.text_field
        elif id_field:
            raise UsageError(
                f"{place} was made without `id_field`, so its ids cannot be matched with these; "
                "leave it out, or index all the texts in a new folder"
            )
        return dataclasses.replace(held, id_field=id_field, text_field=text_field)

    def _language_of(self, texts: NewTexts) -> str:
        """The model's frequent words decide where there is too little text to tell."""
        frequent = self._model.words.vocabulary.words[:_FREQUENT_WORDS]
        return language_of(" ".join([texts.sample, *frequent]))

    def _source(self, corpus: Any, reading: Reading) -> Source:
        is_source = isinstance(corpus, Source)
        source = corpus if is_source else Source(corpus, reading, self._output.place.url)
        if store := self._parts._contents.location:  # a folder of texts may hold the model too
            inside = os.path.join(store, "")
            source.files = [file for file in source.files if not file.url.startswith(inside)]
        source.check_script(self._model.words.vocabulary.rules.tokenizer)
        return source

    def _read(self, source: Source, intake: Intake, id_field: str | None) -> NewTexts:
        folder, notes = self._output.work / "texts", Notes()
        block_bytes = min(self._workspace.resources.budget.block_bytes, LARGEST_TEXT_BLOCK)
        with progress.step("read"):
            incoming = intake.sort(source.records(notes, [id_field] if id_field else []))
            texts = NewTexts.set_aside(incoming, folder, block_bytes, self._model.dim)
        source.check_unchanged()
        notes.warn()
        return texts

    def _write(
        self, manifest: Manifest, texts: NewTexts, changes: Changes, token_lists: bool
    ) -> None:
        """Stage the new edition, and with the first one the model."""
        workspace, model, held = self._workspace, self._model, self._held
        staged = self._output.staged
        staged.remove()
        # The new texts and vectors lie twice on the disk for a while, and so does the old edition.
        new_bytes = texts.size + 4 * model.dim * texts.count
        held_bytes = held.folder.size() if held else 0
        check_disk("the index", 2 * new_bytes + held_bytes, staged.free_space())
        vectors = text_vectors(workspace, texts, model, manifest.model, token_lists)
        stemmer = Stemmer(manifest.language, model.words.vocabulary.rules)
        words = word_index(workspace, texts, stemmer, held, changes.removed_rows)
        with progress.step("save"):
            old: Iterator[EditionRows] = iter(())
            if held:
                old = held.rows_without(np.sort(np.array(changes.removed_rows, np.int64)))
            elif not self._is_temporary:
                with staged.writing(MODEL_FILE) as stream:
                    self._parts._write_portable(stream)
            rows = itertools.chain(old, new_rows(texts, vectors))
            write_rows(staged / manifest.edition_name, rows, manifest.rows, model.dim)
            copy_words(words, staged / manifest.edition_name / WORDS)

    def _publish(self, manifest: Manifest) -> Manifest:
        """Move the staged files in beside the current ones, and only then replace the manifest."""
        place, staged = self._output.place, self._output.staged
        checksums = checksums_below(staged)
        if self._held:
            checksums[MODEL_FILE] = self._held.manifest.checksums[MODEL_FILE]
        self._output.claim.confirm()
        for name in staged.names():
            (place / name).remove()  # a killed run may have come this far
            (staged / name).move_to(place / name)
        manifest = dataclasses.replace(manifest, checksums=checksums)
        manifest.write(place)
        self._held = None  # Windows cannot remove what is mapped
        return manifest


def _held_edition(output: Output) -> Edition | None:
    """What the folder holds, or None if it is free for a new index."""
    place, names = output.place, output.place.names()
    if (output.work / _FIRST_RUN).exists() and MANIFEST not in names:
        return None
    if is_index(place):
        return Edition.current(place)
    if any(not name.startswith(".") for name in names):
        raise UsageError(f"{place} holds other files, and is not an index; choose another output")
    output.work.write_json(_FIRST_RUN, {})
    return None


def _digest_of(model: TextModel) -> str:
    """The same for a model in a store and in a portable file."""
    words = model.words
    checksum = hashlib.sha256(repr([words.vocabulary.rules.tokenizer, words.keys()]).encode())
    for block in words.blocks():
        checksum.update(np.ascontiguousarray(block, "<f4").data)
    return checksum.hexdigest()[:20]


def remove_old_editions(place: Folder, manifest: Manifest) -> None:
    for name in place.names():
        number = name.removeprefix(EDITION_PREFIX)
        if number != name and number.isdecimal() and int(number) < manifest.edition:
            # On Windows a reader may hold some files. A later addition removes those.
            shutil.rmtree((place / name).system_path, ignore_errors=True)
