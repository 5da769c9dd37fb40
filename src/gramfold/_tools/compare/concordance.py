"""The uses of the compared words, sorted by word, so that a task reads only those of its words."""

import functools
import hashlib
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from gramfold._base.types import Array
from gramfold._engine.blocks import shared, task
from gramfold._engine.execute import compute
from gramfold._engine.folder import Folder
from gramfold._engine.memory import Footprint
from gramfold._engine.shuffle import Merging, shuffle
from gramfold._engine.stage import Part, Stage, StageWriter
from gramfold._engine.workspace import Workspace, batches, run_blocks
from gramfold._fit.phrases import hash_ngrams
from gramfold._model.lookup import WordLookup
from gramfold._text.kernels import HASH_RANGE
from gramfold._tools.compare.groups import (
    LEAST_UNITS,
    LEAST_USES,
    LEFT_OUT,
    Choice,
    Design,
    Placement,
)
from gramfold._tools.compare.kernels import (
    MOST_CONTEXTS,
    SIDE_PLACES,
    Units,
    contexts_around,
    padded,
    sum_uses,
)
from gramfold._tools.compare.reading import (
    Block,
    Citation,
    Keyed,
    StoredText,
    hashed,
    joined,
    split_keyed,
)
from gramfold._tools.compare.targets import Compound, Targets, Uses, find_uses

HALF_WEIGHT = 1e-3  # the frequency at which a context counts half; 1e-4 finds fewer planted words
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
        totals = totals[: len(lookup.vocabulary)]
        frequent = np.argsort(-totals, kind="stable")[:MOST_CONTEXTS]
        ranks = np.r_[0, np.sort(frequent[totals[frequent] > 0])]
        context_of = np.zeros(len(targets.words), np.uint16)
        context_of[ranks[1:]] = np.arange(1, len(ranks))
        table = padded(lookup.table.take(ranks))
        table *= lookup.vocabulary.weights(HALF_WEIGHT)[ranks, None]
        table[0] = 0
        return cls(ranks, table, context_of)


def contexts_of(ids: Array, uses: Uses, context_of: Array, compounds: Sequence[Compound]) -> Array:
    """The contexts of each use. As a word is no context of itself, neither is one of its set."""
    contexts = contexts_around(ids, uses.places, uses.lengths, context_of)
    for target, compound in enumerate(compounds, len(context_of)):
        if members := [run[0] for run in compound if len(run) == 1]:
            own = contexts[is_own := uses.targets == target]
            contexts[is_own] = np.where(np.isin(own, context_of[members]), 0, own)
    return contexts


class Word(NamedTuple):
    """One word as a task sees it. It has only the groups and strata that take part in its test."""

    seed: int  # of the user's seed and the word itself, so other words do not affect it
    groups: list[int]  # by their numbers in `units`
    units: Units
    cells: Array  # the number that each of its cells has in the design
    uses: Array  # of dtype USE
    owners: Array  # the unit of each use, or LEFT_OUT
    table: Array  # the weighted vector of each context

    def use_groups(self) -> Array:
        """The group of each use, as `units` numbers them, or LEFT_OUT."""
        groups: Array = np.r_[self.units.groups.repeat(self.units.sizes), LEFT_OUT][self.owners]
        return groups


@dataclass(frozen=True)
class Concordance:
    """Its words are numbered by their place in the choice that it was made for."""

    stage: Stage
    context_ranks: Array

    def map(
        self, writer: StageWriter, step: str, function: Callable[[Word], Any], words: Iterable[int]
    ) -> dict[int, Any]:
        """What a function returns for each of these words, which must be small JSON."""
        return self.map_with(writer, step, function, dict.fromkeys(words, ()))

    def map_with(
        self,
        writer: StageWriter,
        step: str,
        function: Callable[..., Any],
        arguments: Mapping[int, Sequence[Any]],
    ) -> dict[int, Any]:
        """The same, where each word has further arguments of its own."""
        words, bounds = sorted(arguments), self.stage.summary["bounds"]
        cuts = itertools.pairwise(np.searchsorted(words, bounds).tolist())
        work = [
            (self._part(f"uses-{low}"), function, {word: arguments[word] for word in words[a:b]})
            for low, (a, b) in zip(bounds, cuts, strict=False)
            if a < b
        ]
        common = task(Part.read_all, self._part("common"))
        results = itertools.chain(*run_blocks(writer, step, _visit_words, work, common))
        return dict(zip(words, results, strict=True))

    def _part(self, name: str) -> Part:
        return Part(self.stage.folder, name, self.stage.name)


