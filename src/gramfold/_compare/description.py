"""The tables that say what differs, for the named words or the head of the ranking."""

from collections.abc import Iterator, Sequence
from typing import Any

from gramfold._compare.census import Block
from gramfold._compare.concordance import Concordance
from gramfold._compare.differences import Estimate, find_differences
from gramfold._compare.groups import Group
from gramfold._compare.passages import Passage, find_passages
from gramfold._compare.ranking import Ranked
from gramfold._compare.targets import Targets
from gramfold._types import Array

COLUMNS = {
    "neighbors": ("word", "group", "neighbor", "lean", "low", "high"),
    "passages": ("word", "group", "before", "use", "after", "file", "line"),
    "trajectory": (
        *("word", "group", "from_first", "from_first_low", "from_first_high"),
        *("from_previous", "from_previous_low", "from_previous_high"),
    ),
}
_DESCRIBED = 2000  # words times groups, which keeps a report to a few megabytes
_LEAST_DESCRIBED = 20
_SHOWN_PASSAGES = 3


def describe(
    ranking: Sequence[Ranked],
    concordance: Concordance,
    blocks: Sequence[Block],
    groups: Sequence[Group],
    targets: Targets,
    weights: Array,
    is_ordered: bool,
) -> dict[str, list[dict[str, Any]]]:
    """The records of each table in COLUMNS."""
    words = [each for each in ranking if each.row["p"] is not None]
    if targets.named is None:
        words = words[: max(_DESCRIBED // len(groups), _LEAST_DESCRIBED)]
    has_trajectory = is_ordered and len(groups) > 2
    found = find_differences(concordance, [word.number for word in words], weights, has_trajectory)
    spots = [
        (s, w.tokens) for w in words for each in found[w.number].typical.values() for s in each
    ]
    passages = find_passages(blocks, spots)

    rows: dict[str, list[tuple[Any, ...]]] = {table: [] for table in COLUMNS}
    for word in words:
        differences, none = found[word.number], Estimate(0.0, 0.0, 0.0)
        for group, neighbors in differences.neighbors.items():
            head = word.row["word"], groups[group].name
            rows["neighbors"] += [(*head, targets.words[rank], *lean) for rank, lean in neighbors]
            typical = [passages[spot, word.tokens] for spot in differences.typical[group]]
            rows["passages"] += [(*head, *each) for each in _distinct(typical)][:_SHOWN_PASSAGES]
            if has_trajectory:
                from_first, from_previous = differences.trajectory.get(group, (none, none))
                rows["trajectory"].append((*head, *from_first, *from_previous))
    return {
        table: [dict(zip(columns, row, strict=True)) for row in rows[table]]
        for table, columns in COLUMNS.items()
    }


def _distinct(passages: list[Passage]) -> Iterator[Passage]:
    seen = set()
    for passage in passages:
        if (text := (passage.before, passage.after)) not in seen:
            seen.add(text)
            yield passage
