"""`build`: check what was asked, decide whether there is work, do it, and record the model."""

import contextlib
import os
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gramfold._base.errors import DamageError, UsageError, warn
from gramfold._base.progress import say, showing
from gramfold._base.recipe import PRESETS, Recipe, differences, real_number
from gramfold._base.types import Array
from gramfold._engine import local
from gramfold._engine.folder import Folder
from gramfold._engine.stage import Stage
from gramfold._engine.urls import canonical
from gramfold._fit.pipeline import fit_model, refuse_idle_settings
from gramfold._fit.session import Running, Session, model_record, open_session
from gramfold._fit.start import DEFAULT_WEIGHT, Start, start_stage, wanted_start
from gramfold._fit.svd_layers import check_rank
from gramfold._fit.terms import listed_terms
from gramfold._model.describe import about_resamples, about_start
from gramfold._model.loading import is_imported, store_at
from gramfold._model.migrate import as_released, lacks_documents
from gramfold._model.model import Model, load
from gramfold._model.stack import Stack, StoredLayer
from gramfold._model.store import CorpusRecord, ModelRecord, Store, check_model_name
from gramfold._model.vector_files import VectorSource, keyed_blocks, vector_source
from gramfold._text.readers.options import OPTIONS, Notes, Reading
from gramfold._text.readers.tables import read_table
from gramfold._text.source import Source
from gramfold._text.tokenizers import fitting_tokenizer

DEFAULT_RECIPE = "refined"
_TIE = 1e-6  # singular values that differ by less are equal, as far as float32 entries can tell
_TINY_TEXT = 2000  # bytes
_HASHED_HERE = 2**30  # up to this size, reading the corpus again beats starting a cluster


def build(
    corpus: Any,
    store: str | os.PathLike[str],
    recipe: str | os.PathLike[str] | Recipe | None = None,
    *,
    name: str | None = None,
    overwrite: bool = False,
    start: Any = None,
    start_weight: float | None = None,
    inputs: str = "auto",
    solver: str = "auto",
    memory_limit: str | int | None = None,
    progress: bool | None = None,
    **options: Any,
) -> Model:
    """Build a model into a store, on the active Dask client or else on threads.

    Finished stages are reused, and an interrupted build goes on where it stopped.

    Parameters
    ----------
    corpus : a path, glob or URL, or a list of them; or lines or token lists in an iterable,
        a pandas Series or a Dask bag.
    store : a path or fsspec URL.
    recipe : a preset's name, a TOML file or a `Recipe`. By default it is that of the model
        which the store already holds, or else "refined".
    name : the model's name in the store; by default the recipe's.
    overwrite : replace a model of that name that has other settings.
    start : pretrained word vectors, as anything that `load` opens, or a `Model`. The word vectors
        then lie in their space, and have their dimensions.
    start_weight : how much the start counts, from 0 to 1, which leaves it as it is; by default 0.5.
    inputs : "auto", "stored" or "implicit".
    solver : "auto", "gram", "tsqr" or "randomized".
    memory_limit : memory for one task, such as "1GB"; by default what the workers have.
    progress : show the stages on stderr; by default in a terminal or a notebook.
    **options : how to read files (`encoding`, `errors`, `text_field`, `exclude`, `drop` and
        `paragraphs`), and any key of `Recipe`, or of `Layer` for the top layer. `terms` may also
        be the path of a file with a term on each line.

    Returns
    -------
    Model
        The model as it lies in the store.
    """
    job = BuildJob.of(corpus, store, recipe, name, overwrite, options, start, start_weight)
    with showing(progress):
        model = job.run(Running(solver, inputs, memory_limit))
        for line in remarks(model, model.info()):
            say(line)
    return model


def remarks(model: Model, info: dict[str, Any]) -> list[str]:
    """What was done unasked to a model's latest text, and what its start gave."""
    notes = model._contents.stages_for("a summary").vocabulary.summary["notes"]
    reading = Notes([notes]).summary()
    lines = [f"{reading[0].upper()}{reading[1:]}."] if reading else []
    return lines + about_start(info) + about_resamples(info)


