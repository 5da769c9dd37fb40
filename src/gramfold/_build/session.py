"""One writer's time with a store and a corpus: claim, spool, survey, and run the stages."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass

from gramfold import _progress
from gramfold._build import pipeline
from gramfold._build.opening import claim_store
from gramfold._build.rehearsal import compiling_ahead
from gramfold._corpus.files import File
from gramfold._corpus.source import Source
from gramfold._engine.execute import local_threads
from gramfold._engine.stage import Stage
from gramfold._engine.workers import enlist
from gramfold._files.claim import Claim
from gramfold._layers.steps import ModelWorkspace
from gramfold._recipe import INPUTS, SOLVERS, Recipe, one_of
from gramfold._store.store import Store
from gramfold._text.survey import Corpus, signature, spool, survey
from gramfold._tokens.rules import TextRules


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
        self._files: list[File] | None = None
        self._workspace: ModelWorkspace | None = None

    def spooled_files(self) -> list[File]:
        """The corpus as files. What can be read only once is copied to the store, once."""
        if self._files is None:
            self._files = spool(self.source, self.store.root / "scratch" / "spool")
        return self._files

    def start_workers(self) -> ModelWorkspace:
        """Start or join the cluster, unless that is done, and return the place to run stages."""
        self._workspace = self._workspace or self._enlist()
        return self._workspace

    @property
    def workspace(self) -> ModelWorkspace:
        assert self._workspace, "the workers have not been started"
        return self._workspace

    def _enlist(self) -> ModelWorkspace:
        running = self._running
        # A pipe is read before the cluster's processes can inherit it.
        files = self.spooled_files() if self.source.collection is None else []
        self._cleanup.enter_context(running.cluster(sum(file.size for file in files)))
        lasting = [file for file in self.source.files if file.version]
        resources = enlist(lasting, self.claim, running.memory_limit)
        return ModelWorkspace(
            self.store.root, self.claim, resources, running.solver, running.inputs
        )

    @functools.cached_property
    def corpus(self) -> Corpus:
        with _progress.step("fingerprint"):
            return survey(self.spooled_files(), self.source.reading)

    def vocabulary(self, recipe: Recipe) -> Stage:
        if recipe.layers[0].sweeps and local_threads() > 1:
            self._cleanup.enter_context(compiling_ahead())
        workspace = self.start_workers()
        return pipeline.corpus_vocabulary(workspace, self.corpus, self.rules(recipe), recipe)

    def rules(self, recipe: Recipe) -> TextRules:
        rules = TextRules(recipe.tokenizer, recipe.keep_case)
        return rules.for_token_lists() if self.source.token_lists else rules

    def check_corpus_unchanged(self) -> None:
        self.source.check_unchanged()


@contextlib.contextmanager
def open_session(source: Source, store: Store, running: Running) -> Iterator[Session]:
    with claim_store(source, store) as claim, ExitStack() as cleanup:
        cleanup.callback((store.root / "scratch" / "spool").remove)
        yield Session(source, store, running, claim, cleanup)


def with_token_rules(recipe: Recipe, source: Source, chosen: bool) -> Recipe:
    """Queries of a model built from ready-made tokens should not split them either."""
    if source.token_lists and not chosen:
        return dataclasses.replace(recipe, tokenizer="whitespace")
    return recipe