def sampling_rates(uses: Array, units: Array) -> tuple[Array, Array]:
    """words × groups, twice: the share of the units that is kept, and of the uses in those.

    Keeping whole units at random leaves them exchangeable, and so the test exact.
    """
    sample = max(_SAMPLE // len(units), _LEAST_SAMPLE)
    of_units = sample / np.maximum(np.minimum(uses, units), sample)
    most = _USES_IN_LARGE_UNITS * sample
    of_uses = most / np.maximum(uses * of_units, most)
    return np.where(uses >= LEAST_USES, of_units, 0), of_uses


def comparison_footprint(lookup: WordLookup, groups: int) -> Footprint:
    """A task holds the vectors of the contexts, and the sample of one frequent word."""
    row_bytes = padded(np.zeros((1, lookup.dim))).nbytes
    table = min(len(lookup.vocabulary), MOST_CONTEXTS) * row_bytes
    units = max(_SAMPLE, groups * _LEAST_SAMPLE)
    word = units * (_UNIT_COPIES * row_bytes + _USES_IN_LARGE_UNITS * _USE_COPIES * USE.itemsize)
    remedy = "make fewer groups, or use a model with fewer dimensions"
    return Footprint("comparing", table + word, client=3 * table, remedy=remedy)


class _Sampling(NamedTuple):
    """What a worker needs to pick the uses of a block."""

    placement: Placement
    cell_groups: Array
    compounds: list[Compound]
    context_of: Array
    word_of: Array  # for each target, its number or -1
    of_units: Array
    of_uses: Array
    seed: int


def make_concordance(
    workspace: Workspace,
    text: StoredText,
    design: Design,
    targets: Targets,
    choice: Choice,
    contexts: Contexts,
    seed: int,
) -> Concordance:
    def write(writer: StageWriter) -> dict[str, Any]:
        names = map(targets.name, choice.targets.tolist())
        Part(writer.folder, "common", writer.name).write(
            table=contexts.table,
            seeds=np.array([hashed(f"{seed} {name}") for name in names]),
            cell_groups=design.cells.group,
            cell_strata=design.cells.stratum,
        )
        word_of = np.full(len(targets), -1, np.int32)
        word_of[choice.targets] = np.arange(len(choice.targets))
        units = np.array([group.tested_units for group in design.groups])
        of_units, of_uses = sampling_rates(choice.uses, units)
        sampling = _Sampling(
            design.placement,
            design.cells.group,
            targets.compounds,
            contexts.context_of,
            word_of,
            of_units.astype(np.float32),
            of_uses.astype(np.float32),
            seed,
        )
        sizes = np.ceil((choice.uses * of_units * of_uses).sum(axis=1)).astype(int).tolist()
        fitting = writer.budget.block_bytes // (USE.itemsize * _USE_COPIES)
        even = sum(sizes) // (_TASKS_FOR_A_THREAD * writer.budget.threads)
        parts = batches(range(len(sizes)), sizes, min(fitting, max(even, _SAMPLE)))
        bounds = [*(words[0] for words in parts), len(sizes)]
        merging = Merging(Keyed(np.empty(0, np.int32), np.empty(0, _BYTES)), split_keyed, joined)
        blocks = list(enumerate(text.blocks))
        finish = functools.partial(_store_uses, writer.folder, writer.name)
        shuffle(writer, "sort", merging, _sampled_uses, blocks, bounds, finish, shared(sampling))
        return {"bounds": bounds}

    parameters = {
        "vectors": hashlib.sha256(contexts.table.data).hexdigest(),
        "named": [(target, targets.name(target)) for target in targets.named or ()],
        "seed": seed,
    }
    label = "sort the uses"
    stage = workspace.stage(
        "concordance", write, parents=[text.stage], parameters=parameters, label=label
    )
    return Concordance(stage, contexts.ranks)


def _sampled_uses(sampling: _Sampling, number: int, block: Block) -> Iterator[Keyed]:
    tokens, seed = block.tokens(), sampling.seed
    cells, units = sampling.placement.cells_of(tokens), sampling.placement.units_of(tokens)
    groups = sampling.cell_groups[cells]
    found = find_uses(tokens.ids, len(sampling.context_of), sampling.compounds)
    words, records = sampling.word_of[found.targets], tokens.records()[found.places]
    draws = np.where(cells == LEFT_OUT, 1, _draws(seed, groups, units))
    kept = np.flatnonzero(words >= 0)
    kept = kept[draws[records[kept]] < sampling.of_units[words[kept], groups[records[kept]]]]

    rates = sampling.of_uses[words[kept], groups[records[kept]]]
    thinned = np.flatnonzero(rates < 1)
    at = records[kept[thinned]]
    from_end = tokens.ends[at] - found.places[kept[thinned]]
    is_dropped = _draws(seed, units[at], tokens.lines[at], from_end) >= rates[thinned]
    kept = np.delete(kept, thinned[is_dropped])
    kept = kept[np.argsort(words[kept], kind="stable")]
    found, records = Uses(*(column[kept] for column in found)), records[kept]

    uses = np.empty(len(kept), USE)
    uses["unit"], uses["cell"] = units[records], cells[records]
    uses["block"], uses["place"] = number, found.places
    uses["contexts"] = contexts_of(tokens.ids, found, sampling.context_of, sampling.compounds)
    yield Keyed(words[kept], uses.view(_BYTES))


def _draws(seed: int, *columns: Array) -> Array:
    """Numbers from 0 to 1 that depend on the seed and on each row's values alone."""
    draws: Array = hash_ngrams(np.column_stack(columns), seed) / float(HASH_RANGE)
    return draws


def _store_uses(folder: Folder, stage: str, pieces: Sequence[Keyed], low: int, high: int) -> None:
    """The shuffle keeps the order of the text, so the uses of a unit stay in that order."""
    words, stored = map(np.concatenate, zip(*pieces, strict=True))
    order = np.lexsort((stored.view(USE)["unit"], stored.view(USE)["cell"], words))
    starts = np.searchsorted(words[order], np.arange(low, high + 1))
    Part(folder, f"uses-{low}", stage).write(uses=stored[order], starts=starts, low=np.array([low]))


def _visit_words(
    common: dict[str, Array],
    part: Part,
    function: Callable[..., Any],
    arguments: dict[int, Sequence[Any]],
) -> list[Any]:
    with part.reading() as read:
        low, starts = int(read("low")[0]), read("starts").tolist()
        first, last = starts[min(arguments) - low], starts[max(arguments) - low + 1]
        uses = read("uses", first, last).view(USE)
    starts_unit = np.ones(len(uses), bool)
    starts_unit[1:] = (np.diff(uses["cell"]) != 0) | (np.diff(uses["unit"]) != 0)
    results = []
    for word, own_arguments in arguments.items():
        own = slice(starts[word - low] - first, starts[word - low + 1] - first)
        starts_unit[own][:1] = True
        results.append(function(_word(word, uses[own], starts_unit[own], common), *own_arguments))
    return results


def _word(number: int, uses: Array, starts_unit: Array, common: dict[str, Array]) -> Word:
    cells, owners, table = uses["cell"][starts_unit], starts_unit.cumsum() - 1, common["table"]
    sums, counts = sum_uses(np.ascontiguousarray(uses["contexts"]), owners, len(cells), table)
    cell_groups, cell_strata = common["cell_groups"], common["cell_strata"]
    if not (kept := _taking_part(cells, counts, cell_groups, cell_strata)).all():
        cells, sums, counts = cells[kept], sums[kept], counts[kept]
        owners = np.where(kept, kept.cumsum() - 1, LEFT_OUT)[owners]
    sizes = np.bincount(cells)
    present = sizes.nonzero()[0]
    groups, group_numbers = _renumbered(cell_groups[present])
    units = Units(sums, counts, sizes[present], group_numbers, _renumbered(cell_strata[present])[1])
    return Word(int(common["seeds"][number]), groups.tolist(), units, present, uses, owners, table)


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


def uses_frame(
    text: StoredText, design: Design, targets: Targets, target: int, contexts: Contexts, dim: int
) -> Any:
    """A row for each use, in the order of the text. One without a known neighbour gets zeros."""
    import pandas

    common = target, contexts.context_of, targets.compounds
    found = compute([task(_uses_in, block, *common) for block in text.blocks])
    citations = [citation for cited, _ in found for citation in cited]
    around = np.concatenate([around for _, around in found])
    vectors, _ = sum_uses(around, np.arange(len(around)), len(around), contexts.table)
    names, findings = {group.key: group.name for group in design.groups}, text.findings
    columns = {
        "group": [names[each.label.group] for each in citations],
        "unit": [findings.unit_name(each.label) or each.source for each in citations],
        "source": [each.source for each in citations],
        "vector": list(vectors[:, :dim].copy()),
    }
    if any(findings.strata):
        columns["stratum"] = [findings.strata[each.label.stratum] for each in citations]
    return pandas.DataFrame(columns)


def _uses_in(
    block: Block, target: int, context_of: Array, compounds: list[Compound]
) -> tuple[list[Citation], Array]:
    tokens = block.tokens()
    found = find_uses(tokens.ids, len(context_of), compounds)
    records = tokens.records()[found.places]
    is_wanted = (found.targets == target) & ~tokens.is_copy[records]
    own = Uses(*(column[is_wanted] for column in found))
    citations = block.citations(tokens, records[is_wanted])
    return citations, contexts_of(tokens.ids, own, context_of, compounds)
