"""What differs for a word: the neighbours that each group leans to, typical passages, its course,
and the shares of its senses.

These tables cover the named words, or else the leading and the frequent ones.
"""

import functools
import itertools
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from gramfold._base.progress import step
from gramfold._base.types import Array
from gramfold._engine.workspace import run_blocks
from gramfold._linalg.projection import normalize_rows
from gramfold._model.lookup import WordLookup
from gramfold._model.senses import LEAST_USES, SAMPLED_USES, UseSpace, sense_centres
from gramfold._text.kernels import intern, split_block
from gramfold._text.tokenizers import LINE_END, READY_MADE, TextRules
from gramfold._tools.compare.concordance import Concordance, Word
from gramfold._tools.compare.groups import LEFT_OUT
from gramfold._tools.compare.intervals import GroupMeans, change_intervals, leanings, shares
from gramfold._tools.compare.kernels import pair_changes, sum_uses
from gramfold._tools.compare.ranking import Score, medians, why_left_out
from gramfold._tools.compare.reading import Block
from gramfold._tools.compare.targets import Compound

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

_WORDS_WITH_SENSES = 100  # the head of the ranking; each takes a fifth of a second

Rows = Iterable[Sequence[Any]]  # of a table, with numbers in place of words and groups


def described_words(concordance: Concordance, tested: list[int]) -> list[int]:
    """The head of the ranking, and then the words that people look up, which are the frequent."""
    if concordance.text.targets.named:
        return tested
    groups = len(concordance.design.groups)
    head = max(_HEAD // groups, _LEAST_WORDS)
    more = max(min(_DESCRIBED // groups, _MOST_WORDS) - head, 0)
    chosen = {*tested[:head], *concordance.counts.commonest_first(tested[head:])[:more]}
    return [word for word in tested if word in chosen]


@step("describe")
def describe(
    concordance: Concordance,
    scores: dict[int, Score],
    weights: Array,
    has_curves: bool,
    reference: int | None,
) -> dict[str, Rows]:
    """`weights` say how telling each word of the model is as a neighbour."""
    ranks, starts = concordance.contexts.ranks, {}
    for word, score in scores.items():
        start = score.groups[0] if reference is None else reference
        if has_curves and start in score.groups:
            starts[word] = start
    measure = functools.partial(_differences, ranks, weights[ranks], starts)
    found = concordance.map("describe", measure, scores).values()
    neighbors, typical, steps = ([row for own in found for row in own[at]] for at in range(3))
    usual = _baselines(concordance, starts)
    return {
        "neighbors": neighbors,
        "passages": list(_passages(concordance, typical)),
        "trajectory": [(word, group, *rest, usual[word][group]) for word, group, *rest in steps],
        "gaps": _gaps(concordance, scores, reference),
    }


def _differences(ranks: Array, weights: Array, starts: dict[int, int], word: Word) -> list[Rows]:
    """The word's rows of neighbours, of the places of typical uses, and of its trajectory."""
    means = GroupMeans(word.units)
    groups = np.r_[word.units.groups[means.cells], LEFT_OUT][word.owners]
    order = np.argsort(groups, kind="stable")
    members = np.split(order, groups[order].searchsorted(range(len(word.groups))))[1:]
    directions = means.of(means.own - means.others).astype(np.float32)
    typical = [
        (word.target, group, *spot)
        for group, uses, direction in zip(word.groups, members, directions, strict=True)
        for spot in _typical(word, uses, direction)
    ]
    steps = _trajectory(word, means, starts[word.target]) if word.target in starts else []
    return [list(_neighbors(word, means, members, ranks, weights)), typical, steps]


def _neighbors(
    word: Word, means: GroupMeans, members: list[Array], ranks: Array, weights: Array
) -> Rows:
    """A group shows only words that it has itself beside this one, to avoid anachronisms."""
    contexts = word.uses["contexts"]
    counts = [np.bincount(contexts[own].ravel(), minlength=len(weights)) for own in members]
    present = np.flatnonzero(sum(counts) > 0)
    present = present[present > 0]
    # The candidates weigh most around the word, with each group counting alike.
    rates = sum(count[present] / len(own) for count, own in zip(counts, members, strict=True))
    candidates = present[np.argsort(-rates * weights[present], kind="stable")[:_CANDIDATES]]
    leans = np.stack(leanings(means, normalize_rows(word.table[candidates])), axis=-1)
    for group, count, own in zip(word.groups, counts, leans, strict=True):
        eligible = np.flatnonzero((own[:, 0] > 0) & (count[candidates] > 0))
        for at in eligible[np.argsort(-own[eligible, 0], kind="stable")[:_SHOWN_NEIGHBORS]]:
            yield word.target, group, int(ranks[candidates[at]]), *own[at].tolist()


def _typical(word: Word, uses: Array, direction: Array) -> list[tuple[int, int]]:
    """The block and place of the uses that point furthest in their group's direction.

    Each is from another unit, and has other words around it.
    """
    uses = uses[:: -(-len(uses) // _SEARCHED_USES)]
    contexts = word.uses["contexts"][uses]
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


def _trajectory(word: Word, means: GroupMeans, start: int) -> Rows:
    """For each group, its relative change from the start and from the one before, with bounds."""
    later = np.tile(groups := np.arange(len(word.groups)), 2)
    earlier = np.r_[np.full(len(groups), word.groups.index(start)), 0, groups[:-1]]
    pairs = pair_changes(word.units)
    found = np.stack(change_intervals(means, pairs.change[earlier, later], earlier, later), axis=-1)
    found = pairs.relative(found)
    found[pairs.weight[earlier, later] == 0] = np.nan
    found[earlier == later] = 0
    rows = zip(word.groups, np.hstack(np.split(found, 2)).tolist(), strict=True)
    return [(word.target, group, *changes, start) for group, changes in rows]


def _baselines(concordance: Concordance, starts: dict[int, int]) -> dict[int, list[float]]:
    """For each word and group, the median change of the word's peers from the same start."""
    peers = dict(zip(starts, concordance.counts.peers(list(starts)).tolist(), strict=True))
    wanted: dict[int, set[int]] = defaultdict(set)
    for word, own in peers.items():
        own[:] = [peer for peer in own if peer != word]
        for peer in own:
            wanted[peer].add(starts[word])
    groups, usual = len(concordance.design.groups), {}
    curves = concordance.map("baselines", functools.partial(_curves, groups, wanted), wanted)
    for word, start in starts.items():
        of_peers = np.reshape([curves[peer][str(start)] for peer in peers[word]], (-1, groups))
        of_peers[:, start] = 0
        usual[word] = medians(of_peers.T).tolist()
    return usual


def _curves(groups: int, wanted: dict[int, set[int]], word: Word) -> dict[str, list[float]]:
    """For each start that is wanted, the word's change to each group of the design, or NaN."""
    changes = np.full((groups, groups), np.nan)
    if len(word.groups) >= 2:
        pairs = pair_changes(word.units)
        known = np.where(pairs.weight > 0, pairs.relative(pairs.change), np.nan)
        changes[np.ix_(word.groups, word.groups)] = known
    return {str(start): changes[start].tolist() for start in wanted[word.target]}


def _gaps(concordance: Concordance, scores: dict[int, Score], reference: int | None) -> Rows:
    counts = concordance.counts.uses[list(scores)].toarray().tolist()
    for (word, score), uses in zip(scores.items(), counts, strict=True):
        for group in sorted({*range(len(uses))} - {*score.groups}):
            reason = why_left_out(uses[group], concordance.design)
            if group == reference:
                reason += "; it is the reference, so the word has no curve"
            yield word, group, reason


def _passages(concordance: Concordance, spots: Rows) -> Rows:
    text, by_block = concordance.text, defaultdict(list)
    for word, _, block, place in spots:
        by_block[block].append((place, text.targets.runs(word)))
    work = [(text.blocks[block], wanted) for block, wanted in by_block.items()]
    cited = run_blocks(concordance.writer, "cite", _cite, work)
    found = dict(zip(by_block, map(iter, cited), strict=True))
    for word, group, block, _ in spots:
        yield word, group, *next(found[block])


def _cite(block: Block, wanted: list[tuple[int, Compound]]) -> Rows:
    """For each place, and the runs that may start there: the cells from "before" on."""
    tokens, letters = block.tokens(), block.part.read("text")
    text = letters.tobytes()
    line_starts = np.r_[0, np.flatnonzero(letters == ord("\n")) + 1]
    run_starts, first_places = _runs(letters, block.rules)
    records = tokens.ends.searchsorted([place for place, _ in wanted])
    reach, found = 4 * _SIDE + 4, []  # bytes that hold more than _SIDE characters of any script
    citations = block.citations(tokens, records)
    for (place, runs), record, citation in zip(wanted, records, citations, strict=True):
        length = max(len(run) for run in runs if tuple(tokens.ids[place:][: len(run)]) == run)
        first, last = first_places.searchsorted([place + 1, place + length]) - 1
        start, stop = run_starts[first], next(_RUN.finditer(text, run_starts[last])).end()
        before = text[max(line_starts[record], start - reach) : start].decode(errors="ignore")
        after = text[stop : min(line_starts[record + 1], stop + reach)].decode(errors="ignore")
        skipped = place - first_places[first]
        head, use, tail = _split_at(text[start:stop].decode(), skipped, length, block.rules)
        passage = _clipped((before + head)[::-1])[::-1], _clipped(use), _clipped(tail + after)
        found.append((*passage, *(citation._replace(unit=None) if block.run_tokens else citation)))
    return found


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


def _split_at(runs: str, skipped: int, length: int, rules: TextRules) -> tuple[str, str, str]:
    """Cut some tokens out of the runs that hold them, in which `skipped` other tokens come first.

    Where the text rules have changed their spelling, the runs stand for them as a whole.
    """
    tokens, runs = rules.tokenize(runs), runs.replace(READY_MADE, "")
    if len(tokens) > length and (own := tokens[skipped : skipped + length]):
        earlier = " ".join(tokens[:skipped]).count(own[0])
        firsts = [found.start() for found in re.finditer(re.escape(own[0]), runs, re.I)]
        pattern = re.compile(r"\s*".join(map(re.escape, own)), re.I)
        if earlier < len(firsts) and (found := pattern.search(runs, firsts[earlier])):
            return runs[: found.start()], found[0], runs[found.end() :]
    return "", runs, ""


def _clipped(text: str) -> str:
    """The start of a text, on one line, cut at a space if there is one nearby."""
    text = text.replace(READY_MADE, "")
    spaced = (" " * text[:1].isspace() + " ".join(text[: 8 * _SIDE].split())).rstrip()
    if len(spaced) <= _SIDE:
        return spaced
    space = spaced.rfind(" ", _SIDE // 2, _SIDE + 1)
    return spaced[: space if space > 0 else _SIDE] + " …"


@step("senses")
def sense_rows(
    concordance: Concordance, tested: list[int], lookup: WordLookup, space: UseSpace
) -> Rows:
    """The senses are learned from the compared uses, without their groups.

    So they need no store, and a sense that the model's own text lacks can show.
    """
    targets, ranks, directions = concordance.text.targets, concordance.contexts.ranks, {}
    for word in tested[:_WORDS_WITH_SENSES]:  # that of a set is the mean of its members'
        members = lookup.look_up(list(map(targets.spelling, targets.runs(word))))
        directions[word] = normalize_rows(members.vectors).mean(axis=0)
    arrays = space.centre, space.whitening, space.weights[ranks]
    found = concordance.map("senses", functools.partial(_senses, *arrays, directions), directions)
    rows = itertools.chain(*found.values())
    return [(*cells, targets.spelling(ranks[nearest])) for *cells, nearest in rows]


def _senses(
    centre: Array, whitening: Array, weights: Array, directions: dict[int, Array], word: Word
) -> Rows:
    """A row for each sense and group. It ends with the contexts that are nearest to the sense."""

    def rows_of(contexts: Array) -> Array:
        return word.table[contexts, : len(centre)]

    space = UseSpace(centre, whitening, weights, rows_of)
    contexts, has_vector = word.uses["contexts"], np.asarray(word.table.any(axis=1))
    usable = np.flatnonzero((word.owners != LEFT_OUT) & has_vector[contexts].any(axis=1))
    if len(usable) < LEAST_USES:
        return []
    around, own = contexts[usable].astype(np.int32), directions[word.target]
    around[around == 0] = -1
    sample = np.random.default_rng(word.seed).permutation(len(around))[:SAMPLED_USES]
    centres = sense_centres(space.vectors(own, around[sample]))
    blocks = np.split(around, range(SAMPLED_USES, len(around), SAMPLED_USES))
    senses = np.concatenate([centres.nearest(space.vectors(own, block)) for block in blocks])

    counts = np.zeros((len(word.units.uses), senses.max() + 1), np.float32)
    np.add.at(counts, (word.owners[usable], senses), 1)
    found = np.stack(shares(word.units._replace(sums=counts)), axis=-1)
    rows = []
    for number, sense in enumerate(np.argsort(-counts.sum(axis=0), kind="stable"), 1):
        nearest = space.nearest_ranks(around[senses == sense], centres.sums[sense]).tolist()
        for group, figures in zip(word.groups, found[:, sense].tolist(), strict=True):
            rows.append((word.target, number, group, *figures, nearest))
    return rows
