"""`build`: decide whether there is anything to do, do it, and record the model."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from gramfold import _progress
from gramfold._build.pipeline import fit_model
from gramfold._build.record import model_record, save_model
from gramfold._build.session import (
    Running,
    Session,
    open_session,
    with_token_rules,
)
from gramfold._build.shortfalls import warn_of_shortfalls
from gramfold._build.starting import GivenStart, start_differences
from gramfold._corpus.reading import Reading
from gramfold._corpus.source import Source
from gramfold._corpus.tables import read_table
from gramfold._engine.workspace import Kind
from gramfold._errors import DamageError, UsageError
from gramfold._files import local
from gramfold._layers.decomposition import check_rank
from gramfold._model.describe import about_start
from gramfold._model.model import Model
from gramfold._pretrained.start import Start, start_stage
from gramfold._recipe import Recipe, differences, from_mapping
from gramfold._stack.stack import Stack
from gramfold._store.store import Store, check_model_name, stage_names
from gramfold._terms.stage import listed_terms

_HASHED_HERE = 2**30  # up to this size, reading the corpus again beats starting a cluster


def build(
    corpus: Any,
    store: str | os.PathLike[str],
    recipe: str | os.PathLike[str] | Recipe = "2layer",
    *,
    name: str | None = None,
    overwrite: bool = False,
    start: Any = None,
    start_weight: float | None = None,
    encoding: str | None = None,
    errors: str = "strict",
    text_field: str | None = None,
    exclude: str | Sequence[str] = (),
    drop: str | Sequence[str] = (),
    paragraphs: bool = False,
    inputs: str = "auto",
    solver: str = "auto",
    memory_limit: str | int | None = None,
    progress: bool | None = None,
    **overrides: Any,
) -> Model:
    """Build a model into a store, on the active Dask client or else on threads.

    Finished stages are reused, and an interrupted build goes on where it stopped.

    Parameters
    ----------
    corpus : a path, glob or URL, or a list of them; or lines or token lists in an iterable,
        a pandas Series or a Dask bag.
    store : a path or fsspec URL.
    recipe : a preset's name, a TOML file or a `Recipe`.
    name : the model's name in the store; by default the recipe's.
    overwrite : replace a model of that name that has other settings.
    start : pretrained word vectors, as anything that `load` opens, or a `Model`. The word vectors
        then lie in their space, and have their dimensions.
    start_weight : how much the start counts, from 0 to 1, which leaves it as it is; by default 0.5.
    encoding, errors, text_field, exclude, drop, paragraphs : how to read files.
    inputs : "auto", "stored" or "implicit".
    solver : "auto", "gram", "tsqr" or "randomized".
    memory_limit : memory for one task, such as "1GB"; by default what the workers have.
    progress : show the stages on stderr; by default in a terminal or a notebook.
    **overrides : any key of `Recipe`, or of `Layer` for the top layer. `terms` may also be
        the path of a file with a term on each line.
    """
    reading = Reading(encoding, errors, text_field, exclude, drop, paragraphs)
    job = BuildJob.of(corpus, store, recipe, name, reading, overrides, start, start_weight)
    with _progress.showing(progress):
        model = job.run(Running(solver, inputs, memory_limit), overwrite)
        for line in about_start(model.info()) if job.start else []:
            _progress.say(line)
    return model


@dataclass(frozen=True)
class BuildJob:
    source: Source
    store: Store
    recipe: Recipe
    name: str
    is_dim_explicit: bool
    start: GivenStart | None = None

    @classmethod
    def of(
        cls,
        corpus: Any,
        location: str | os.PathLike[str],
        recipe: str | os.PathLike[str] | Recipe,
        name: str | None,
        reading: Reading,
        overrides: dict[str, Any],
        start: Any = None,
        start_weight: float | None = None,
    ) -> "BuildJob":
        terms = overrides.get("terms")
        if isinstance(terms, os.PathLike) or (isinstance(terms, str) and terms != "auto"):
            overrides = overrides | {"terms": _read_terms(terms)}
        chosen = Recipe.load(recipe).replace(**overrides)
        name = check_model_name(chosen.name if name is None else name)
        store = Store(location)
        source = Source(corpus, reading, store.root.url)
        chosen = with_token_rules(chosen, source, "tokenizer" in overrides)
        source.check_script(chosen.tokenizer)
        listed_terms(chosen)  # refuses a bad list before any work
        given = GivenStart.of(start, start_weight, chosen, source)
        return cls(source, store, chosen, name, "dim" in overrides, given)

    def run(self, running: Running, overwrite: bool) -> Model:
        with open_session(self.source, self.store, running) as session:
            if not overwrite and self._is_built(session):
                _progress.say(f"{self.name} is already built")
            else:
                stack = session.start_workers().repairing(lambda: self._build_stack(session))
                record = model_record(self.recipe, _described(session), stack)
                start_file = self.start.source.file if self.start else None
                save_model(session, self.name, record, start=start_file)
                warn_of_shortfalls(stack)
        return Model(self.store.root.url, self.name)

    def _build_stack(self, session: Session) -> Stack:
        start = None
        if self.start:  # first, so that a faulty file is refused before the text is read
            stage = start_stage(session.workspace, self.start.source, self.recipe.keep_case)
            start = Start.stored(stage, self.start.weight)
        vocabulary, strict = session.vocabulary(self.recipe), self.is_dim_explicit
        return fit_model(session.workspace, self.recipe, vocabulary, strict, start=start)

    def _is_built(self, session: Session) -> bool:
        """Whether this very model is there and whole. Another of its name is refused."""
        try:
            record = self.store.model_record(self.name)
        except DamageError:
            return False
        if record is None:
            return False
        stored = record["corpus"]
        changes = differences(from_mapping(record["recipe"]), self.recipe)
        changes += self.source.reading.differences(stored)
        changes += start_differences(record, self.start)
        if not changes and not self._is_same_corpus(session, stored):
            changes = ["it was built from other text"]
        if changes and "update" in stored:
            raise UsageError(
                f"{self.store.root} already has a model {self.name!r}, to which text was added. "
                "Choose another --name, or pass --overwrite to drop it with that text. To repair "
                "it, run gramfold update on the store without text"
            )
        if changes:
            raise UsageError(
                f"{self.store.root} already has a model {self.name!r} with other settings "
                f"({'; '.join(changes[:4])}); choose another --name, or pass --overwrite"
            )
        if any(self.store.damage(name, thorough=False) for name in stage_names(record)):
            return False
        if any(Kind.is_outdated(self.store.stage(name)) for name in stage_names(record)):
            _progress.say(f"{self.name} was built by a method that has since been corrected")
            return False
        if self.is_dim_explicit:
            rank = self.store.stage(record["layers"][-1]["svd"]).summary["dim"]
            check_rank(self.recipe.layers[-1], rank)
        return True

    def _is_same_corpus(self, session: Session, stored: dict[str, Any]) -> bool:
        # On Windows, an edit that keeps a file's size and time leaves no trace in its signature.
        is_telling = stored["signature"] and not local.IS_WINDOWS
        if is_telling and stored["signature"] == session.signature:
            return True
        if sum(file.size for file in session.spooled_files()) > _HASHED_HERE:
            session.start_workers()
        return bool(session.corpus.fingerprint == stored["fingerprint"])


def _read_terms(path: str | os.PathLike[str]) -> list[str]:
    table = read_table(path, expected="term")
    column = table.column("term") if len(table.names) > 1 else 0
    if not (terms := [cells[column] for _, cells in table.rows if cells[column].strip()]):
        raise UsageError(f"{table.name} lists no terms; give one term on each line")
    return terms


def _described(session: Session) -> dict[str, Any]:
    return {
        "fingerprint": session.corpus.fingerprint,
        "signature": session.signature,
        "files": len(session.corpus.files),
        "bytes": sum(file.size for file in session.corpus.files),
        **session.corpus.reading.key_fields(),
    }
