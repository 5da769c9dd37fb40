"""From the corpora that a user gives to files that every worker can read.

The one pass over the text: tokenise it into blocks, and count each target in each group.

The text as a comparison stores it: blocks of whole records, with their tokens and labels.
"""

import dataclasses
import hashlib
import itertools
import json
import uuid
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

import numpy as np
import scipy.sparse

from gramfold._base.errors import UsageError
from gramfold._base.types import Array, Sparse
from gramfold._engine.arrays import digest
from gramfold._engine.blocks import shared, task, tree
from gramfold._engine.execute import compute
from gramfold._engine.folder import Folder
from gramfold._engine.stage import Part, Stage, StageWriter
from gramfold._engine.workers import code_version
from gramfold._engine.workspace import Workspace, batches, run_blocks
from gramfold._text.kernels import split_block, to_ranks
from gramfold._text.readers.options import Reading
from gramfold._text.source import Source
from gramfold._text.survey import signature, spool
from gramfold._text.tokenizers import LINE_END, TextRules
from gramfold._tools.compare.kernels import neighbour_counts
from gramfold._tools.compare.metadata import Findings, Input, Label, Labelled, Labelling
from gramfold._tools.compare.targets import Compound, Targets, find_uses

Name = TypeVar("Name", bound=Hashable)
_LONGEST_LABEL = 200  # characters

MOST_GROUPS = 500  # enough for years; more are nearly always a column of ids or dates
_MOST_STRATA = 5000  # enough for the speakers of a parliament
_TEXT_COPIES = 24  # a block's uses, with their contexts, are this many times its text
_RECORD_BYTES = 64  # what a record costs beside its text

# A corpus after the name of its group, or after None where a column divides it.
NamedCorpus = tuple[str | None, Any]


class Tokens(NamedTuple):
    """A block's token ids, and a row of each other array for each record."""

    ids: Array
    ends: Array  # of the records; `ids` also has a LINE_END at each inner line end
    units: Array
    lines: Array
    label_numbers: Array
    labels: list[Label]  # the distinct ones

    def records(self) -> Array:
        """The record of each place."""
        return np.repeat(np.arange(len(self.ends)), np.diff(self.ends, prepend=-1))

    def lengths(self) -> Array:
        """The tokens of each record."""
        return np.diff(np.cumsum(self.ids != LINE_END)[self.ends], prepend=0)


class Citation(NamedTuple):
    """Where a record comes from."""

    file: str
    numbering: str  # what `line` counts: lines, rows, pages or paragraphs
    line: int
    label: Label
    row_label: str  # a table's own name for the row, or else the values that placed it

    @property
    def source(self) -> str:
        return f"{self.file}, {self.numbering} {self.line}"


@dataclass(frozen=True)
class Block:
    """Lines and files are numbered within their group, from `first_units`.

    The units of a column can recur anywhere, so they are numbered by a hash of their name.
    """

    part: Part
    rules: TextRules
    first_units: dict[str, int]  # by group

    def write(self, labelled: list[Labelled], units: Array, vocabulary: bytes) -> Tokens:
        records = [each.record for each in labelled]
        text = "".join(f"{record.text}\n" for record in records).encode()
        local_ids, found = split_block(text, self.rules)
        origins = [(each.record.file, each.record.numbering, _row_label(each)) for each in labelled]
        origin_numbers, distinct_origins = numbered(origins)
        tokens = Tokens(
            to_ranks(local_ids, found, vocabulary),
            np.flatnonzero(local_ids == LINE_END),
            units,
            np.array([record.line for record in records]),
            *numbered([each.label for each in labelled]),
        )
        self.part.write(
            **tokens._asdict() | {"labels": packed(tokens.labels)},
            text=np.frombuffer(text, np.uint8),
            origin_numbers=origin_numbers,
            origins=packed(distinct_origins),
        )
        return tokens

    def tokens(self) -> Tokens:
        with self.part.reading() as read:
            ids, ends, units, lines, numbers, stored = map(read, Tokens._fields)
        labels = [Label(*label) for label in unpacked(stored)]
        firsts = np.array([self.first_units[label.group] for label in labels])
        return Tokens(ids, ends, units + firsts[numbers], lines, numbers, labels)

    def citations(self, tokens: Tokens, records: Array) -> list[Citation]:
        with self.part.reading() as read:
            numbers, origins = read("origin_numbers")[records], unpacked(read("origins"))
        found = []
        for number, line, label in zip(
            numbers, tokens.lines[records].tolist(), tokens.label_numbers[records], strict=True
        ):
            file, numbering, row_label = origins[number]
            found.append(Citation(file, numbering, line, tokens.labels[label], row_label))
        return found


