"""The one pass over the text: tokenise it into blocks, and count each target in each group."""

import dataclasses
import hashlib
import itertools
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import dask
import numpy as np
import scipy.sparse

from gramfold._compare.labels import Findings, Input, Label, Labelling
from gramfold._compare.scratch import Scratch, packed
from gramfold._compare.targets import Targets, find_uses
from gramfold._corpus.records import Record
from gramfold._engine.blocks import shared, task, tree
from gramfold._engine.execute import compute
from gramfold._engine.memory import Budget
from gramfold._engine.parts import Part
from gramfold._engine.workspace import batches
from gramfold._errors import UsageError
from gramfold._tokens.interning import split_block
from gramfold._tokens.marks import LINE_END
from gramfold._tokens.ranks import to_ranks
from gramfold._tokens.rules import TextRules
from gramfold._types import Array, Sparse

MOST_GROUPS = 500  # enough for years; more are nearly always a column of ids or dates
_TEXT_COPIES = 24  # a block's uses, with their contexts, are this many times its text
_RECORD_BYTES = 64  # what a record costs beside its text


@dataclass(frozen=True)
class Block:
    """Whole records. The part holds their text and ids, and a row of each other array for each.

    Lines and files are numbered within their group, from `first_units`. The units of a column
    can recur anywhere, so they are numbered by a hash of their name.
    """

    part: Part
    rules: TextRules
    first_units: dict[str, int]  # by group, in the order that the array `groups` refers to


@dataclass
class Census:
    blocks: list[Block] = field(default_factory=list)
    uses: dict[str, Sparse] = field(default_factory=dict)  # by group: 1 × targets
    tokens: Counter[str] = field(default_factory=Counter)
    numbered: Counter[str] = field(default_factory=Counter)  # the lines or files of each group
    findings: Findings = field(default_factory=Findings)

    def add_uses(self, group: str, uses: Sparse) -> None:
        self.uses[group] = self.uses[group] + uses if group in self.uses else uses

    def merge(self, later: "Census") -> None:
        for block in later.blocks:
            shifted = {group: at + self.numbered[group] for group, at in block.first_units.items()}
            self.blocks.append(dataclasses.replace(block, first_units=shifted))
        for group, uses in later.uses.items():
            self.add_uses(group, uses)
        self.tokens += later.tokens
        self.numbered += later.numbered
        self.findings.merge(later.findings)
        _check_group_count(self.findings)


