"""What a user asks of a comparison, from the forms in which it may be given."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from gramfold._compare.axes import Poles
from gramfold._compare.targets import WordSet
from gramfold._errors import UsageError
from gramfold._table import quoted


@dataclass(frozen=True)
class Question:
    words: list[str | WordSet] | None
    unit: str
    permutations: int
    seed: int
    by: list[str]
    metadata: Any  # a path, a table in memory, or None
    within: list[str]
    reference: str | None = None
    axes: Mapping[str, Poles] = field(default_factory=dict)


def texts_of(given: Any) -> list[str]:
    """One text, several, or none, as a list."""
    if given is None:
        return []
    is_one = isinstance(given, str) or not isinstance(given, Iterable)
    if isinstance(given, set | frozenset):  # its order differs from run to run
        given = sorted(map(str, given))
    return [str(given)] if is_one else list(map(str, given))


def words_of(given: Any) -> list[str | WordSet] | None:
    """From a word, a mapping from the names of sets to their members, or a list of both."""
    if given is None:
        return None
    found: list[str | WordSet] = []
    for item in [given] if isinstance(given, str | Mapping) else given:
        if not isinstance(item, Mapping):
            found.append(item)
            continue
        for name, members in item.items():
            # A Counter, say, has words as its keys, and nothing to compare in its values.
            has_members = isinstance(members, Iterable)
            found.append(_word_set(str(name), texts_of(members)) if has_members else name)
    return found


def parse_word(text: str) -> str | WordSet:
    """From the command line, where tax=tax,taxes is a set."""
    name, sign, members = text.partition("=")
    return _word_set(name, _split(members)) if sign and name.strip() else text


def _word_set(name: str, members: list[str]) -> WordSet:
    if not name.strip() or not members:
        raise UsageError(f"the set {quoted(name)} needs a name and words, as in tax=tax,taxes")
    return WordSet(name.strip(), members)


def axes_of(given: Any) -> dict[str, Poles]:
    if given is None:
        return {}
    form = 'give axes as in {"war or peace": (["war", "battle"], ["peace", "treaty"])}'
    if not isinstance(given, Mapping):
        raise UsageError(form)
    axes: dict[str, Poles] = {}
    for name, poles in given.items():
        is_pair = isinstance(poles, Sequence) and not isinstance(poles, str) and len(poles) == 2
        if not is_pair or not all(map(texts_of, poles)):
            raise UsageError(f"the axis {quoted(str(name))} needs two poles with words; {form}")
        axes[str(name)] = texts_of(poles[0]), texts_of(poles[1])
    return axes


def parse_axis(text: str) -> Poles:
    poles = list(map(_split, text.split(":")))
    if len(poles) != 2 or not all(poles):
        raise UsageError(f"--axis {text} needs two poles with words, as in war,battle:peace,treaty")
    return poles[0], poles[1]


def _split(text: str) -> list[str]:
    return [word.strip() for word in text.split(",") if word.strip()]