@dataclass(frozen=True)
class BuildJob:
    source: Source
    store: Store
    recipe: Recipe
    name: str
    overwrite: bool
    is_dim_explicit: bool
    is_tokenizer_open: bool  # nobody chose one, so the text decides
    is_min_count_open: bool  # only a preset chose it
    start: "_GivenStart | None"

    @classmethod
    def of(
        cls,
        corpus: Any,
        location: str | os.PathLike[str],
        recipe: str | os.PathLike[str] | Recipe | None,
        name: str | None,
        overwrite: bool,
        options: dict[str, Any],
        start: Any = None,
        start_weight: float | None = None,
    ) -> "BuildJob":
        reading = Reading.of({key: value for key, value in options.items() if key in OPTIONS})
        overrides = {key: value for key, value in options.items() if key not in OPTIONS}
        terms, store = overrides.get("terms"), Store(location)
        if isinstance(terms, os.PathLike) or (isinstance(terms, str) and terms != "auto"):
            overrides["terms"] = _read_terms(terms)
        if recipe is None:
            recipe, name = _default_recipe(store, name, overwrite)
        chosen = Recipe.load(recipe)
        name = check_model_name(chosen.name if name is None else name)
        repeats = recipe in PRESETS and not overwrite and store.exists()
        if repeats and (stored := _readable_record(store, name)):
            chosen = as_released(chosen, stored.versions)
        chosen = chosen.replace(**overrides)
        source = Source(corpus, reading, store.root.url)
        if source.token_lists and "tokenizer" not in overrides:  # queries must not split either
            chosen = replace(chosen, tokenizer="whitespace")
        is_open = chosen.tokenizer == "standard" and "tokenizer" not in overrides
        listed_terms(chosen)  # refuses a bad list before any work
        given = _GivenStart.of(start, start_weight, chosen, source)
        chosen_by = "dim" in overrides, is_open, recipe in PRESETS and "min_count" not in overrides
        return cls(source, store, chosen, name, overwrite, *chosen_by, given)

    def run(self, running: Running) -> Model:
        refuse_idle_settings(self.recipe, running.solver, running.inputs, self.start is not None)
        with open_session(self.source, self.store, running) as session:
            stored = None if self.overwrite else _readable_record(self.store, self.name)
            job = self._with_tokenizer(session, stored) if self.is_tokenizer_open else self
            job = job._with_min_count(session) if self.is_min_count_open else job
            if stored and job._is_built(session, stored) and self._was_built_by(running, stored):
                say(f"{self.name} is already built")
            else:
                stack = session.workspace.repairing(lambda: job._build_stack(session))
                record = model_record(job.recipe, _described(session), stack)
                start_file = self.start.source.file if self.start else None
                session.save_model(self.name, record, session.corpus, start=start_file)
                warn_of_shortfalls(stack)
        return load(self.store.root.url, self.name)

    def _with_tokenizer(self, session: Session, stored: ModelRecord | None) -> "BuildJob":
        """A repeated build keeps the tokeniser that was the default for its text."""
        if stored and stored.recipe.tokenizer in ("standard", "turkish", "prose", "words"):
            tokenizer = stored.recipe.tokenizer
        else:
            session.start_workers()
            tokenizer = fitting_tokenizer(self.source.sample(session.files))
        return replace(self, recipe=self.recipe.replace(tokenizer=tokenizer))

    def _with_min_count(self, session: Session) -> "BuildJob":
        """A preset's minimum would leave a few sentences with nothing but "the"."""
        if self.recipe.min_count == 1 or self.source.collection is not None:
            return self
        if sum(file.size for file in session.files) > _TINY_TEXT:
            return self
        say("the text is very short, so every word is kept")
        return replace(self, recipe=self.recipe.replace(min_count=1))

    def _was_built_by(self, running: Running, record: ModelRecord) -> bool:
        """Whether the stored model took the solver and the inputs that are asked for."""
        for layer, roles in zip(record.recipe.layers, record.layers, strict=True):
            solver = self.store.stage(roles["svd"]).summary["solver"]
            if not layer.sweeps and running.solver not in ("auto", solver):
                return False
            inputs = "stored" if "inputs" in roles else "implicit"
            if layer.span > 1 and running.inputs not in ("auto", inputs):
                return False
        return True

    def _build_stack(self, session: Session) -> Stack:
        start = None
        if self.start:  # first, so that a faulty file is refused before the text is read
            stage = start_stage(session.workspace, self.start.source, self.recipe.keep_case)
            start = Start.stored(stage, self.start.weight)
        vocabulary, strict = session.vocabulary(self.recipe), self.is_dim_explicit
        return fit_model(session.workspace, self.recipe, vocabulary, strict, start=start)

    def _is_built(self, session: Session, record: ModelRecord) -> bool:
        """Whether the stored model is this very one, and whole. Another one is refused."""
        stored = record.corpus
        changes = differences(record.recipe, self.recipe)
        changes += self.source.reading.differences(stored.reading.record())
        changes += _start_differences(record, self.start)
        if not changes and not self._is_same_corpus(session, stored):
            changes = ["it was built from other text"]
        if changes and stored.update:
            raise UsageError(
                f"{self.store.root} already has a model {self.name!r}, to which text was added. "
                "Choose another `name`, or pass `overwrite=True` to drop it with that text. To "
                "repair it, run gramfold update on the store without text"
            )
        if changes:
            raise UsageError(
                f"{self.store.root} already has a model {self.name!r} with other settings "
                f"({'; '.join(changes[:4])}); choose another `name`, or pass `overwrite=True`"
            )
        if any(self.store.damage(name, thorough=False) for name in record.stage_names):
            return False
        if any(lacks_documents(self.store.stage(name)) for name in record.segments):
            raise UsageError(
                f"{self.store.root} already has a model {self.name!r}, but without the PDF files "
                "of its corpus; to read them, choose another `name`, or pass `overwrite=True`"
            )
        if self.is_dim_explicit:
            rank = self.store.stage(record.layers[-1]["svd"]).summary["dim"]
            check_rank(self.recipe.layers[-1], rank)
        return True

    def _is_same_corpus(self, session: Session, stored: CorpusRecord) -> bool:
        # On Windows, an edit that keeps a file's size and time leaves no trace in its signature.
        is_telling = stored.signature and not local.IS_WINDOWS
        if is_telling and stored.signature == session.signature:
            return True
        if sum(file.size for file in session.files) > _HASHED_HERE:
            session.start_workers()
        return session.corpus.fingerprint == stored.fingerprint