def take_census(
    inputs: Sequence[Input],
    labelling: Labelling,
    targets: Targets,
    scratch: Scratch,
    budget: Budget,
) -> Census:
    vocabulary = scratch.part("vocabulary")
    words = "".join(f"{word}\n" for word in targets.words).encode()
    vocabulary.write(words=np.frombuffer(words, np.uint8))
    sizes = [each.file.size for each in inputs]
    size = max(1, budget.block_bytes // _TEXT_COPIES)
    reader = _BlockWriter(vocabulary, len(targets.words), targets.phrases, scratch, size)
    common = shared(labelling)  # it holds the metadata
    tasks = [
        dask.delayed(reader.read)(common, shared(batch), number)
        for number, batch in enumerate(batches(inputs, sizes, budget.share(sum(sizes), 1)))
    ]
    census: Census = compute([tree(tasks or [task(Census)], _merged)])[0]
    return census


def _merged(first: Census, second: Census) -> Census:
    both = Census()  # a task must leave its inputs as they are, in case it is run again
    both.merge(first)
    both.merge(second)
    return both


def _check_group_count(findings: Findings) -> None:
    if len(findings.names) > MOST_GROUPS:
        examples = ", ".join(itertools.islice(findings.names.values(), 3))
        raise UsageError(
            f"there are more than {MOST_GROUPS} groups ({examples:.100}, ...); choose a column "
            "with fewer values, or join them, as in --by year/10"
        )


@dataclass(frozen=True)
class _BlockWriter:
    vocabulary: Part
    words: int
    phrases: list[tuple[int, ...]]
    scratch: Scratch
    block_characters: int

    def read(self, labelling: Labelling, inputs: list[Input], number: int) -> Census:
        """Runs on a worker."""
        census, numbers = Census(), _UnitNumbers(labelling.has_unit_column)
        words = self.vocabulary.read("words").tobytes()
        for rules, alike in itertools.groupby(inputs, lambda each: each.rules):
            labelled = (pair for each in alike for pair in labelling.records(each, census.findings))
            for records, labels in self._in_blocks(labelled, census.findings):
                part = self.scratch.part(f"text-{number}-{len(census.blocks)}")
                self._write(part, records, labels, numbers.of(labels), rules, words, census)
        census.numbered = numbers.counts
        return census

    def _in_blocks(
        self, labelled: Iterator[tuple[Record, Label]], findings: Findings
    ) -> Iterator[tuple[list[Record], list[Label]]]:
        records, labels, size = [], [], 0
        for record, label in labelled:
            records.append(record)
            labels.append(label)
            size += len(record.text) + _RECORD_BYTES
            _check_group_count(findings)
            if size >= self.block_characters:
                yield records, labels
                records, labels, size = [], [], 0
        if records:
            yield records, labels

    def _write(
        self,
        part: Part,
        records: list[Record],
        labels: list[Label],
        units: Array,
        rules: TextRules,
        words: bytes,
        census: Census,
    ) -> None:
        text = "".join(f"{record.text}\n" for record in records).encode()
        local_ids, found = split_block(text, rules)
        ids = to_ranks(local_ids, found, words)
        ends = np.flatnonzero(local_ids == LINE_END)  # `ids` also has one at each inner line end
        groups, group_names = _numbered([label.group for label in labels])
        files, file_names = _numbered([record.file for record in records])
        part.write(
            text=np.frombuffer(text, np.uint8),
            ids=ids,
            ends=ends,
            groups=groups,
            units=units,
            files=files,
            lines=np.array([record.line for record in records]),
            file_names=packed(file_names),
        )
        census.blocks.append(Block(part, rules, dict.fromkeys(group_names, 0)))

        group_at = np.repeat(groups, np.diff(ends, prepend=-1))
        tokens = np.bincount(group_at[ids != LINE_END], minlength=len(group_names))
        places, targets = find_uses(ids, self.words, self.phrases)
        uses = scipy.sparse.csr_matrix(
            (np.ones(len(places), np.int64), (group_at[places], targets)),
            shape=(len(group_names), self.words + len(self.phrases)),
        )
        for row, group in enumerate(group_names):
            census.tokens[group] += int(tokens[row])
            census.add_uses(group, uses[row])


def _numbered(names: list[str]) -> tuple[Array, list[str]]:
    """Each name's number, and the distinct names in the order in which they first appear."""
    numbers: dict[str, int] = {}
    codes = [numbers.setdefault(name, len(numbers)) for name in names]
    return np.array(codes, np.int32), list(numbers)


class _UnitNumbers:
    """Numbers for the units that one task meets."""

    def __init__(self, is_hashed: bool) -> None:
        self.counts: Counter[str] = Counter()
        self._is_hashed = is_hashed
        self._known: dict[Label, int] = {}

    def of(self, labels: list[Label]) -> Array:
        return np.fromiter(map(self._number, labels), np.int64, len(labels))

    def _number(self, label: Label) -> int:
        if label.unit is None:
            return self._next(label.group)
        if label not in self._known:
            self._known[label] = hashed(label.unit) if self._is_hashed else self._next(label.group)
        return self._known[label]

    def _next(self, group: str) -> int:
        self.counts[group] += 1
        return self.counts[group] - 1


def hashed(name: str) -> int:
    """63 bits that are the same in every process."""
    digest = hashlib.blake2b(name.encode(errors="surrogatepass"), digest_size=8).digest()
    return int.from_bytes(digest) >> 1
