"""Run stages once: find a finished one by its key, or resume and finish it."""

import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, TypeVar

from gramfold import _progress
from gramfold._engine.blocks import task
from gramfold._engine.execute import compute
from gramfold._engine.memory import Resources, check_disk
from gramfold._engine.records import digest
from gramfold._engine.stage import Draft, Scratch, Stage, discard_stage, stage_damage, stage_folder
from gramfold._errors import DamageError
from gramfold._files.claim import Claim
from gramfold._files.folder import Folder

Item = TypeVar("Item")
_MOST_IN_A_BATCH = 1000  # so that a task over many tiny files still ends soon


@dataclass(frozen=True)
class Kind:
    """A kind of stage. Raise its revision whenever the same key would give another result."""

    name: str
    revision: int
    _revisions: ClassVar[dict[str, int]] = {}

    def __post_init__(self) -> None:
        self._revisions[self.name] = self.revision

    @classmethod
    def is_outdated(cls, stage: Stage) -> bool:
        return bool(stage.record["revision"] < cls._revisions.get(stage.record["kind"], 0))

    def identity(
        self, parents: Sequence[Stage | None], parameters: dict[str, Any]
    ) -> dict[str, Any]:
        return {
            "kind": self.name,
            "revision": self.revision,
            "parents": [parent.name for parent in parents if parent],
            "parameters": parameters,
        }

    def key(self, parents: Sequence[Stage | None], parameters: dict[str, Any]) -> str:
        return f"{self.name}-{digest(self.identity(parents, parameters))}"


@dataclass
class Workspace:
    """The claimed folder in which one job keeps its stages, and what its workers offer."""

    root: Folder
    claim: Claim
    resources: Resources
    _checked: set[str] = field(default_factory=set, init=False)

    def before_writing(self) -> None:
        """Called before a stage is begun. A job may prepare its folder here."""

    def repairing(self, work: Callable[[], Item], kept: Sequence[str] = ()) -> Item:
        """Run the work; where it meets a damaged stage, drop that stage and run it again.

        Damage to one of the `kept` stages is an error instead.
        """
        repaired = {"", *kept}
        while True:
            try:
                return work()
            except DamageError as error:
                if error.stage in repaired:
                    raise
                _progress.say(f"repairing: {error.problem}")
                repaired.add(error.stage)
                discard_stage(self.root, error.stage)

    def finished(self, name: str) -> Stage | None:
        """The stage of this name, if it is finished and whole. A damaged one is removed."""
        stage = Stage.find(self.root, name)
        if stage and name not in self._checked and (found := stage_damage(self.root, name, False)):
            _progress.say(f"repairing: {found[0].problem}")
            discard_stage(self.root, name)
            stage = None
        self._checked.add(name)
        return stage

    def stage(
        self,
        kind: Kind,
        write: Callable[[Draft], dict[str, Any]],
        *,
        parents: Sequence[Stage | None] = (),
        parameters: dict[str, Any],
        label: str | None = None,
        disk: float = 0,
    ) -> Stage:
        """Find or write a stage. `parameters` states every setting that changes it, and no other.

        `write` fills the draft, and returns the stage's summary.
        """
        root, name, label = self.root, kind.key(parents, parameters), label or kind.name
        if stage := self.finished(name):
            (root / "scratch" / name).remove()
            _progress.already_done(label)
            return stage
        if disk:
            written = stage_folder(root, name).size() + (root / "scratch" / name).size()
            check_disk(label, disk - written, root.free_space())
        with _progress.step(label):
            self.claim.confirm()
            self.before_writing()
            record = {**kind.identity(parents, parameters), "step": label}
            draft = Draft(root, name, record, self.resources.budget)
            summary = write(draft)
            self.claim.confirm()
            return draft.commit(summary)


def batches(items: Iterable[Item], sizes: Iterable[int], most: int) -> Iterator[list[Item]]:
    """Consecutive items, as many to a batch as fit."""
    batch: list[Item] = []
    total = 0
    for item, size in zip(items, sizes, strict=True):
        if batch and (total + size > most or len(batch) == _MOST_IN_A_BATCH):
            yield batch
            batch, total = [], 0
        batch.append(item)
        total += size
    if batch:
        yield batch


def run_blocks(
    draft: Draft,
    step: str,
    function: Callable[..., Any],
    blocks: Sequence[Sequence[Any]],
    common: Any = None,
) -> list[Any]:
    """Call `function(*block)` for each block that is not yet marked; results are small JSON.

    `common` is a task that loads something large which all blocks need. It runs once, and its
    result becomes the function's first argument.
    """
    marking = functools.wraps(function)(functools.partial(_run_and_mark, function))
    after = () if common is None else (common,)
    tasks = [
        task(marking, draft.scratch, step, index, block, after=after)
        for index, block in enumerate(blocks)
    ]
    return run_marked(draft, step, tasks)


def run_marked(draft: Draft, step: str, tasks: Sequence[Any]) -> list[Any]:
    """Compute the tasks, which mark themselves, except those that an earlier run marked."""
    results = draft.scratch.marked(step)
    if results:
        _progress.say(f"resuming {step}: {len(results)} of {len(tasks)} blocks are already done")
    missing = [index for index in range(len(tasks)) if index not in results]
    results.update(zip(missing, compute([tasks[index] for index in missing]), strict=True))
    return [results[index] for index in range(len(tasks))]


def _run_and_mark(
    function: Callable[..., Any],
    scratch: Scratch,
    step: str,
    index: int,
    block: Sequence[Any],
    *common: Any,
) -> Any:
    result = function(*common, *block)
    scratch.mark(step, index, result)
    return result