def _readable_record(store: Store, name: str) -> ModelRecord | None:
    with contextlib.suppress(DamageError):  # a build writes it again
        return store.find_model(name)
    return None


def _default_recipe(
    store: Store, name: str | None, overwrite: bool
) -> tuple[str | Recipe, str | None]:
    """The recipe and the model's name where no recipe is given: those of a repeated build."""
    names = store.model_names() if store.exists() else []
    if name is None and len(names) == 1:
        name = names[0]
    if name is None or name not in names:
        return DEFAULT_RECIPE, name
    if record := _readable_record(store, name):
        stored = record.recipe
        # A replacement starts from the preset, so that a flag which is left out has no effect.
        return (stored.name if overwrite and stored.name in PRESETS else stored), name
    return (name if name in PRESETS else DEFAULT_RECIPE), name


def _read_terms(path: str | os.PathLike[str]) -> list[str]:
    table = read_table(path, expected="term")
    column = table.column("term") if len(table.names) > 1 else 0
    if not (terms := [cells[column] for _, cells in table.rows if cells[column].strip()]):
        raise UsageError(f"{table.name} lists no terms; give one term on each line")
    return terms


def _described(session: Session) -> CorpusRecord:
    return CorpusRecord(
        fingerprint=session.corpus.fingerprint,
        signature=session.signature,
        files=len(session.corpus.files),
        bytes=sum(file.size for file in session.corpus.files),
        reading=session.corpus.reading,
    )


