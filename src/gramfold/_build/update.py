"""`update`: add text to a stored model, and keep its axes."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from gramfold import _progress
from gramfold._build.record import model_record, save_model
from gramfold._build.session import Running, Session, open_session
from gramfold._build.shortfalls import warn_of_shortfalls
from gramfold._corpus.files import File
from gramfold._corpus.reading import Reading
from gramfold._corpus.source import Source
from gramfold._errors import UsageError, warn
from gramfold._model.model import Model
from gramfold._recipe import from_mapping
from gramfold._update.alignment import movement
from gramfold._text.ids import is_format_1
from gramfold._text.ids import new_ranks
from gramfold._text.ids import places_of
from gramfold._text.ids import segments_of
from gramfold._update.overlap import held_places
from gramfold._text.segment import segment_stage
from gramfold._stack.stack import Stack
from gramfold._text.survey import Corpus
from gramfold._text.survey import survey
from gramfold._build.pipeline import fit_model, vocabulary_of
from gramfold._engine.records import digest
from gramfold._engine.records import stage_names
from gramfold._engine.stage import Stage
from gramfold._store.store import Store, check_model_name

# Shares of text that the model holds already. Quotations and stock phrases stay below the first.
_NOTABLE_OVERLAP, _REFUSED_OVERLAP = 0.1, 0.5


def update(
    store: str | os.PathLike[str],
    corpus: Any,
    model: str | None = None,
    name: str | None = None,
    overwrite: bool = False,
    *,
    encoding: str | None = None,
    errors: str = "strict",
    text_field: str | None = None,
    exclude: str | Sequence[str] = (),
    drop: str | Sequence[str] = (),
    paragraphs: bool = False,
    memory_limit: str | int | None = None,
    progress: bool | None = None,
) -> Model:
    """Add text to a model, without its old files. Vectors from before and after stay comparable.

    `info()["corpus"]["update"]` of the result says how far the old words moved.

    Parameters
    ----------
    store : a path or fsspec URL.
    corpus : the new text, in any form that `build` takes. Files that the model holds are skipped.
    model : the model to start from, where the store holds several.
    name : the new model's name. The old model then stays as it is.
    overwrite : replace the old model, or with `name` another model of that name.
    encoding, errors, text_field, exclude, drop, paragraphs : how to read files. If none is given,
        they are read as the model's own text was.
    memory_limit, progress : as for `build`.
    """
    reading = Reading(encoding, errors, text_field, exclude, drop, paragraphs)
    job = Update.of(store, corpus, model, name, overwrite, reading)
    with _progress.showing(progress):
        return job.run(Running(memory_limit=memory_limit))


@dataclass(frozen=True)
class Update:
    source: Source
    store: Store
    old_name: str
    name: str
    overwrite: bool

    @classmethod
    def of(
        cls,
        location: str | os.PathLike[str],
        corpus: Any,
        model: str | None,
        name: str | None,
        overwrite: bool,
        reading: Reading,
    ) -> "Update":
        store = Store.open(location)
        old_name = _model_to_update(store, model, name)
        if name in (None, old_name) and not overwrite:
            raise UsageError(
                f"give the updated model a new --name, or pass --overwrite to replace {old_name!r}"
            )
        is_inherited = reading == Reading()
        if is_inherited:
            reading = Reading.from_record((store.model_record(old_name) or {})["corpus"])
        source = Source(corpus, reading, store.root.url, check_options=not is_inherited)
        name = old_name if name is None else check_model_name(name)
        return cls(source, store, old_name, name, overwrite)

    def run(self, running: Running) -> Model:
        with open_session(self.source, self.store, running) as session:
            record = self.store.model_record(self.old_name) or {}
            earlier = Stack.from_record(self.store, record, from_mapping(record["recipe"]))
            session.start_workers()
            corpus = _without_held_files(session.corpus, record, earlier)
            if not corpus.files:
                if self.name != self.old_name and not self._is_done(record["corpus"]):
                    save_model(session, self.name, record, self.old_name)
            elif not self._is_done(described := _joined(record["corpus"], corpus)):
                self._add(session, record, earlier, corpus, described)
        return Model(self.store.root.url, self.name)

    def _is_done(self, corpus: dict[str, Any]) -> bool:
        """Whether the new name has this very model already. Another model there is refused."""
        record = self.store.model_record(self.name)
        if self.overwrite or record is None:
            return False
        old = self.store.model_record(self.old_name) or {}
        is_same_text = record["corpus"]["fingerprint"] == corpus["fingerprint"]
        if not is_same_text or from_mapping(record["recipe"]) != from_mapping(old["recipe"]):
            raise UsageError(
                f"{self.store.root} already has another model {self.name!r}; choose another "
                "--name, or pass --overwrite"
            )
        if any(self.store.damage(name, thorough=False) for name in stage_names(record)):
            return False
        _progress.say(f"{self.name} is already built")
        return True

    def _add(
        self,
        session: Session,
        record: dict[str, Any],
        earlier: Stack,
        corpus: Corpus,
        described: dict[str, Any],
    ) -> None:
        workspace, recipe = session.workspace, from_mapping(record["recipe"])
        _warn_of_lost_words(earlier.vocabulary)

        def work() -> Stack:
            segment = segment_stage(workspace, corpus, session.rules(recipe))
            with _progress.step("look for text that the model holds"):
                held = held_places(segment, earlier.vocabulary, workspace.resources.budget)
            _check_overlap(held, len(segment.array("ids")), places_of(earlier.vocabulary))
            segments = [*segments_of(earlier.vocabulary), segment]
            vocabulary = vocabulary_of(workspace, segments, recipe)
            return fit_model(workspace, recipe, vocabulary, earlier=earlier)

        # The old model's stages cannot be made again without its text, so none is dropped.
        stack = workspace.repairing(work, kept=stage_names(record))
        stayed = int((new_ranks(earlier.vocabulary, stack.vocabulary) >= 0).sum())
        described["update"] = {
            "of": self.old_name,
            "added_tokens": stack.vocabulary.summary["tokens"] - earlier.vocabulary.summary["tokens"],
            "new_words": stack.vocabulary.summary["words"] - stayed,
            "moved": movement(stack, earlier),
        }
        save_model(session, self.name, model_record(recipe, described, stack), self.old_name)
        warn_of_shortfalls(stack)


def _model_to_update(store: Store, model: str | None, name: str | None) -> str:
    """A finished update leaves two models. Repeating its command must not ask which is meant."""
    others = [each for each in store.model_names() if each != name]
    return others[0] if model is None and len(others) == 1 else store.choose_model(model)


def _without_held_files(corpus: Corpus, record: dict[str, Any], earlier: Stack) -> Corpus:
    segments = [each for each in segments_of(earlier.vocabulary) if not is_format_1(each)]
    held = {each for segment in segments for each in segment.array("file_fingerprints")[:]}
    # Format 1 knows only the fingerprint of its whole corpus.
    is_all_held = corpus.fingerprint == record["corpus"]["fingerprint"]
    new: list[File] = []
    skipped: list[File] = []
    for file, fingerprint in zip(corpus.files, corpus.file_fingerprints, strict=True):
        (skipped if is_all_held or fingerprint in held else new).append(file)
    if not skipped:
        return corpus
    names = ", ".join(file.name for file in skipped[:5])
    names += " and more" if len(skipped) > 5 else ""
    outcome = "" if new else "; there is nothing to add"
    warn(f"skipped {len(skipped):,} file(s) that the model already holds: {names}{outcome}")
    return survey(new, corpus.reading)


def _joined(stored: dict[str, Any], corpus: Corpus) -> dict[str, Any]:
    """The record of the old and the new text together. It keeps the old reading options."""
    added = [corpus.fingerprint, corpus.reading.key_fields()]
    return stored | {
        "fingerprint": digest([stored["fingerprint"], added]),
        "signature": None,
        "files": stored["files"] + len(corpus.files),
        "bytes": stored["bytes"] + sum(file.size for file in corpus.files),
    }


def _check_overlap(held: float, new_places: int, old_places: int) -> None:
    share = min(held / new_places, 1)
    if held >= _REFUSED_OVERLAP * min(new_places, old_places):
        raise UsageError(
            f"the model already holds about {share:.0%} of this text, which would be counted "
            "twice. A file may have grown, or been packed or joined with others; give only the "
            "new part, or build a new model from all the text"
        )
    if share >= _NOTABLE_OVERLAP:
        warn(f"about {share:.0%} of the new text repeats passages that the model already holds")


def _warn_of_lost_words(vocabulary: Stage) -> None:
    first = segments_of(vocabulary)[0]
    if is_format_1(first) and (lost := first.summary["types"] - first.summary["words"]):
        uses = first.summary["tokens"] - int(first.array("counts")[:].sum())
        warn(
            f"this model's first text was stored in format 1, without its {lost:,} rarest words "
            f"({uses / first.summary['tokens']:.1%} of its tokens). Their uses there cannot count, "
            "so fewer of them enter the vocabulary than in a full build. To avoid that, build the "
            "model again from its text into a new store"
        )
