"""The uses of the compared words, sorted by word, so that a task reads only those of its words."""

import functools
import itertools
import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import numpy as np

from gramfold._compare.census import Block, Census, hashed
from gramfold._compare.groups import Group
from gramfold._compare.kernels.occurrences import (
    MOST_CONTEXTS,
    SIDE_PLACES,
    contexts_around,
    padded,
    sum_uses,
)
from gramfold._compare.kernels.permuting import Units
from gramfold._compare.scratch import Scratch
from gramfold._compare.targets import Choice, Targets, find_uses
from gramfold._engine.blocks import task
from gramfold._engine.execute import compute
from gramfold._engine.memory import Budget
from gramfold._engine.parts import Part
from gramfold._engine.workspace import batches
from gramfold._model.lookup import WordLookup
from gramfold._phrases.kernels import hash_ngrams
from gramfold._tokens.sampling import HASH_RANGE
from gramfold._types import Array

LEAST_USES, LEAST_UNITS = 5, 2  # for a group to take part in a word's test
# A frequent word is measured on a sample, which bounds its time and memory. The sample holds
# about this many uses or units, shared among the groups, whichever is more.
_SAMPLE, _LEAST_SAMPLE = 5000, 250
_USES_IN_LARGE_UNITS = 20  # times as many uses are kept where the units are few and long
_HALF_WEIGHT = 1e-3  # the frequency at which a context counts half; 1e-4 finds fewer planted words
_USE_COPIES = 3  # of a task's uses, while they are read and sorted
_TASKS_FOR_A_THREAD = 6  # words differ in cost, so smaller tasks end more evenly

USE = np.dtype(
    [
        ("unit", np.int64),
        ("word", np.int32),
        ("block", np.int32),
        ("place", np.int32),  # among the block's ids
        ("group", np.int32),
        ("contexts", np.uint16, 2 * SIDE_PLACES),
    ]
)
Result = TypeVar("Result")


class Word(NamedTuple):
    """One word as a task sees it. It has only the groups that take part in its test."""

    number: int
    seed: int  # of the user's seed and the word itself, so other words do not affect it
    groups: list[int]
    units: Units
    uses: Array  # of dtype USE, by group and unit
    table: Array  # the weighted vector of each context


@dataclass(frozen=True)
class Concordance:
    """Its words are numbered by their place in the choice that it was made for."""

    parts: list[Part]
    common: Part
    sizes: Array  # about how many uses each word has here
    context_words: Array  # the rank of the word of each context but the first
    budget: Budget

    def map(self, function: Callable[[Iterator[Word]], Result], words: Array) -> list[Result]:
        """Call a function on the workers for batches of these words, which must be in order."""
        sizes = self.sizes[words]
        fitting = self.budget.block_bytes // (USE.itemsize * _USE_COPIES)
        even = sizes.sum() // (_TASKS_FOR_A_THREAD * self.budget.threads)
        reading = functools.partial(_read_words, self.parts, self.common)
        most = int(min(fitting, max(even, _SAMPLE)))
        in_batches = batches(words.tolist(), sizes.tolist(), most)
        return compute([task(_test_words, function, reading, batch) for batch in in_batches])


def _test_words(function: Callable[..., Any], read: Callable[..., Any], words: list[int]) -> Any:
    return function(read(np.array(words)))


