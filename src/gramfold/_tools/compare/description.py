"""What differs for a word: the neighbours that each group leans to, typical passages, its course.

These tables cover the named words, or else the leading and the frequent ones. The functions up to
`Subject` run on the workers, and return plain lists.
"""

import functools
import itertools
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from gramfold._base.types import Array
from gramfold._engine.stage import StageWriter
from gramfold._engine.workspace import Workspace, run_blocks
from gramfold._linalg.projection import normalize_rows
from gramfold._text.kernels import intern, split_block
from gramfold._text.tokenizers import LINE_END, READY_MADE, TextRules
from gramfold._tools.compare.concordance import Concordance, Word
from gramfold._tools.compare.contents import plain, records
from gramfold._tools.compare.groups import Choice, Design
from gramfold._tools.compare.intervals import GroupMeans, change_intervals, leanings
from gramfold._tools.compare.kernels import pair_changes, sum_uses
from gramfold._tools.compare.ranking import Ranked, medians, why_left_out
from gramfold._tools.compare.reading import Block, StoredText
from gramfold._tools.compare.targets import Run, Targets

_CANDIDATES = 100  # neighbours of a word; each more widens the intervals of all
_SHOWN_NEIGHBORS = 8
_TYPICAL_USES = 3
_SEARCHED_USES = 150  # in each group, for the typical ones

_SIDE = 90  # characters before and after the word
_RUN = re.compile(rb"\S*")
_IS_SPACE = np.isin(np.arange(256), list(b" \t\n\v\f\r"))

# In words times groups. More would fit the page, but describing is half of a small comparison.
_HEAD, _DESCRIBED = 2000, 8000
_LEAST_WORDS, _MOST_WORDS = 100, 2000

Rows = Iterator[tuple[Any, ...]]


def find_differences(weights: Array, word: Word, start: int | None) -> dict[str, list[Any]]:
    """An item for each of the word's groups, under "neighbors", "typical" and "trajectory".

    `weights` say how telling each context is as a neighbour. The trajectory runs from the group
    `start`, and is empty without one.
    """
    means, groups = GroupMeans(word.units), word.use_groups()
    order = np.argsort(groups, kind="stable")
    bounds = np.searchsorted(groups[order], np.arange(len(word.groups) + 1))
    members = [order[low:high] for low, high in itertools.pairwise(bounds)]
    contexts = [word.uses["contexts"][own] for own in members]
    directions = means.of(means.own - means.others).astype(np.float32)
    return {
        "neighbors": _neighbors(word, means, contexts, weights),
        "typical": [
            _typical(word, *each) for each in zip(members, contexts, directions, strict=True)
        ],
        "trajectory": [] if start is None else _trajectory(word, means, word.groups.index(start)),
    }


def _neighbors(word: Word, means: GroupMeans, contexts: list[Array], weights: Array) -> list[Any]:
    """For each group, rows of a context, its lean, and the lean's interval.

    A group shows only words that it has itself beside this one, to avoid anachronisms.
    """
    counts = [np.bincount(own.ravel(), minlength=len(weights)) for own in contexts]
    present = np.flatnonzero(sum(counts) > 0)
    present = present[present > 0]
    # The candidates weigh most around the word, with each group counting alike.
    shares = sum(count[present] / len(own) for count, own in zip(counts, contexts, strict=True))
    candidates = present[_highest(shares * weights[present], _CANDIDATES)]
    leans = np.stack(leanings(means, normalize_rows(word.table[candidates])), axis=-1)
    found = []
    for count, own in zip(counts, leans, strict=True):
        eligible = np.flatnonzero((own[:, 0] > 0) & (count[candidates] > 0))
        best = eligible[_highest(own[eligible, 0], _SHOWN_NEIGHBORS)]
        found.append(list(zip(candidates[best].tolist(), own[best].tolist(), strict=True)))
    return found


def _highest(values: Array, count: int) -> Array:
    """The places of the highest values, in order. Of equal ones, the first come first."""
    least = np.partition(values, -count)[-count] if len(values) > count else -np.inf
    places = np.flatnonzero(values >= least)
    highest: Array = places[np.argsort(-values[places], kind="stable")[:count]]
    return highest


