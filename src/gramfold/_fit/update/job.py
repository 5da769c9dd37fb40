"""`update`: add text to a stored model and keep its axes, or repair it from its stored text."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Unpack

from gramfold._base import progress
from gramfold._base.errors import DamageError, GramfoldError, UsageError, warn
from gramfold._base.progress import showing
from gramfold._base.table import listed, quoted
from gramfold._engine.arrays import digest
from gramfold._engine.stage import Stage
from gramfold._fit.build import warn_of_shortfalls
from gramfold._fit.pipeline import fit_model, vocabulary_of
from gramfold._fit.session import Running, Session, model_record, open_session
from gramfold._fit.start import Start
from gramfold._fit.update.alignment import cosine_with_origin, movement, origin_stage
from gramfold._fit.update.new_text import NewText, check_overlap, store_new_text
from gramfold._model.ids import new_ranks, segments_of
from gramfold._model.migrate import current_segment, warn_of_lost_words
from gramfold._model.model import Model, load
from gramfold._model.stack import Stack
from gramfold._model.store import CorpusRecord, ModelRecord, Store, check_model_name
from gramfold._text.readers.options import Reading, ReadingOptions
from gramfold._text.source import Source
from gramfold._text.survey import Corpus
from gramfold._text.tokenizers import check_breaker_version

_FAR_MOVED = 0.95  # a median cosine below which what was saved from a model fits it badly


def update(
    store: str | os.PathLike[str],
    corpus: Any,
    model: str | None = None,
    name: str | None = None,
    overwrite: bool = False,
    *,
    memory_limit: str | int | None = None,
    progress: bool | None = None,
    **reading: Unpack[ReadingOptions],
) -> Model:
    """Add text to a model, without its old files. Vectors from before and after stay comparable.

    Parameters
    ----------
    store : a path or fsspec URL.
    corpus : the new text, in any form that `build` takes. What the model holds is skipped.
        With None, the model is only checked, and repaired from the text in its store.
    model : the model to start from, where the store holds several.
    name : the new model's name. The old model then stays as it is.
    overwrite : replace the old model. If `name` is taken, the text is added to that model,
        unless `model` names another to start from.
    memory_limit, progress : as for `build`.
    **reading : `encoding`, `errors`, `text_field`, `exclude`, `drop` and `paragraphs`. Those that
        are not given are the model's own.

    Returns
    -------
    Model
        The updated model. Its `info()["corpus"]["update"]` says how far the old words moved.
    """
    job = Update.of(store, corpus, model, name, overwrite, reading)
    with showing(progress):
        return job.run(Running(memory_limit=memory_limit))


@dataclass(frozen=True)
class Update:
    source: Source
    store: Store
    model: str | None  # as the user named it
    old_name: str
    name: str
    overwrite: bool
    has_text: bool

    @classmethod
    def of(
        cls,
        location: str | os.PathLike[str],
        corpus: Any,
        model: str | None,
        name: str | None,
        overwrite: bool,
        reading: Mapping[str, Any],
    ) -> "Update":
        store, has_text = Store.open(location), corpus is not None
        old_name = _model_to_update(store, model, name, overwrite)
        name = old_name if name is None else check_model_name(name)
        if not has_text and (name != old_name or overwrite or any(reading.values())):
            raise UsageError(
                "give the text to add; without it, update only repairs a model, and takes no "
                "`name`, `overwrite=True` or reading flag"
            )
        if has_text and name == old_name and not overwrite:
            raise UsageError(
                f"give the updated model a new `name`, or pass `overwrite=True` to replace "
                f"{old_name!r}"
            )
        record = store.model_record(old_name)
        chosen = Reading.of(reading, record.corpus.reading)
        source = Source(corpus if has_text else iter(()), chosen, store.root.url)
        source.check_script(record.recipe.tokenizer)
        check_breaker_version(record.versions)
        return cls(source, store, model, old_name, name, overwrite, has_text)

    def run(self, running: Running) -> Model:
        with open_session(self.source, self.store, running) as session:
            if _model_to_update(self.store, self.model, self.name, self.overwrite) != self.old_name:
                raise UsageError(f"{self.store.root} has just gained a model; repeat the command")
            try:
                self._run(session)
            except DamageError as error:
                if error.stage:  # so that a repeat reads this stage whole, and repairs it
                    self.store.note_damage(error.stage)
                raise
        return load(self.store.root.url, self.name)

    def _run(self, session: Session) -> None:
        workspace, record = session.start_workers(), self._whole_record(session)
        if not self.has_text:
            return
        earlier = Stack.from_record(self.store, record)
        rules, held = session.rules(record.recipe), segments_of(earlier.vocabulary)
        new = workspace.repairing(
            lambda: store_new_text(workspace, session.corpus, rules, held), record.stage_names
        )
        if new is None:
            if self.name != self.old_name and not self._is_done(record.corpus):
                session.save_model(self.name, record, None, extends=self.old_name)
        elif not self._is_done(_joined(record.corpus, new.corpus)):
            self._add(session, record, earlier, new)

    def _whole_record(self, session: Session) -> ModelRecord:
        """The old model's record, once all its stages are whole."""
        store, name, workspace = self.store, self.old_name, session.workspace
        record, thorough = store.model_record(name), not self.has_text
        damaged = [stage for stage in record.stage_names if store.damage(stage, thorough)]
        if not damaged:
            return record
        for stage in damaged:
            store.note_damage(stage)
        if record.start in damaged:
            raise GramfoldError(
                f"the stored start of {name!r} is damaged: {store.damage(record.start)[0].problem}"
                ". To store it again, build any text into this store with the same `start` and "
                "another `name`"
            )
        whole = [current_segment(store.stage(s)) for s in record.segments if s not in damaged]
        if self.has_text and len(whole) < len(record.segments):
            store_new_text(workspace, session.corpus, session.rules(record.recipe), whole)
        for number, segment in enumerate(record.segments):
            if segment in damaged and (found := store.damage(segment)):
                batch = f"update number {number}" if number else "build"
                raise GramfoldError(
                    f"the stored text of {name!r} is damaged: {found[0].problem}. To store it "
                    f"again, give gramfold update --overwrite the files of the model's {batch}; "
                    "or build a new model"
                )
        progress.say(f"repairing {name} from its stored text")
        kept = [*record.segments, record.start or ""]
        repaired = workspace.repairing(lambda: _fit_again(session, record), kept)
        workspace.claim.confirm()
        store.save_model(name, repaired)
        return repaired

    def _is_done(self, corpus: CorpusRecord) -> bool:
        """Whether the new name has this very model already. Another model there is refused."""
        record = self.store.find_model(self.name)
        if self.overwrite or record is None:
            return False
        old = self.store.model_record(self.old_name)
        is_same_text = record.corpus.fingerprint == corpus.fingerprint
        if not is_same_text or record.recipe != old.recipe:
            raise UsageError(
                f"{self.store.root} already has another model {self.name!r}; pass `overwrite=True` "
                f"to add the text to that model, or choose another `name` to add it to "
                f"{self.old_name!r}"
                if self.model is None
                else f"{self.store.root} already has another model {self.name!r}; choose another "
                "`name`, or pass `overwrite=True` to drop that model with its text"
            )
        if any(self.store.damage(name, thorough=False) for name in record.stage_names):
            return False
        progress.say(f"{self.name} is already built")
        return True

    def _add(self, session: Session, record: ModelRecord, earlier: Stack, new: NewText) -> None:
        workspace, recipe = session.workspace, record.recipe
        segments = [*segments_of(earlier.vocabulary), new.segment]
        warn_of_lost_words(segments[0].stage)
        check_overlap(new.segment, earlier.vocabulary, workspace.resources.budget)

        def work() -> tuple[Stack, Stage]:
            vocabulary = vocabulary_of(workspace, segments, recipe)
            stack = fit_model(workspace, recipe, vocabulary, earlier=earlier)
            origin = record.stages.get("origin")
            return stack, self.store.stage(origin) if origin else origin_stage(workspace, earlier)

        stack, origin = workspace.repairing(work, [*record.stage_names, new.segment.stage.name])
        changes = {"of": self.old_name, **_changes(stack, earlier, origin, record)}
        described = replace(_joined(record.corpus, new.corpus), update=changes)
        updated = model_record(recipe, described, stack)
        updated.stages["origin"] = origin.name
        session.save_model(self.name, updated, new.corpus, extends=self.old_name)
        warn_of_shortfalls(stack)
        _warn_of_lost_terms(stack, earlier)
        _warn_of_drift(**changes["since_first"])


