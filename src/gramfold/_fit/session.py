"""One writer's time with a store and a corpus: claim, spool, run stages, and record a model."""

import contextlib
import functools
import importlib.metadata
import platform
import unicodedata
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass

import gramfold
from gramfold._base import progress
from gramfold._base.errors import DISK_FULL, AccessError, UnwritableError, UsageError
from gramfold._base.recipe import INPUTS, SOLVERS, Recipe, one_of
from gramfold._engine.claim import Claim, DeniedClaim
from gramfold._engine.folder import explaining_refusal
from gramfold._engine.stage import Stage
from gramfold._engine.workers import check_workers
from gramfold._fit.pipeline import vocabulary_of
from gramfold._fit.steps import ModelWorkspace
from gramfold._model.migrate import FORMAT_VERSION
from gramfold._model.stack import Stack
from gramfold._model.store import CorpusRecord, ModelRecord, Store, note_sources
from gramfold._text.readers.files import File
from gramfold._text.segments import segment_stage
from gramfold._text.source import Source, cited_names
from gramfold._text.survey import Corpus, signature, spool, survey
from gramfold._text.tokenizers import TextRules, breaker_version, has_unspaced_script

_TELLING_WORDS = 5000  # ICU's version matters only if it has split one of the most frequent words
_LIBRARIES = ("numpy", "scipy", "dask", "dask-ml", "zarr", "regex")


@dataclass(frozen=True)
class Running:
    """How to run; none of it changes a result beyond rounding."""

    solver: str = "auto"
    inputs: str = "auto"
    memory_limit: str | int | None = None
    # Entered only once there is work, so that a finished build starts no cluster. It may be told
    # the bytes of text.
    cluster: Callable[..., AbstractContextManager[object]] = contextlib.nullcontext

    def __post_init__(self) -> None:
        one_of("solver", self.solver, SOLVERS)
        one_of("inputs", self.inputs, INPUTS)


class Session:
    def __init__(
        self, source: Source, store: Store, running: Running, claim: Claim, cleanup: ExitStack
    ) -> None:
        self.source, self.store, self._running = source, store, running
        self.claim, self._cleanup = claim, cleanup
        self.signature = signature(source.files)  # taken before anything is read

    @functools.cached_property
    def files(self) -> list[File]:
        """The corpus as files. What can be read only once is copied to the store, once."""
        return spool(self.source, self.store.root / "scratch" / "spool")

    @functools.cached_property
    def workspace(self) -> ModelWorkspace:
        """The place to run stages. Its first use starts or joins the cluster."""
        running = self._running
        # A pipe is read before the cluster's processes can inherit it.
        files = self.files if self.source.collection is None else []
        self._cleanup.enter_context(running.cluster(sum(file.size for file in files)))
        lasting = {file.url: file.version for file in self.source.files if file.version}
        resources = check_workers(lasting, self.claim, running.memory_limit)
        methods = running.solver, running.inputs
        return ModelWorkspace(self.store.root, self.claim, resources, *methods)

    def start_workers(self) -> ModelWorkspace:
        return self.workspace

    @functools.cached_property
    def corpus(self) -> Corpus:
        with progress.step("fingerprint"):
            return survey(self.files, self.source.reading)

    def vocabulary(self, recipe: Recipe) -> Stage:
        workspace = self.start_workers()
        self.source.check_script(recipe.tokenizer, self.files)
        segment = segment_stage(workspace, self.corpus, self.rules(recipe))
        return vocabulary_of(workspace, [segment], recipe)

    def rules(self, recipe: Recipe) -> TextRules:
        rules = TextRules(recipe.tokenizer, recipe.keep_case)
        return rules.for_token_lists() if self.source.token_lists else rules

    def save_model(
        self,
        name: str,
        record: ModelRecord,
        added: Corpus | None,
        extends: str | None = None,
        start: File | None = None,
    ) -> None:
        """`added` is the last segment's text, and `extends` names the model with the text before
        it. `start` is a file of vectors."""
        self.source.check_unchanged()
        self.claim.confirm()
        sources = [(file.url, file.version) for file in [*self.source.files, start] if file]
        names = {record.segments[-1]: self._names_of(added.files)} if added else {}
        note_sources(self.store, name, sources, names, extends)
        self.store.save_model(name, record)

    def _names_of(self, files: list[File]) -> list[str]:
        if not (given := [file.name for file in self.source.files]):  # the text came from Python
            return [file.name for file in files]
        names = dict(zip(given, cited_names([self.source]), strict=True))
        # Of a file that has grown, an update stores the rest as clean lines, and counts those anew.
        return [names[file.name] + (" (added part)" if file.lines else "") for file in files]


@contextlib.contextmanager
def open_session(source: Source, store: Store, running: Running) -> Iterator[Session]:
    """Hold the store for one writer, and remove a new one that was refused before any work.

    A store that cannot be written is refused only when the claim is confirmed, so that a build
    that is already finished succeeds on a read-only mount or a full disk.
    """
    is_new = not store.exists()
    source.check_readable()
    was_there = store.root.exists()
    with ExitStack() as holding:
        try:
            with explaining_refusal(store.root):
                store.create()
                claim = holding.enter_context(Claim(store.root))
        except (UnwritableError, AccessError, OSError) as error:
            if is_new or (isinstance(error, OSError) and error.errno not in DISK_FULL):
                raise
            claim = DeniedClaim(store.root, error)
        try:
            with ExitStack() as cleanup:
                cleanup.callback((store.root / "scratch" / "spool").remove)
                yield Session(source, store, running, claim, cleanup)
        except UsageError:
            if is_new and not store.holds_work():
                holding.close()
                store.remove(keep_folder=was_there)
            raise


def model_record(recipe: Recipe, corpus: CorpusRecord, stack: Stack) -> ModelRecord:
    frequent = " ".join(stack.vocabulary.array("words")[:_TELLING_WORDS])
    versions = {
        "gramfold": gramfold.__version__,
        "format": FORMAT_VERSION,
        "python": platform.python_version(),
        "unicode": unicodedata.unidata_version,
        **{name: importlib.metadata.version(name) for name in _LIBRARIES},
        **(breaker_version(recipe.tokenizer) if has_unspaced_script(frequent) else {}),
    }
    return ModelRecord(recipe=recipe, corpus=corpus, versions=versions, **stack.to_record())
