"""The uses of the compared words, sorted by word, so that a task reads only those of its words."""

import functools
import itertools
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from gramfold._base.progress import step
from gramfold._base.types import Array
from gramfold._engine.blocks import task
from gramfold._engine.memory import Footprint
from gramfold._engine.stage import Part, StageWriter
from gramfold._engine.workspace import batches, run_blocks
from gramfold._fit.phrases import hash_ngrams
from gramfold._model.lookup import WordLookup
from gramfold._text.kernels import HASH_RANGE
from gramfold._tools.compare.groups import LEAST_UNITS, LEAST_USES, LEFT_OUT, Cells, Counts, Design
from gramfold._tools.compare.kernels import SIDE_PLACES, Units, fill_contexts, padded, sum_uses
from gramfold._tools.compare.reading import Block, Keyed, StoredText, hashed, sort_rows
from gramfold._tools.compare.targets import Compound, Targets, Uses

HALF_WEIGHT = 1e-3  # the frequency at which a context counts half; 1e-4 finds fewer planted words
_MOST_CONTEXTS = 2**16 - 1  # so that a context takes two bytes
# A frequent word is measured on a sample, which bounds its time and memory. The sample holds
# about this many uses or units, shared among the groups, whichever is more.
_SAMPLE, _LEAST_SAMPLE = 5000, 250
_USES_IN_LARGE_UNITS = 20  # times as many uses are kept where the units are few and long
_USE_COPIES = 3  # of a task's uses, while they are read and sorted
_UNIT_COPIES = 5  # of the sums of one word's units, while it is tested or described
_TASKS_FOR_A_THREAD = 6  # words differ in cost, so smaller tasks end more evenly

USE = np.dtype(
    [
        ("unit", np.int64),
        ("cell", np.int32),
        ("block", np.int32),
        ("place", np.int32),  # among the block's ids
        ("contexts", np.uint16, 2 * SIDE_PLACES),
    ]
)
_BYTES = np.dtype(f"V{USE.itemsize}")  # a use as it is stored, and as NumPy moves it fastest


class Contexts(NamedTuple):
    """The words that count as context. Context 0 stands for no word."""

    ranks: Array  # of each context's word
    table: Array  # its weighted vector
    context_of: Array  # for each word of the targets

    @classmethod
    def of(cls, totals: Array, targets: Targets, lookup: WordLookup) -> "Contexts":
        totals = totals[: targets.known]
        frequent = np.argsort(-totals, kind="stable")[:_MOST_CONTEXTS]
        ranks = np.r_[0, np.sort(frequent[totals[frequent] > 0])]
        context_of = np.zeros(len(targets.words), np.uint16)
        context_of[ranks[1:]] = np.arange(1, len(ranks))
        table = padded(lookup.table.take(ranks))
        table *= lookup.vocabulary.weights(HALF_WEIGHT)[ranks, None]
        table[0] = 0
        return cls(ranks, table, context_of)


def _contexts_of(ids: Array, uses: Uses, context_of: Array, compounds: Sequence[Compound]) -> Array:
    """The contexts of each use. As a word is no context of itself, neither is one of its set."""
    contexts = np.zeros((len(uses.places), 2 * SIDE_PLACES), np.uint16)
    fill_contexts(ids, uses.places, uses.lengths, context_of, contexts)
    for target, compound in enumerate(compounds, len(context_of)):
        if members := [run[0] for run in compound if len(run) == 1]:
            own = contexts[is_own := uses.targets == target]
            contexts[is_own] = np.where(np.isin(own, context_of[members]), 0, own)
    return contexts


class Word(NamedTuple):
    """One word as a task sees it. It has only the groups and strata that take part in its test."""

    target: int
    seed: int  # of the user's seed and the word itself, so other words do not affect it
    groups: list[int]  # by their numbers in `units`
    units: Units
    cells: Array  # the number that each of its cells has in the design
    uses: Array  # of dtype USE
    owners: Array  # the unit of each use, or LEFT_OUT
    table: Array  # the weighted vector of each context


def comparison_footprint(lookup: WordLookup, groups: int) -> Footprint:
    """A task holds the vectors of the contexts, and the sample of one frequent word."""
    row_bytes = padded(np.zeros((1, lookup.dim))).nbytes
    table = min(len(lookup.vocabulary), _MOST_CONTEXTS) * row_bytes
    units = max(_SAMPLE, groups * _LEAST_SAMPLE)
    word = units * (_UNIT_COPIES * row_bytes + _USES_IN_LARGE_UNITS * _USE_COPIES * USE.itemsize)
    remedy = "make fewer groups, or use a model with fewer dimensions"
    return Footprint("comparing", table + word, client=3 * table, remedy=remedy)