def _fit_again(session: Session, record: ModelRecord) -> ModelRecord:
    """Repeat a model's build and its updates. Stages that are whole are found by their keys."""
    workspace, store, recipe = session.workspace, session.store, record.recipe
    segments = [current_segment(store.stage(name)) for name in record.segments]
    start = None
    if record.start and record.start_weight is not None:
        start = Start.stored(store.stage(record.start), record.start_weight)
    stacks: list[Stack] = []
    for count in range(1, len(segments) + 1):
        vocabulary = vocabulary_of(workspace, segments[:count], recipe)
        wanted = recipe if count == len(segments) else replace(recipe, terms=(), resamples=0)
        earlier = stacks[-1] if stacks else None
        stacks.append(fit_model(workspace, wanted, vocabulary, earlier=earlier, start=start))
    fitted = stacks[-1].to_record()
    if record.corpus.update and "origin" in record.stages:
        updates = record.corpus.update["since_first"]["updates"]
        fitted["stages"]["origin"] = origin_stage(workspace, stacks[-1 - updates]).name
    return replace(record, **fitted)


def _model_to_update(store: Store, model: str | None, name: str | None, overwrite: bool) -> str:
    """Unless the user names both, a model is only ever replaced by an update of itself."""
    names = store.model_names()
    if model is None and overwrite and name in names:
        return str(name)
    # A finished update leaves two models. Repeating its command must not ask which is meant.
    others = [each for each in names if each != name]
    return others[0] if model is None and len(others) == 1 else store.choose_model(model)


