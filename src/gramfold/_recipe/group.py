"""The settings of a context group that stands beside the window."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from gramfold._errors import UsageError
from gramfold._recipe.checks import (
    choice,
    field_names,
    real_number,
    refuse_unknown,
    settle,
    whole_number,
)

GROUP_KINDS = ("position", "suffixes", "shapes")  # each is a module of `_contexts`
LONGEST_REACH = 1000  # of a window or an offset, in words


@dataclass(frozen=True, kw_only=True)
class GroupSettings:
    kind: str
    contexts: int = 500  # the most columns
    weight: float = 1.0
    offset: int = 0  # for a position: -1 is the word to the left, and 1 the word to the right

    def __post_init__(self) -> None:
        settle(
            self,
            kind=choice("a group's kind", self.kind, GROUP_KINDS),
            contexts=whole_number("a group's contexts", self.contexts),
            weight=real_number("a group's weight", self.weight, 1e-6, 1e3),
            offset=whole_number("a group's offset", self.offset, -LONGEST_REACH, LONGEST_REACH),
        )
        if (self.kind == "position") != (self.offset != 0):
            raise UsageError(
                'a group of kind "position" needs an offset, such as -1 for the word to the '
                "left; other kinds take none"
            )


def group_settings(given: Any) -> GroupSettings:
    if isinstance(given, GroupSettings):
        return given
    if not isinstance(given, Mapping) or "kind" not in given:
        raise UsageError(f"a group must be a [[groups]] table with a kind, not {given!r:.60}")
    refuse_unknown(given, field_names(GroupSettings), "group key")
    return GroupSettings(**given)
