"""A step of a model's pipeline: how to run it, and what it will need."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from gramfold._engine.memory import Need
from gramfold._engine.stage import Stage
from gramfold._engine.workspace import Workspace
from gramfold._stack.stack import Stack
from gramfold._store.store import Store


@dataclass
class ModelWorkspace(Workspace):
    """The engine's workspace in a store of models, with the user's choice of methods."""

    solver: str = "auto"
    inputs: str = "auto"

    def before_writing(self) -> None:
        Store(self.root.url).raise_format()


@dataclass(frozen=True)
class Step:
    run: Callable[[ModelWorkspace, Stack], Stack]
    need: Need | None = None  # None for a step that takes next to nothing


def storing(role: str, stage_of: Callable[..., Stage], *arguments: Any, need: Need | None) -> Step:
    """A step that gives the top layer `stage_of(workspace, stack, *arguments)` in this role."""

    def run(workspace: ModelWorkspace, stack: Stack) -> Stack:
        return stack.with_stages(**{role: stage_of(workspace, stack, *arguments)})

    return Step(run, need)


def checking(check: Callable[..., None], *arguments: Any) -> Step:
    """A step that only calls `check(stack, *arguments)`, which may refuse to go on."""

    def run(_: ModelWorkspace, stack: Stack) -> Stack:
        check(stack, *arguments)
        return stack

    return Step(run)