def _changes(stack: Stack, earlier: Stack, origin: Stage, record: ModelRecord) -> dict[str, Any]:
    before, after = earlier.vocabulary.summary, stack.vocabulary.summary
    stayed = int((new_ranks(earlier.vocabulary, stack.vocabulary) >= 0).sum())
    updates = (record.corpus.update or {}).get("since_first", {}).get("updates", 0)
    return {
        "added_tokens": after["tokens"] - before["tokens"],
        "new_words": after["words"] - stayed,
        "moved": movement(stack, earlier),
        "since_first": {"updates": updates + 1, "median_cosine": cosine_with_origin(stack, origin)},
    }


def _joined(stored: CorpusRecord, corpus: Corpus) -> CorpusRecord:
    """The record of the old and the new text together. It keeps the old reading options."""
    added = [corpus.fingerprint, corpus.reading.record()]
    return replace(
        stored,
        fingerprint=digest([stored.fingerprint, added]),
        signature=None,
        files=stored.files + len(corpus.files),
        bytes=stored.bytes + sum(file.size for file in corpus.files),
    )


def _warn_of_lost_terms(stack: Stack, earlier: Stack) -> None:
    if not (stack.terms and earlier.terms):
        return
    before, after = (each.array("keys")[:].tolist() for each in (earlier.terms, stack.terms))
    if lost := sorted(set(before) - set(after)):
        warn(
            f"{len(lost):,} of the {len(before):,} terms are no longer terms with the new text: "
            f"{listed(map(quoted, lost))}. To keep a fixed set, build with `terms`"
        )


def _warn_of_drift(updates: int, median_cosine: float | None) -> None:
    if updates > 1 and median_cosine is not None and median_cosine < _FAR_MOVED:
        warn(
            f"after {updates} updates, the vectors have a median cosine of {median_cosine:.2f} "
            "with the first model's; embed again what you saved from that model"
        )