def _row_label(labelled: Labelled) -> str:
    return (labelled.record.label or labelled.values)[:_LONGEST_LABEL]


def numbered(names: Sequence[Name]) -> tuple[Array, list[Name]]:
    """Each name's number, and the distinct names in the order in which they first appear."""
    numbers: dict[Name, int] = {}
    codes = [numbers.setdefault(name, len(numbers)) for name in names]
    return np.array(codes, np.int32), list(numbers)


def packed(value: Any) -> Array:
    """Strings or other plain values as an array that a part can hold."""
    return np.frombuffer(json.dumps(value).encode(), np.uint8)


def unpacked(array: Array) -> Any:
    return json.loads(array.tobytes())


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
    def write(writer: StageWriter) -> dict[str, Any]:
        vocabulary = writer.scratch.part("vocabulary")
        words = "".join(f"{word}\n" for word in targets.words).encode()
        vocabulary.write(words=np.frombuffer(words, np.uint8))
        size = max(1, writer.budget.block_bytes // _TEXT_COPIES)
        reader = _Reader(vocabulary, len(targets.words), targets.compounds, writer.folder, size)
        sizes = [each.file.size for each in inputs]
        in_batches = batches(inputs, sizes, writer.budget.share(sum(sizes), 1))
        work = [(reader, batch, number) for number, batch in enumerate(in_batches)]
        common = shared(labelling)  # it holds the metadata
        return {"parts": run_blocks(writer, "read", _read, work, common)}

    rows = labelling.metadata.rows if labelling.metadata else None
    parameters = {
        # These stages only serve to go on after a kill, so other code need not understand them.
        "code": code_version(),
        "files": signature([each.file for each in inputs]) or uuid.uuid4().hex,
        "inputs": digest([(each.file.name, each.group, repr(each.rules)) for each in inputs]),
        "labelling": digest(repr((dataclasses.replace(labelling, metadata=None), rows))),
        "targets": digest([targets.words, targets.compounds]),
    }
    stage = workspace.stage("census", write, parameters=parameters, label="read")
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


class Corpora:
    def __init__(self, corpora: Sequence[NamedCorpus], reading: Reading, others: list[str]) -> None:
        """`others` are the URLs of files that may lie among the text, but are no part of it."""
        self._corpora = corpora
        self.names = [name for name, _ in corpora if name is not None]
        if len(self.names) == len(corpora):
            _check_names(self.names)
        self.sources = [Source(corpus, reading, check_options=False) for _, corpus in corpora]
        for source in self.sources:
            source.files = [file for file in source.files if file.named or file.url not in others]
        self.files = [file for source in self.sources for file in source.files]

    def spooled(self, folder: Folder, rules: TextRules, columns: list[str]) -> Iterator[Input]:
        """`columns` are those that a table in memory must keep beside its text."""
        for number, ((group, _), source) in enumerate(
            zip(self._corpora, self.sources, strict=True)
        ):
            source.check_script(rules.tokenizer)
            files = spool(source, folder / f"spool-{number}", columns)
            for file in files:
                if source.items is not None and group is not None:
                    file = dataclasses.replace(file, name=f"{file.name} of {group}")
                yield Input(file, group, rules.for_token_lists() if source.token_lists else rules)


def _check_names(names: list[str]) -> None:
    if not 2 <= len(names) <= MOST_GROUPS:
        raise UsageError(
            f"a comparison needs from 2 to {MOST_GROUPS} groups, not {len(names):,}; give a corpus "
            "for each group, or name the column that divides the text with --by"
        )
    if twice := [name for name, count in Counter(names).items() if count > 1]:
        raise UsageError(f"the group {twice[0]} is given twice; give each group once")