def sampling_rates(uses: Array, units: Array) -> tuple[Array, Array]:
    """words × groups, twice: the share of the units that is kept, and of the uses in those.

    Keeping whole units at random leaves them exchangeable, and so the test exact.
    """
    sample = max(_SAMPLE // len(units), _LEAST_SAMPLE)
    of_units = sample / np.maximum(np.minimum(uses, units), sample)
    most = _USES_IN_LARGE_UNITS * sample
    of_uses = most / np.maximum(uses * of_units, most)
    return np.where(uses >= LEAST_USES, of_units, 0), of_uses


def make_concordance(
    census: Census,
    groups: Sequence[Group],
    targets: Targets,
    choice: Choice,
    lookup: WordLookup,
    seed: int,
    scratch: Scratch,
    budget: Budget,
) -> Concordance:
    chosen, uses = choice.targets, choice.uses
    totals = functools.reduce(operator.add, census.uses.values()).toarray()[
        0, : len(lookup.vocabulary)
    ]
    frequent = np.argsort(-totals, kind="stable")[:MOST_CONTEXTS]
    context_words = np.sort(frequent[totals[frequent] > 0])
    context_of = np.zeros(len(targets.words), np.uint16)
    context_of[context_words] = np.arange(1, 1 + len(context_words))
    word_of = np.full(len(targets), -1, np.int32)
    word_of[chosen] = np.arange(len(chosen))
    tokens = [targets.tokens(target) for target in chosen.tolist()]
    of_units, of_uses = sampling_rates(uses, np.array([group.units for group in groups]))
    common = scratch.part("common")
    common.write(
        table=_context_table(lookup, context_words),
        context_of=context_of,
        word_of=word_of,
        lengths=np.array([len(each) for each in tokens]),
        seeds=np.array([hashed(" ".join([str(seed), *each])) for each in tokens]),
        of_units=of_units.astype(np.float32),
        of_uses=of_uses.astype(np.float32),
    )
    numbers = {group.key: number for number, group in enumerate(groups)}
    parts = [scratch.part(f"uses-{number}") for number in range(len(census.blocks))]
    compute(
        [
            task(_sort_uses, block, number, numbers, targets.phrases, seed, common, parts[number])
            for number, block in enumerate(census.blocks)
        ]
    )
    sizes = np.ceil((uses * of_units * of_uses).sum(axis=1))
    return Concordance(parts, common, sizes, context_words, budget)


def _context_table(lookup: WordLookup, words: Array) -> Array:
    table = padded(lookup.table.take(np.r_[0, words]))
    table *= np.r_[0, lookup.vocabulary.weights(_HALF_WEIGHT)[words]].astype(np.float32)[:, None]
    return table


def _sort_uses(
    block: Block,
    number: int,
    group_numbers: dict[str, int],
    phrases: list[tuple[int, ...]],
    seed: int,
    common: Part,
    output: Part,
) -> None:
    with block.part.reading() as read:
        ids, ends, local_groups, units, lines = map(
            read, ("ids", "ends", "groups", "units", "lines")
        )
    with common.reading() as read:
        context_of, word_of, lengths = map(read, ("context_of", "word_of", "lengths"))
        of_units, of_uses = read("of_units"), read("of_uses")
    # A group that has no number has no tokens either.
    groups = np.array([group_numbers.get(group, 0) for group in block.first_units])[local_groups]
    units = units + np.array(list(block.first_units.values()))[local_groups]

    places, targets = find_uses(ids, len(context_of), phrases)
    places, words = places[word_of[targets] >= 0], word_of[targets][word_of[targets] >= 0]
    records = np.repeat(np.arange(len(ends)), np.diff(ends, prepend=-1))[places]
    kept = _draws(seed, groups, units)[records] < of_units[words, groups[records]]
    rates = of_uses[words, groups[records]]
    thinned = np.flatnonzero(kept & (rates < 1))
    at = records[thinned]
    kept[thinned] = _draws(seed, units[at], lines[at], ends[at] - places[thinned]) < rates[thinned]
    order = np.flatnonzero(kept)[np.argsort(words[kept], kind="stable")]
    places, words, records = places[order], words[order], records[order]

    uses = np.empty(len(order), USE)
    uses["word"], uses["block"], uses["place"] = words, number, places
    uses["group"], uses["unit"] = groups[records], units[records]
    uses["contexts"] = contexts_around(ids, places, lengths[words], context_of)
    output.write(uses=uses, starts=np.searchsorted(words, np.arange(len(lengths) + 1)))


def _draws(seed: int, *columns: Array) -> Array:
    """Numbers from 0 to 1 that depend on the seed and on each row's values alone."""
    draws: Array = hash_ngrams(np.column_stack(columns), seed) / float(HASH_RANGE)
    return draws


def _read_words(parts: list[Part], common: Part, words: Array) -> Iterator[Word]:
    with common.reading() as read:
        table, seeds = read("table"), read("seeds")
    uses = np.concatenate([_read_uses(part, words) for part in parts])
    uses = uses.take(np.lexsort((uses["unit"], uses["group"], uses["word"])))
    starts_unit = np.ones(len(uses), bool)
    starts_unit[1:] = np.any([np.diff(uses[key]) != 0 for key in ("word", "group", "unit")], axis=0)
    bounds = [*np.searchsorted(uses["word"], words).tolist(), len(uses)]
    for word, (start, stop) in zip(words.tolist(), itertools.pairwise(bounds), strict=True):
        own = uses[start:stop]
        yield Word(
            word, int(seeds[word]), *_sum_units(own, starts_unit[start:stop], table), own, table
        )


def _read_uses(part: Part, words: Array) -> Array:
    with part.reading() as read:
        starts = read("starts", words[0], words[-1] + 2).tolist()
        uses: Array = read("uses", starts[0], starts[-1]).view(USE)
    return uses.compress(np.isin(uses["word"], words))


def _sum_units(uses: Array, starts_unit: Array, table: Array) -> tuple[list[int], Units]:
    """The groups that have enough uses and units, and the sums of their units."""
    groups, contexts = uses["group"][starts_unit], np.ascontiguousarray(uses["contexts"])
    sums, counts = sum_uses(contexts, starts_unit.cumsum() - 1, len(groups), table)
    sizes = np.bincount(groups, counts > 0).astype(np.int64)
    takes_part = (sizes >= LEAST_UNITS) & (np.bincount(groups, counts) >= LEAST_USES)
    if not (kept := (counts > 0) & takes_part[groups]).all():
        sums, counts = sums[kept], counts[kept]
    return takes_part.nonzero()[0].tolist(), Units(sums, counts, sizes[takes_part])
