"""The groups' counts → the word table: each group weighted by itself, and all side by side."""

from typing import Any

from gramfold._contexts.group import ContextGroup
from gramfold._engine.memory import Need
from gramfold._engine.stage import Draft, Stage
from gramfold._engine.workspace import Kind, Workspace
from gramfold._engine.writing import write_matrix
from gramfold._layers import lazy
from gramfold._stack.stack import Stack

TABLE = Kind("table", revision=1)
_ENTRY_BYTES = 8  # a column and a weight


def table_need(groups: list[ContextGroup], tokens: int, words: int) -> Need:
    columns = sum(group.most_columns for group in groups)
    # A few float64 statistics for each column; the entries lie in scratch, and then in place.
    return Need("weighting", 32 * columns, disk=2 * table_bytes(groups, tokens, words))


def table_bytes(groups: list[ContextGroup], tokens: int, words: int) -> float:
    return _ENTRY_BYTES * sum(group.expected_entries(tokens, words) for group in groups)


def table_stage(workspace: Workspace, stack: Stack) -> Stage:
    def write(draft: Draft) -> dict[str, Any]:
        write_matrix(draft, lazy.table_of(stack, draft.budget))
        return {}

    window, *others = (each.group.weighting.key_fields() for each in stack.groups)
    return workspace.stage(
        TABLE,
        write,
        parents=[each.counts for each in stack.groups],
        parameters=window | {"groups": others} if others else window,
        label="weighting",
        disk=_ENTRY_BYTES * sum(each.counts.summary["entries"] for each in stack.groups),
    )