@dataclass
class Concordance:
    """The sorted uses, and all else that the tables draw on."""

    writer: StageWriter
    text: StoredText
    design: Design
    counts: Counts
    contexts: Contexts
    seed: int

    @step("sort the uses")
    def sort(self, words: Array) -> None:
        """Store the uses of these targets, which are in order. `map` can then visit them."""
        uses, budget = self.counts.uses[words].toarray(), self.writer.budget
        units = np.array([group.tested_units for group in self.design.groups])
        of_units, of_uses = _sampling_rates(uses, units)
        sizes = np.ceil((uses * of_units * of_uses).sum(axis=1)).astype(int).tolist()
        fitting = budget.block_bytes // (USE.itemsize * _USE_COPIES)
        even = sum(sizes) // (_TASKS_FOR_A_THREAD * budget.threads)
        parts = batches(words.tolist(), sizes, min(fitting, max(even, _SAMPLE)))
        self._bounds = [*(part[0] for part in parts), len(self.text.targets)]
        sample = self._sampler(words, of_units.astype(np.float32), of_uses.astype(np.float32))
        arguments = sample, self.text.blocks, self._bounds, np.empty(0, _BYTES)
        self._parts = sort_rows(self.writer, "sort", *arguments, finish=_by_unit)
        self.writer.scratch.part("contexts").write(table=self.contexts.table)

    def _sampler(self, words: Array, of_units: Array, of_uses: Array) -> Callable[..., Any]:
        placement, cell_groups, seed = self.design.placement, self.design.cells.group, self.seed
        find_uses, compounds = self.text.targets.finder(), self.text.targets.compounds
        context_of, row_of = self.contexts.context_of, np.full(len(self.text.targets), -1, np.int32)
        row_of[words] = np.arange(len(words))

        def sample(block: Block) -> Iterator[Keyed]:
            tokens = block.tokens()
            cells, units = placement.cells_of(tokens), placement.units_of(tokens)
            found, groups = find_uses(tokens.ids), cell_groups[cells]
            rows, records = row_of[found.targets], tokens.records()[found.places]
            draws = np.where(cells == LEFT_OUT, 1, _draws(seed, groups, units))
            kept = np.flatnonzero(rows >= 0)
            kept = kept[draws[records[kept]] < of_units[rows[kept], groups[records[kept]]]]

            rates = of_uses[rows[kept], groups[records[kept]]]
            thinned = np.flatnonzero(rates < 1)
            at = records[kept[thinned]]
            from_end = tokens.ends[at] - found.places[kept[thinned]]
            is_dropped = _draws(seed, units[at], tokens.lines[at], from_end) >= rates[thinned]
            kept = np.delete(kept, thinned[is_dropped])
            kept = kept[np.argsort(rows[kept], kind="stable")]
            found, records = Uses(*(column[kept] for column in found)), records[kept]

            uses = np.empty(len(kept), USE)
            uses["unit"], uses["cell"] = units[records], cells[records]
            uses["block"], uses["place"] = block.number, found.places
            uses["contexts"] = _contexts_of(tokens.ids, found, context_of, compounds)
            yield Keyed(found.targets, uses.view(_BYTES))

        return sample

    def map(
        self, name: str, measure: Callable[[Word], Any], words: Iterable[int]
    ) -> dict[int, Any]:
        """What `measure` returns for each word, which must be small JSON. Each name serves once."""
        words, spell = list(words), self.text.targets.name
        seeds = [(word, hashed(f"{self.seed} {spell(word)}")) for word in sorted(words)]
        cuts = itertools.pairwise(np.searchsorted(sorted(words), self._bounds))
        work = [(part, seeds[a:b]) for part, (a, b) in zip(self._parts, cuts, strict=True) if a < b]
        visit = task(_visitor, self.writer.scratch.part("contexts"), self.design.cells, measure)
        found = dict(itertools.chain(*run_blocks(self.writer, name, operator.call, work, visit)))
        return {word: found[word] for word in words}


