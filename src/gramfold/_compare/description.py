"""The tables that say what differs: for the named words, or the leading and the frequent ones."""

import functools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from gramfold._compare.census import Census
from gramfold._compare.choice import Choice
from gramfold._compare.concordance import Concordance
from gramfold._compare.differences import changes_from, find_differences
from gramfold._compare.groups import Design
from gramfold._compare.passages import Request, find_passages
from gramfold._compare.ranking import Ranked, medians, why_left_out
from gramfold._compare.tables import plain, records
from gramfold._compare.targets import Targets
from gramfold._engine.stage import Draft
from gramfold._engine.workspace import Kind, Workspace
from gramfold._types import Array

DESCRIPTION = Kind("description", 1)
# In words times groups. More would fit the page, but describing is half of a small comparison.
_LARGEST_CHANGES, _HEAD, _DESCRIBED = 2000, 400, 8000
_LEAST_WORDS, _MOST_WORDS = 20, 2000

Rows = Iterator[tuple[Any, ...]]


@dataclass(frozen=True)
class Subject:
    """What a description draws on."""

    census: Census
    design: Design
    targets: Targets
    choice: Choice
    concordance: Concordance
    unit: str
    weights: Array  # how telling each word of the vocabulary is as a neighbour
    has_trajectory: bool
    reference: int | None


def described_words(tested: list[Ranked], groups: int, are_named: bool) -> list[Ranked]:
    """The head of both orders, and then the words that people look up, which are the frequent."""
    if are_named:
        return tested
    chosen = {word.number for word in tested[: max(_LARGEST_CHANGES // groups, _LEAST_WORDS)]}
    head = max(_HEAD // groups, 5 * _LEAST_WORDS)
    chosen |= {word.number for word in tested if word.row["rank"] <= head}
    for word in sorted(tested, key=lambda word: -sum(word.row["uses"])):
        if len(chosen) >= min(_DESCRIBED // groups, _MOST_WORDS):
            break
        chosen.add(word.number)
    return [word for word in tested if word.number in chosen]


def describe(
    workspace: Workspace, subject: Subject, words: Sequence[Ranked]
) -> dict[str, list[dict[str, Any]]]:
    """The records of the neighbours, the passages, the trajectory and the gaps."""
    concordance, starts = subject.concordance, {w.number: _start(w, subject) for w in words}

    def write(draft: Draft) -> dict[str, Any]:
        describing = functools.partial(find_differences, subject.weights[concordance.context_ranks])
        arguments = {number: [start] for number, start in starts.items()}
        found = concordance.map_with(draft, "describe", describing, arguments)
        ordered = [found[word.number] for word in words]
        requests = [
            Request(block, place, _spellings(subject, word.number))
            for word, own in zip(words, ordered, strict=True)
            for spots in own["typical"]
            for block, place in spots
        ]
        passages = find_passages(draft, subject.census.blocks, requests)
        return {"found": ordered, "passages": passages, "usual": _baselines(draft, subject, starts)}

    stage = workspace.stage(
        DESCRIPTION,
        write,
        parents=[concordance.stage],
        parameters={"starts": [*starts.items()]},
        label="describe",
    )
    summary = stage.summary
    found = list(zip(words, summary["found"], strict=True))
    tables = {
        "neighbors": _neighbors(subject, found),
        "passages": _passages(subject, found, iter(summary["passages"])),
        "trajectory": _trajectory(subject, found, summary["usual"]),
        "gaps": _gaps(subject, words),
    }
    return {name: records(name, rows) for name, rows in tables.items()}


def _groups_of(word: Ranked) -> list[int]:
    return [group for group, units in enumerate(word.row["units"]) if units]


def _start(word: Ranked, subject: Subject) -> int | None:
    """The group that a word's curve starts from, if it has a curve."""
    groups = _groups_of(word)
    start = groups[0] if subject.reference is None else subject.reference
    return start if subject.has_trajectory and start in groups else None


def _spellings(subject: Subject, number: int) -> dict[tuple[int, ...], tuple[str, ...]]:
    runs = subject.targets.runs(int(subject.choice.targets[number]))
    return {run: subject.targets.tokens(run) for run in runs}


def _baselines(draft: Draft, subject: Subject, starts: dict[int, int | None]) -> list[Any]:
    """For each word and group, the median change of the word's peers from the same start."""
    peers = {
        number: [peer for peer in subject.choice.peers[number].tolist() if peer != number]
        for number, start in starts.items()
        if start is not None
    }
    wanted: dict[int, set[Any]] = defaultdict(set)
    for number, own in peers.items():
        for peer in own:
            wanted[peer].add(starts[number])
    arguments = {peer: [sorted(each)] for peer, each in wanted.items()}
    groups, curves = len(subject.design.groups), {}
    for peer, found in subject.concordance.map_with(
        draft, "peers", changes_from, arguments
    ).items():
        for start, changes in zip(arguments[peer][0], found, strict=True):
            curve = curves[peer, start] = np.full(groups, np.nan)
            curve[[start, *(group for group, _ in changes)]] = 0, *(change for _, change in changes)
    return [
        plain(
            medians(np.reshape([curves[at, start] for at in peers.get(number, ())], (-1, groups)).T)
        )
        for number, start in starts.items()
    ]


def _by_group(subject: Subject, word: Ranked, items: list[Any]) -> Iterator[tuple[Any, Any]]:
    """Each item after the first two cells of its rows."""
    for group, item in zip(_groups_of(word), items, strict=True):
        yield (word.row["word"], subject.design.groups[group].name), item


def _neighbors(subject: Subject, found: list[tuple[Ranked, Any]]) -> Rows:
    names = [subject.targets.words[rank] for rank in subject.concordance.context_ranks.tolist()]
    for word, own in found:
        for head, leans in _by_group(subject, word, own["neighbors"]):
            yield from ((*head, names[context], *lean) for context, lean in leans)


def _passages(subject: Subject, found: list[tuple[Ranked, Any]], passages: Iterator[Any]) -> Rows:
    unit_names = subject.census.findings.units
    for word, own in found:
        for head, spots in _by_group(subject, word, own["typical"]):
            for _ in spots:
                *text, file, line, source, unit, label, numbering = next(passages)
                yield *head, *text, file, line, source, unit_names.get(unit), label, numbering


def _trajectory(subject: Subject, found: list[tuple[Ranked, Any]], baselines: list[Any]) -> Rows:
    names = [group.name for group in subject.design.groups]
    for (word, own), baseline in zip(found, baselines, strict=True):
        if (start := _start(word, subject)) is not None:
            for group, changes in zip(_groups_of(word), own["trajectory"], strict=True):
                yield word.row["word"], names[group], *changes, names[start], baseline[group]


def _gaps(subject: Subject, words: Sequence[Ranked]) -> Rows:
    for word in words:
        for at, group in enumerate(subject.design.groups):
            if not word.row["units"][at]:
                reason = why_left_out(word.row["uses"][at], subject.design, subject.unit)
                if at == subject.reference:
                    reason += "; it is the reference, so the word has no curve"
                yield word.row["word"], group.name, reason