def _typical(word: Word, uses: Array, contexts: Array, direction: Array) -> list[tuple[int, int]]:
    """The block and place of the uses that point furthest in their group's direction.

    Each is from another unit, and has other words around it.
    """
    step = -(-len(uses) // _SEARCHED_USES)
    uses, contexts = uses[::step], np.ascontiguousarray(contexts[::step])
    vectors, has_vector = sum_uses(contexts, np.arange(len(uses)), len(uses), word.table)
    order = np.argsort(-(vectors @ direction), kind="stable")
    best: list[int] = []
    seen: set[int | bytes] = set()
    for at in order[has_vector[order] > 0].tolist():
        if seen.isdisjoint(marks := (int(word.owners[uses[at]]), contexts[at].tobytes())):
            seen.update(marks)
            best.append(uses[at])
            if len(best) == _TYPICAL_USES:
                break
    return word.uses[["block", "place"]][best].tolist()  # type: ignore[no-any-return]


def _trajectory(word: Word, means: GroupMeans, start: int) -> list[list[float | None]]:
    """For each group, its relative change from the start and from the one before, with bounds."""
    later = np.tile(groups := np.arange(len(word.groups)), 2)
    earlier = np.r_[np.full(len(groups), start), 0, groups[:-1]]
    pairs = pair_changes(word.units)
    found = np.stack(change_intervals(means, pairs.change[earlier, later], earlier, later), axis=-1)
    found = pairs.relative(found)
    found[pairs.weight[earlier, later] == 0] = np.nan
    found[earlier == later] = 0
    return list(map(plain, np.hstack(np.split(found, 2))))


def changes_from(word: Word, starts: list[int]) -> list[list[tuple[int, float]]]:
    """For each of these groups, the word's relative change to each other group that has one."""
    if len(word.groups) < 2:
        return [[] for _ in starts]
    pairs, found = pair_changes(word.units), {}
    changes = pairs.relative(pairs.change)
    for at, start in enumerate(word.groups):
        if start in starts:
            known = pairs.weight[at].nonzero()[0].tolist()
            found[start] = [(word.groups[each], float(changes[at, each])) for each in known]
    return [found.get(start, []) for start in starts]


class Request(NamedTuple):
    block: int
    place: int
    spellings: dict[Run, tuple[str, ...]]  # the tokens of each word or phrase that may stand there


def find_passages(
    writer: StageWriter, blocks: Sequence[Block], requests: Sequence[Request]
) -> list[Any]:
    """For each request, the cells of the table of passages from "before" on."""
    by_block: dict[int, list[Request]] = {}
    for request in requests:
        by_block.setdefault(request.block, []).append(request)
    work = [(blocks[at], wanted) for at, wanted in by_block.items()]
    found = dict(zip(by_block, map(iter, run_blocks(writer, "cite", _passages, work)), strict=True))
    return [next(found[request.block]) for request in requests]


def _passages(block: Block, requests: list[Request]) -> list[Any]:
    tokens, letters = block.tokens(), block.part.read("text")
    text = letters.tobytes()
    line_starts = np.r_[0, np.flatnonzero(letters == ord("\n")) + 1].tolist()
    run_starts, first_places = _runs(letters, block.rules)
    words = [_tokens_at(tokens.ids, request) for request in requests]
    places = np.array([request.place for request in requests])
    records = np.searchsorted(tokens.ends, places)
    firsts = np.searchsorted(first_places, places + 1) - 1
    lasts = np.searchsorted(first_places, places + list(map(len, words))) - 1
    spans = np.c_[records, run_starts[firsts], run_starts[lasts], places - first_places[firsts]]
    reach, found = 4 * _SIDE + 4, []  # bytes that hold more than _SIDE characters of any script
    for word, span, cited in zip(
        words, spans.tolist(), block.citations(tokens, records), strict=True
    ):
        record, start, last_run, skipped = span
        stop = next(_RUN.finditer(text, last_run)).end()
        before, runs, after = (
            each.decode(errors="ignore").replace(READY_MADE, "")
            for each in (
                text[max(line_starts[record], start - reach) : start],
                text[start:stop],
                text[stop : min(line_starts[record + 1], stop + reach)],
            )
        )
        head, use, tail = _split_at(runs, word, skipped, block.rules)
        passage = _clipped((before + head)[::-1])[::-1], _clipped(use), _clipped(tail + after)
        unit = None if block.run_tokens else cited.label.unit
        origin = cited.label.file, cited.line, cited.source, unit, cited.row_label or None
        found.append((*passage, *origin, cited.numbering))
    return found


def _tokens_at(ids: Array, request: Request) -> tuple[str, ...]:
    """Those of the longest word or phrase that starts there."""
    following = tuple(ids[request.place :][: max(map(len, request.spellings))].tolist())
    while following not in request.spellings:
        following = following[:-1]
    return request.spellings[following]


def _runs(letters: Array, rules: TextRules) -> tuple[Array, Array]:
    """For each run of text between spaces, its first byte and the place of its first token id."""
    is_space = _IS_SPACE[letters]
    starts = np.flatnonzero(~is_space & np.r_[True, is_space[:-1]])
    run_ids, distinct_runs, _ = intern(letters.tobytes())
    run_ends = np.flatnonzero(split_block(distinct_runs, rules)[0] == LINE_END)
    tokens_in_run = np.diff(run_ends, prepend=-1) - 1
    widths = np.ones(len(run_ids), np.int64)  # a line end takes one place
    widths[run_ids >= 0] = tokens_in_run[run_ids[run_ids >= 0]]
    return starts, (np.cumsum(widths) - widths)[run_ids >= 0]


def _split_at(
    runs: str, tokens: Sequence[str], skipped: int, rules: TextRules
) -> tuple[str, str, str]:
    """Cut the tokens out of the runs that hold them, in which `skipped` other tokens come first.

    Where the text rules have changed their spelling, the runs stand for them as a whole.
    """
    if len(tokens) == 1 and runs.lower() == tokens[0]:  # as most are, and this is far quicker
        return "", runs, ""
    earlier = " ".join(rules.tokenize(runs)[:skipped]).count(tokens[0]) if skipped else 0
    firsts = [found.start() for found in re.finditer(re.escape(tokens[0]), runs, re.I)]
    pattern = re.compile(r"\s*".join(map(re.escape, tokens)), re.I)
    if earlier < len(firsts) and (found := pattern.search(runs, firsts[earlier])):
        return runs[: found.start()], found[0], runs[found.end() :]
    return "", runs, ""


def _clipped(text: str) -> str:
    """The start of a text, on one line, cut at a space if there is one nearby."""
    spaced = (" " * text[:1].isspace() + " ".join(text[: 8 * _SIDE].split())).rstrip()
    if len(spaced) <= _SIDE:
        return spaced
    space = spaced.rfind(" ", _SIDE // 2, _SIDE + 1)
    return spaced[: space if space > 0 else _SIDE] + " …"


@dataclass(frozen=True)
class Subject:
    """What a description draws on."""

    text: StoredText
    design: Design
    targets: Targets
    choice: Choice
    concordance: Concordance
    weights: Array  # how telling each word of the vocabulary is as a neighbour
    has_trajectory: bool
    reference: int | None


def described_words(tested: list[Ranked], groups: int, are_named: bool) -> list[Ranked]:
    """The head of the ranking, and then the words that people look up, which are the frequent."""
    if are_named:
        return tested
    chosen = {word.number for word in tested[: max(_HEAD // groups, _LEAST_WORDS)]}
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

    def write(writer: StageWriter) -> dict[str, Any]:
        describing = functools.partial(find_differences, subject.weights[concordance.context_ranks])
        arguments = {number: [start] for number, start in starts.items()}
        found = concordance.map_with(writer, "describe", describing, arguments)
        ordered = [found[word.number] for word in words]
        requests = [
            Request(block, place, _spellings(subject, word.number))
            for word, own in zip(words, ordered, strict=True)
            for spots in own["typical"]
            for block, place in spots
        ]
        passages = find_passages(writer, subject.text.blocks, requests)
        return {
            "found": ordered,
            "passages": passages,
            "usual": _baselines(writer, subject, starts),
        }

    stage = workspace.stage(
        "description",
        write,
        parents=[concordance.stage],
        parameters={"starts": [*starts.items()]},
        label="describe",
    )
    summary = stage.summary
    found = list(zip(words, summary["found"], strict=True))
    tables = {
        "neighbors": _neighbor_rows(subject, found),
        "passages": _passage_rows(subject, found, iter(summary["passages"])),
        "trajectory": _trajectory_rows(subject, found, summary["usual"]),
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


def _baselines(writer: StageWriter, subject: Subject, starts: dict[int, int | None]) -> list[Any]:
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
        writer, "peers", changes_from, arguments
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


def _neighbor_rows(subject: Subject, found: list[tuple[Ranked, Any]]) -> Rows:
    names = [subject.targets.words[rank] for rank in subject.concordance.context_ranks.tolist()]
    for word, own in found:
        for head, leans in _by_group(subject, word, own["neighbors"]):
            yield from ((*head, names[context], *lean) for context, lean in leans)


def _passage_rows(
    subject: Subject, found: list[tuple[Ranked, Any]], passages: Iterator[Any]
) -> Rows:
    unit_names = subject.text.findings.units
    for word, own in found:
        for head, spots in _by_group(subject, word, own["typical"]):
            for _ in spots:
                *text, file, line, source, unit, label, numbering = next(passages)
                yield *head, *text, file, line, source, unit_names.get(unit, unit), label, numbering


def _trajectory_rows(
    subject: Subject, found: list[tuple[Ranked, Any]], baselines: list[Any]
) -> Rows:
    names = [group.name for group in subject.design.groups]
    for (word, own), baseline in zip(found, baselines, strict=True):
        if (start := _start(word, subject)) is not None:
            for group, changes in zip(_groups_of(word), own["trajectory"], strict=True):
                yield word.row["word"], names[group], *changes, names[start], baseline[group]


def _gaps(subject: Subject, words: Sequence[Ranked]) -> Rows:
    for word in words:
        for at, group in enumerate(subject.design.groups):
            if not word.row["units"][at]:
                reason = why_left_out(word.row["uses"][at], subject.design)
                if at == subject.reference:
                    reason += "; it is the reference, so the word has no curve"
                yield word.row["word"], group.name, reason
