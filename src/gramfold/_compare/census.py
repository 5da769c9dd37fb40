"""The one pass over the text: tokenise it into blocks, and count each target in each group."""

import dataclasses
import hashlib
import itertools
import uuid
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from gramfold._compare.blocks import Block, Tokens, numbered, packed, unpacked
from gramfold._compare.kernels.occurrences import neighbour_counts
from gramfold._compare.labels import Findings, Input, Label, Labelled, Labelling
from gramfold._compare.targets import Compound, Targets, find_uses
from gramfold._engine.blocks import shared, task, tree
from gramfold._engine.execute import compute
from gramfold._engine.parts import Part
from gramfold._engine.records import digest
from gramfold._engine.stage import Draft, Stage
from gramfold._engine.workers import code_version
from gramfold._engine.workspace import Kind, Workspace, batches, run_blocks
from gramfold._errors import UsageError
from gramfold._files.folder import Folder
from gramfold._text.survey import signature
from gramfold._tokens.rules import TextRules
from gramfold._types import Array, Sparse

CENSUS = Kind("census", 1)
MOST_GROUPS = 500  # enough for years; more are nearly always a column of ids or dates
_MOST_STRATA = 5000  # enough for the speakers of a parliament
_TEXT_COPIES = 24  # a block's uses, with their contexts, are this many times its text
_RECORD_BYTES = 64  # what a record costs beside its text


class Extent(NamedTuple):
    """The text of one label."""

    records: int = 0
    tokens: int = 0
    squared_tokens: int = 0  # the sum over the records

    def plus(self, other: "Extent") -> "Extent":
        return Extent(*map(sum, zip(self, other, strict=True)))


@dataclass
class Census:
    blocks: list[Block] = field(default_factory=list)
    uses: dict[str, Sparse] = field(default_factory=dict)  # by group: 1 × targets
    extents: dict[Label, Extent] = field(default_factory=dict)
    numbered: Counter[str] = field(default_factory=Counter)  # the lines or files of each group
    neighbours: Counter[str] = field(default_factory=Counter)  # of all the tokens of each group
    findings: Findings = field(default_factory=Findings)

    def add_uses(self, group: str, uses: Sparse) -> None:
        self.uses[group] = self.uses[group] + uses if group in self.uses else uses

    def add_extent(self, label: Label, extent: Extent) -> None:
        known = self.extents.get(label)
        self.extents[label] = known.plus(extent) if known else extent

    def totals(self) -> Array:
        """The uses of each target in all groups."""
        return np.asarray(scipy.sparse.vstack([*self.uses.values()]).sum(axis=0)).ravel()

    def merge(self, later: "Census") -> None:
        for block in later.blocks:
            shifted = {group: at + self.numbered[group] for group, at in block.first_units.items()}
            self.blocks.append(dataclasses.replace(block, first_units=shifted))
        for group, uses in later.uses.items():
            self.add_uses(group, uses)
        for label, extent in later.extents.items():
            self.add_extent(label, extent)
        self.numbered += later.numbered
        self.neighbours += later.neighbours
        self.findings.merge(later.findings)
        _check_counts(self.findings)

    def save(self, part: Part, targets: int) -> None:
        uses = scipy.sparse.vstack([scipy.sparse.csr_matrix((0, targets)), *self.uses.values()])
        plain = {
            "blocks": [
                (block.part.name, dataclasses.asdict(block.rules), block.first_units)
                for block in self.blocks
            ],
            "groups": [*self.uses],
            "shape": uses.shape,
            "extents": [*self.extents.items()],
            "numbered": self.numbered,
            "neighbours": self.neighbours,
            "findings": self.findings.to_json(),
        }
        counts = uses.data.astype(np.int64)
        part.write(plain=packed(plain), counts=counts, targets=uses.indices, starts=uses.indptr)

    @classmethod
    def load(cls, part: Part) -> "Census":
        with part.reading() as read:
            plain = unpacked(read("plain"))
            arrays = tuple(map(read, ("counts", "targets", "starts")))
        return cls(
            [
                Block(dataclasses.replace(part, name=name), TextRules(**rules), first_units)
                for name, rules, first_units in plain["blocks"]
            ],
            dict(
                zip(plain["groups"], scipy.sparse.csr_matrix(arrays, plain["shape"]), strict=True)
            ),
            {Label(*label): Extent(*extent) for label, extent in plain["extents"]},
            Counter(plain["numbered"]),
            Counter(plain["neighbours"]),
            Findings.from_json(plain["findings"]),
        )


