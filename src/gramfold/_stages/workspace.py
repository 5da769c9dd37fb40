"""Run stages once: find a finished one by its key, or resume and finish it."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from gramfold import _progress
from gramfold._arrays.blocks import task
from gramfold._arrays.execute import compute
from gramfold._memory import Resources, check_disk
from gramfold._store.claim import Claim
from gramfold._store.records import digest
from gramfold._store.stage import Draft, Scratch, Stage, discard_stage, stage_folder
from gramfold._store.store import Store


@dataclass
class Workspace:
    store: Store
    claim: Claim
    resources: Resources
    solver: str = "auto"
    inputs: str = "auto"
    _checked: set[str] = field(default_factory=set)

    def stage(
        self,
        kind: str,
        write: Callable[[Draft], dict[str, Any]],
        *,
        revision: int,
        parents: Sequence[Stage | None] = (),
        parameters: dict[str, Any],
        label: str | None = None,
        disk: float = 0,
    ) -> Stage:
        """`revision` must rise whenever `write` would give another result for the same key."""
        identity = {
            "kind": kind,
            "revision": revision,
            "parents": [parent.name for parent in parents if parent],
            "parameters": parameters,
        }
        root, name = self.store.root, f"{kind}-{digest(identity)}"
        stage = Stage.find(root, name)
        if stage and name not in self._checked and (found := self.store.damage(name, False)):
            _progress.say(f"repairing: {found[0].problem}")
            discard_stage(root, name)
            stage = None
        self._checked.add(name)
        if stage:
            (root / "scratch" / name).remove()
            _progress.already_done(label or kind)
            return stage
        if disk:
            written = stage_folder(root, name).size() + (root / "scratch" / name).size()
            check_disk(label or kind, disk - written, root.free_space())
        with _progress.step(label or kind):
            self.claim.confirm()
            self.store.raise_format()
            draft = Draft(root, name, identity, self.resources.budget)
            summary = write(draft)
            self.claim.confirm()
            return draft.commit(summary)


def run_blocks(
    draft: Draft, step: str, function: Callable[..., Any], blocks: Sequence[Sequence[Any]]
) -> list[Any]:
    """Call `function(*block)` for each block that is not yet marked; results are small JSON."""
    marking = functools.wraps(function)(functools.partial(_run_and_mark, function))
    return run_marked(
        draft,
        step,
        [task(marking, draft.scratch, step, index, block) for index, block in enumerate(blocks)],
    )


def run_marked(draft: Draft, step: str, tasks: Sequence[Any]) -> list[Any]:
    """Compute the tasks, which mark themselves, except those that an earlier run marked."""
    results = draft.scratch.marked(step)
    if results:
        _progress.say(f"resuming {step}: {len(results)} of {len(tasks)} blocks are already done")
    missing = [index for index in range(len(tasks)) if index not in results]
    results.update(zip(missing, compute([tasks[index] for index in missing]), strict=True))
    return [results[index] for index in range(len(tasks))]


def _run_and_mark(
    function: Callable[..., Any], scratch: Scratch, step: str, index: int, block: Sequence[Any]
) -> Any:
    result = function(*block)
    scratch.mark(step, index, result)
    return result