def _sampling_rates(uses: Array, units: Array) -> tuple[Array, Array]:
    """words × groups, twice: the share of the units that is kept, and of the uses in those.

    Keeping whole units at random leaves them exchangeable, and so the test exact.
    """
    sample = max(_SAMPLE // len(units), _LEAST_SAMPLE)
    of_units = sample / np.maximum(np.minimum(uses, units), sample)
    most = _USES_IN_LARGE_UNITS * sample
    of_uses = most / np.maximum(uses * of_units, most)
    return np.where(uses >= LEAST_USES, of_units, 0), of_uses


def _draws(seed: int, *columns: Array) -> Array:
    """Numbers from 0 to 1 that depend on the seed and on each row's values alone."""
    draws: Array = hash_ngrams(np.column_stack(columns), seed) / float(HASH_RANGE)
    return draws


def _by_unit(pieces: Sequence[Keyed]) -> Keyed:
    """The shuffle keeps the order of the text, so the uses of a unit stay in that order."""
    words, stored = map(np.concatenate, zip(*pieces, strict=True))
    order = np.lexsort((stored.view(USE)["unit"], stored.view(USE)["cell"], words))
    return Keyed(words[order].astype(np.int32), stored[order])


def _visitor(contexts: Part, cells: Cells, measure: Callable[[Word], Any]) -> Callable[..., Any]:
    return functools.partial(_visit_words, contexts.read("table"), cells, measure)


def _visit_words(
    table: Array, cells: Cells, measure: Callable[[Word], Any], part: Part, seeds: list[Any]
) -> list[Any]:
    with part.reading() as read:
        spans = read("keys").searchsorted([(word, word + 1) for word, _ in seeds])
        uses = read("rows", spans.min(), spans.max()).view(USE)
    return [
        (word, measure(_word(word, seed, uses[start:stop], table, cells)))
        for (word, seed), (start, stop) in zip(seeds, spans - spans.min(), strict=True)
    ]


def _word(target: int, seed: int, uses: Array, table: Array, design: Cells) -> Word:
    of_uses, units = uses["cell"], uses["unit"]
    starts_unit = np.ones(len(uses), bool)
    starts_unit[1:] = (of_uses[1:] != of_uses[:-1]) | (units[1:] != units[:-1])
    cells, owners = of_uses[starts_unit], starts_unit.cumsum() - 1
    sums, counts = sum_uses(np.ascontiguousarray(uses["contexts"]), owners, len(cells), table)
    if not (kept := _taking_part(cells, counts, design.group, design.stratum)).all():
        cells, sums, counts = cells[kept], sums[kept], counts[kept]
        owners = np.where(kept, kept.cumsum() - 1, LEFT_OUT)[owners]
    sizes = np.bincount(cells)
    present = sizes.nonzero()[0]
    groups, numbers = _renumbered(design.group[present])
    found = Units(sums, counts, sizes[present], numbers, _renumbered(design.stratum[present])[1])
    return Word(target, seed, groups.tolist(), found, present, uses, owners, table)


def _renumbered(numbers: Array) -> tuple[Array, Array]:
    """The distinct numbers, and the place of each number among those."""
    distinct = np.bincount(numbers).nonzero()[0]
    return distinct, distinct.searchsorted(numbers)


def _taking_part(cells: Array, counts: Array, cell_groups: Array, cell_strata: Array) -> Array:
    """For each unit, whether its group has enough uses and units, and its stratum two groups."""
    groups, kept = cell_groups[cells], counts > 0
    while True:
        units, uses = np.bincount(groups, kept), np.bincount(groups, counts * kept)
        enough: Array = kept & ((units >= LEAST_UNITS) & (uses >= LEAST_USES))[groups]
        if not cell_strata[-1]:  # there is one stratum
            return enough
        is_present = np.bincount(cells[enough], minlength=len(cell_strata)) > 0
        kept = enough & (np.bincount(cell_strata, is_present) >= 2)[cell_strata[cells]]
        if (kept == enough).all():
            return enough


def uses_frame(text: StoredText, lookup: WordLookup) -> Any:
    """A row for each use of the one named target, in the order of the text.

    A use without a known neighbour gets zeros.
    """
    [target], known = text.targets.named, text.targets.known
    find_uses, compounds = text.targets.finder(), text.targets.compounds

    def count(block: Block) -> Array:
        tokens = block.tokens()
        ids = tokens.ids[(tokens.ids >= 0) & ~tokens.is_copy[tokens.records()]]
        return np.bincount(ids, minlength=known)[:known]

    _, table, context_of = Contexts.of(text.total(count), text.targets, lookup)

    def collect(block: Block) -> list[Any]:
        tokens = block.tokens()
        found = find_uses(tokens.ids)
        records = tokens.records()[found.places]
        is_wanted = (found.targets == target) & ~tokens.is_copy[records]
        found, records = Uses(*(column[is_wanted] for column in found)), records[is_wanted]
        labels = [tokens.labels[at][:3] for at in tokens.label_numbers[records]]
        sources = [each.source for each in block.citations(tokens, records)]
        around = _contexts_of(tokens.ids, found, context_of, compounds)
        return list(zip(labels, sources, around.tolist(), strict=True))

    uses, findings, names = text.total(collect), text.findings, text.groups
    around = np.array([each for *_, each in uses], np.uint16).reshape(-1, 2 * SIDE_PLACES)
    vectors = sum_uses(around, np.arange(len(around)), len(around), table)[0][:, : lookup.dim]
    rows = [
        (names[group], findings.unit_name(unit) or source, source, vector, findings.strata[stratum])
        for ((group, stratum, unit), source, _), vector in zip(uses, vectors, strict=True)
    ]
    frame = pd.DataFrame(rows, columns=["group", "unit", "source", "vector", "stratum"])
    return frame if text.labelling.within else frame.drop(columns="stratum")