def take_census(
    workspace: Workspace, inputs: Sequence[Input], labelling: Labelling, targets: Targets
) -> tuple[Stage, Census]:
    def write(draft: Draft) -> dict[str, Any]:
        vocabulary = draft.scratch.part("vocabulary")
        words = "".join(f"{word}\n" for word in targets.words).encode()
        vocabulary.write(words=np.frombuffer(words, np.uint8))
        size = max(1, draft.budget.block_bytes // _TEXT_COPIES)
        reader = _Reader(vocabulary, len(targets.words), targets.compounds, draft.folder, size)
        sizes = [each.file.size for each in inputs]
        in_batches = batches(inputs, sizes, draft.budget.share(sum(sizes), 1))
        work = [(reader, batch, number) for number, batch in enumerate(in_batches)]
        common = shared(labelling)  # it holds the metadata
        return {"parts": run_blocks(draft, "read", _read, work, common)}

    rows = labelling.metadata.rows if labelling.metadata else None
    parameters = {
        # These stages only serve to go on after a kill, so other code need not understand them.
        "code": code_version(),
        "files": signature([each.file for each in inputs]) or uuid.uuid4().hex,
        "inputs": digest([(each.file.name, each.group, repr(each.rules)) for each in inputs]),
        "labelling": digest(repr((dataclasses.replace(labelling, metadata=None), rows))),
        "targets": digest([targets.words, targets.compounds]),
    }
    stage = workspace.stage(CENSUS, write, parameters=parameters, label="read")
    parts = [Part(stage.folder, name, stage.name) for name in stage.summary["parts"]]
    loading = [task(Census.load, part) for part in parts] or [task(Census)]
    return stage, compute([tree(loading, _merged)])[0]


def _merged(first: Census, second: Census) -> Census:
    both = Census()  # a task must leave its inputs as they are, in case it is run again
    both.merge(first)
    both.merge(second)
    return both


def _check_counts(findings: Findings) -> None:
    for kind, names, most, flag in (
        ("groups", findings.names, MOST_GROUPS, "--by"),
        ("strata", findings.strata, _MOST_STRATA, "--within"),
    ):
        if len(names) > most:
            examples = ", ".join(itertools.islice(names.values(), 3))
            raise UsageError(
                f"there are more than {most:,} {kind} ({examples:.100}, ...); choose a column "
                f"with fewer values, or join them, as in {flag} year/10"
            )


class _Reader(NamedTuple):
    vocabulary: Part
    words: int
    compounds: list[Compound]
    folder: Folder
    block_characters: int

    def part(self, name: str) -> Part:
        return Part(self.folder, name, self.vocabulary.stage)


def _read(labelling: Labelling, reader: _Reader, inputs: list[Input], number: int) -> str:
    """Runs on a worker, and returns the name of the part that holds its census."""
    census, numbers = Census(), _UnitNumbers(labelling.has_unit_column)
    words = reader.vocabulary.read("words").tobytes()
    for rules, alike in itertools.groupby(inputs, lambda each: each.rules):
        records = (x for each in alike for x in labelling.records(each, census.findings))
        for labelled in _in_blocks(records, reader.block_characters, census.findings):
            labels = [each.label for each in labelled]
            part = reader.part(f"text-{number}-{len(census.blocks)}")
            census.blocks.append(Block(part, rules, {label.group: 0 for label in labels}))
            _count(census.blocks[-1].write(labelled, numbers.of(labels), words), reader, census)
    census.numbered = numbers.counts
    census.save(part := reader.part(f"census-{number}"), reader.words + len(reader.compounds))
    return part.name


def _in_blocks(
    records: Iterator[Labelled], characters: int, findings: Findings
) -> Iterator[list[Labelled]]:
    block, size, label = [], 0, None
    for labelled in records:
        block.append(labelled)
        size += len(labelled.record.text) + _RECORD_BYTES
        if labelled.label is not label:
            label = labelled.label
            _check_counts(findings)
        if size >= characters:
            yield block
            block, size = [], 0
    if block:
        yield block


def _count(tokens: Tokens, reader: _Reader, census: Census) -> None:
    lengths = tokens.lengths()
    sums = [np.bincount(tokens.label_numbers, lengths**power).astype(int) for power in (0, 1, 2)]
    for label, extent in zip(tokens.labels, np.column_stack(sums).tolist(), strict=True):
        census.add_extent(label, Extent(*extent))

    of_labels, groups = numbered([label.group for label in tokens.labels])
    group_at = of_labels[tokens.label_numbers][tokens.records()]
    line_ends, counts = neighbour_counts(tokens.ids)
    neighbours = np.bincount(group_at[line_ends], counts)
    places, targets, _ = find_uses(tokens.ids, reader.words, reader.compounds)
    uses = scipy.sparse.csr_matrix(
        (np.ones(len(places), np.int64), (group_at[places], targets)),
        shape=(len(groups), reader.words + len(reader.compounds)),
    )
    for row, group in enumerate(groups):
        census.add_uses(group, uses[row])
        census.neighbours[group] += int(neighbours[row])


class _UnitNumbers:
    """Numbers for the units that one task meets."""

    def __init__(self, is_hashed: bool) -> None:
        self.counts: Counter[str] = Counter()
        self._is_hashed = is_hashed
        self._known: dict[tuple[str, str], int] = {}

    def of(self, labels: list[Label]) -> Array:
        return np.fromiter(map(self._number, labels), np.int64, len(labels))

    def _number(self, label: Label) -> int:
        if label.unit is None:
            return self._next(label.group)
        if (key := (label.group, label.unit)) not in self._known:
            self._known[key] = hashed(label.unit) if self._is_hashed else self._next(label.group)
        return self._known[key]

    def _next(self, group: str) -> int:
        self.counts[group] += 1
        return self.counts[group] - 1


def hashed(name: str) -> int:
    """63 bits that are the same in every process."""
    checksum = hashlib.blake2b(name.encode(errors="surrogatepass"), digest_size=8).digest()
    return int.from_bytes(checksum) >> 1