@dataclass(frozen=True)
class _GivenStart:
    source: VectorSource
    weight: float

    @classmethod
    def of(cls, start: Any, weight: Any, recipe: Recipe, corpus: Source) -> "_GivenStart | None":
        if start is None:
            if weight is not None:
                raise UsageError("`start_weight` needs `start`; name a file of vectors with it")
            return None
        weight = real_number("`start_weight`", DEFAULT_WEIGHT if weight is None else weight, 0, 1)
        if recipe.layers[0].span > 1:
            raise UsageError(
                f"`start` needs a layer of single words, and the recipe {recipe.name!r} has none; "
                "use one such as refined or 2layer"
            )
        source = _source_of(start)
        places = (canonical(file.url) for file in corpus.files if file.version)
        if (file := source.file) and canonical(file.url) in places:
            raise UsageError(
                f"the start {file.name} would also be read as text; move it out of the corpus, or "
                f"add `exclude` {source.name}"
            )
        return cls(source, weight)


def _source_of(start: Any) -> VectorSource:
    if not isinstance(start, Model):
        if is_imported(start):
            return vector_source(start)
        if not (place := Folder.at(start)).exists():
            raise UsageError(
                f"the start {place} does not exist; give the path of a downloaded file"
            )
        if (store := store_at(start)) and len(store.model_names()) > 1:
            raise UsageError(
                f"the start {place} holds several models; export the one to start from as a "
                ".gramfold file"
            )
        start = load(start)
    name, words = start.name, start._word_layer("a start").words
    return VectorSource(name, lambda: keyed_blocks(words.keys, words.table.blocks(), name))


def _start_differences(record: ModelRecord, given: _GivenStart | None) -> list[str]:
    """How a stored model's start differs from the given one, in words."""
    stored = record.start
    if stored is None:
        return ["it has no start"] if given else []
    if given is None:
        return ["it has a start"]
    if record.start_weight != given.weight:
        return [f"start_weight is {record.start_weight}, not {given.weight}"]
    is_same = stored == wanted_start(given.source, record.recipe.keep_case).name
    return [] if is_same else ["it has another start"]


def warn_of_shortfalls(stack: Stack) -> None:
    Notes([stack.vocabulary.summary["notes"]]).warn()
    fewer = []
    for stored in stack.layers:
        layer, dim = stored.settings, stored.stages["svd"].summary["dim"]
        if dim < layer.dim:
            fewer.append(f"{dim} instead of {layer.dim} at span {layer.span}")
        else:  # a corpus that is too small has ties as well, and one warning is enough
            _warn_of_ties(stored)
        _warn_of_unfinished_iterations(stored)
    if fewer:
        warn(f"the corpus is too small for the recipe's dimensions; kept {', '.join(fewer)}")


def _warn_of_ties(stored: StoredLayer[Stage]) -> None:
    values: Array = stored.stages["svd"].array("singular_values")[:]
    equals_next = -np.diff(values) <= _TIE * values[1:]
    if tied := np.count_nonzero(np.r_[equals_next, False] | np.r_[False, equals_next]):
        warn(
            f"{tied} singular values at span {stored.settings.span} are tied, as when lines "
            "share no words. Their dimensions are arbitrary, can differ between runs, and may "
            "leave out others that are as large; give text whose lines have words in common"
        )


def _warn_of_unfinished_iterations(stored: StoredLayer[Stage]) -> None:
    layer, found = stored.settings, stored.stages["svd"].summary
    if found["solver"] == "randomized" and found["residual"] > layer.tolerance:
        warn(
            f"the randomized solver has not converged: its residual is {found['residual']:.1e} "
            f"after {found['passes']} passes, above {layer.tolerance:g}; the last dimensions "
            "are inexact, so consider a lower `dim`"
        )
    rotation = stored.stages.get("rotation")
    if rotation and not rotation.summary["converged"]:
        warn(
            f"{layer.rotation} has not converged in {rotation.summary['iterations']} "
            "iterations; the vectors are usable, but some dimensions may be less focal"
        )
