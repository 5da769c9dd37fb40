"""Checks of single settings. Each returns the value in the one form in which it is stored."""

import dataclasses
import numbers
from collections.abc import Mapping, Sequence
from typing import Any

from gramfold._errors import UsageError, suggestion


def whole_number(name: str, value: Any, least: int = 1, most: int = 2**63 - 1) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < least:
        raise UsageError(f"{name} must be a whole number of at least {least}, not {value!r}")
    if int(value) > most:
        raise UsageError(f"{name} must be at most {most}, not {value!r}")
    return int(value)


def real_number(name: str, value: Any, least: float, most: float) -> float:
    is_number = isinstance(value, numbers.Real) and not isinstance(value, bool)
    if not is_number or not least <= value <= most:
        raise UsageError(f"{name} must be a number from {least:g} to {most:g}, not {value!r}")
    return float(value)


def one_of(name: str, value: Any, choices: Sequence[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise UsageError(f"{name} must be one of {', '.join(choices)}, not {value!r}")
    return value


def choice(name: str, value: Any, choices: Sequence[str]) -> str:
    """As `one_of`, in any letter case, as people type a recipe."""
    is_known = isinstance(value, str) and value.lower() in choices
    return one_of(name, value.lower() if is_known else value, choices)


def switch(name: str, value: Any) -> bool:
    if not isinstance(value, bool):
        raise UsageError(f"{name} must be true or false, not {value!r}")
    return value


def settle(frozen: object, **checked: object) -> None:
    # Values are stored in one form (1.0, never 1), because stage keys hash them.
    for name, value in checked.items():
        object.__setattr__(frozen, name, value)


def field_names(cls: type) -> list[str]:
    return [each.name for each in dataclasses.fields(cls)]


def refuse_unknown(keys: Mapping[str, Any], known: Sequence[str], kind: str) -> None:
    for key in keys:
        if key not in known:
            raise UsageError(
                f"unknown {kind} {key!r}{suggestion(key, known)}; known: {', '.join(known)}"
            )
