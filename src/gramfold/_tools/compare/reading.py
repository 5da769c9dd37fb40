"""From the corpora that a user gives to stored blocks of whole records, with tokens and labels.

This is the one pass over the files. Every later step reads the blocks, through `StoredText.total`
or `sort_rows`. The function that it passes reaches each worker once, with all that it refers to.
"""

import functools
import hashlib
import itertools
import json
import operator
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any, NamedTuple, TypeVar

import numpy as np

from gramfold._base.batching import in_blocks
from gramfold._base.errors import UsageError
from gramfold._base.progress import step
from gramfold._base.types import Array
from gramfold._engine.blocks import shared, task, tree
from gramfold._engine.execute import compute
from gramfold._engine.folder import Folder
from gramfold._engine.shuffle import Merging, shuffle, split_by_key
from gramfold._engine.stage import Part, Scratch, StageWriter
from gramfold._engine.workspace import batches, run_blocks
from gramfold._text.kernels import split_block, to_ranks
from gramfold._text.readers.options import Reading
from gramfold._text.source import Source, cited_names
from gramfold._text.survey import spool
from gramfold._text.tokenizers import LINE_END, TextRules
from gramfold._tools.compare.metadata import Findings, Input, Label, Labelled, Labelling
from gramfold._tools.compare.targets import Targets

Name = TypeVar("Name", bound=Hashable)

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
    lines: Array
    label_numbers: Array
    labels: list[Label]  # the distinct ones
    offsets: Array  # the tokens of its group that come before the record
    is_copy: Array

    def records(self) -> Array:
        """The record of each place."""
        return np.repeat(np.arange(len(self.ends)), np.diff(self.ends, prepend=-1))

    def lengths(self) -> Array:
        """The tokens of each record."""
        return _lengths(self.ids, self.ends)


class Citation(NamedTuple):
    """Where a record comes from. These are the last columns of the table of passages."""

    file: str
    line: int
    source: str
    unit: str | None
    label: str | None
    numbering: str  # what `line` counts: lines, rows, pages or paragraphs


@dataclass(frozen=True)
class Block:
    """The last two fields are set once the whole text has been read."""

    part: Part
    rules: TextRules
    number: int
    records: int
    offsets: dict[str, int]  # by group: its tokens in the earlier blocks
    run_tokens: dict[str, float] = field(default_factory=dict)  # by group, if runs are the units
    copies: Part | None = None

    def tokens(self) -> Tokens:
        with self.part.reading() as read:
            ids, ends, lines, numbers, stored, offsets = map(read, Tokens._fields[:-1])
        labels = [Label(*label) for label in json.loads(stored.tobytes())]
        offsets = offsets + np.array([self.offsets[label.group] for label in labels])[numbers]
        if self.run_tokens:
            lengths = np.array([self.run_tokens[label.group] for label in labels])[numbers]
            runs = np.column_stack([numbers, offsets // lengths]).astype(int)
            distinct, numbers = np.unique(runs, axis=0, return_inverse=True)
            labels = [_in_run(labels[number], run) for number, run in distinct.tolist()]
        is_copy = np.zeros(len(ends), bool)
        if self.copies:
            is_copy[self.copies.read("rows")] = True
        return Tokens(ids, ends, lines, numbers.ravel(), labels, offsets, is_copy)

    def citations(self, tokens: Tokens, records: Array) -> Iterator[Citation]:
        with self.part.reading() as read:
            numbers, origins = read("origin_numbers"), json.loads(read("origins").tobytes())
        for record in records.tolist():
            label, line = tokens.labels[tokens.label_numbers[record]], int(tokens.lines[record])
            numbering, row_label = origins[numbers[record]]
            source = f"{label.file}, {numbering} {line}"
            yield Citation(label.file, line, source, label.unit, row_label or None, numbering)


def _in_run(label: Label, run: int) -> Label:
    """A run ends where its stratum does."""
    return label._replace(
        unit=", ".join(filter(None, [label.group, label.stratum, f"run {run + 1}"]))
    )


class StoredText(NamedTuple):
    blocks: list[Block]
    targets: Targets  # the ids are places among its words
    labelling: Labelling
    findings: Findings
    tokens: Counter[str]  # of each group
    unit: str  # empty until one is chosen
    groups: dict[str, str]  # their names by their keys, once those without text are left out

    def total(self, count: Callable[[Block], Any], add: Callable[..., Any] = operator.add) -> Any:
        """The sum of what `count` gives for each block, in their order."""
        after = [shared(count)]
        counts = [task(_count_block, block, after=after) for block in self.blocks]
        return compute([tree(counts, add)])[0]


def _count_block(block: Block, count: Callable[[Block], Any]) -> Any:
    return count(block)


class Keyed(NamedTuple):
    keys: Array
    rows: Array


def joined(pieces: Sequence[Keyed]) -> Keyed:
    """Rows with equal keys keep their order."""
    keys, rows = map(np.concatenate, zip(*pieces, strict=True))
    order = np.argsort(keys, kind="stable")
    return Keyed(keys[order], rows.take(order, axis=0))


def summed(pieces: Sequence[Keyed]) -> Keyed:
    """One row for each key: the sum of its rows."""
    keys, rows = joined(pieces)
    starts = np.flatnonzero(np.diff(keys, prepend=-1))
    return Keyed(keys[starts], np.add.reduceat(rows, starts))


def sort_rows(
    writer: StageWriter,
    name: str,
    produce: Callable[[Any], Iterator[Keyed]],
    sources: Sequence[Any],
    bounds: Sequence[int],
    empty: Array,
    combine: Callable[[Sequence[Keyed]], Keyed] = joined,
    finish: Callable[[Sequence[Keyed]], Keyed] = joined,
) -> list[Part]:
    """For each range of keys, a part with what `finish` makes of all the sources' rows.

    `produce` yields a source's rows in order of key. `empty` shows their type and shape.
    """
    merging = Merging(Keyed(np.empty(0, np.int64), empty), split_by_key, combine)
    store = functools.partial(_store, writer.scratch, name, finish)
    work = [(source,) for source in sources]
    stored = shuffle(writer, name, merging, operator.call, work, bounds, store, shared(produce))
    return list(map(writer.scratch.part, stored))


def _store(scratch: Scratch, name: str, finish: Any, pieces: Any, low: int, _high: int) -> str:
    part = scratch.part(f"{name}-sorted/{low}")
    part.write(**finish(pieces)._asdict())
    return part.name


def numbered(names: Sequence[Name]) -> tuple[Array, list[Name]]:
    """Each name's number, and the distinct names in the order in which they first appear."""
    numbers: dict[Name, int] = {}
    codes = [numbers.setdefault(name, len(numbers)) for name in names]
    return np.array(codes, np.int32), list(numbers)


def _stored(text: str) -> Array:
    return np.frombuffer(text.encode(), np.uint8)


@step("read")
def read_text(
    writer: StageWriter, inputs: Sequence[Input], labelling: Labelling, targets: Targets
) -> StoredText:
    scratch, size = writer.scratch, max(1, writer.budget.block_bytes // _TEXT_COPIES)
    scratch.part("vocabulary").write(words=_stored("".join(f"{x}\n" for x in targets.words)))
    sizes = [each.file.size for each in inputs]
    work = list(enumerate(batches(inputs, sizes, writer.budget.share(sum(sizes), 1))))
    read = functools.partial(_read, labelling, scratch, size)
    text = StoredText([], targets, labelling, Findings(), Counter(), labelling.unit or "", {})
    for summary in run_blocks(writer, "read", operator.call, work, shared(read)):
        blocks, findings = json.loads(summary)
        text.findings.merge(findings)
        _check_counts(text.findings)
        for name, rules, records, tokens in blocks:
            offsets = {group: text.tokens[group] for group in tokens}
            part, number = scratch.part(name), len(text.blocks)
            text.blocks.append(Block(part, TextRules(**rules), number, records, offsets))
            text.tokens.update(tokens)
    return text


def _check_counts(findings: Findings) -> None:
    for kind, names, most, option in (
        ("groups", findings.groups, MOST_GROUPS, "by"),
        ("strata", findings.strata, _MOST_STRATA, "within"),
    ):
        if len(names) > most:
            examples = ", ".join(itertools.islice(names.values(), 3))
            raise UsageError(
                f"there are more than {most:,} {kind} ({examples:.100}, ...); choose a column "
                f"with fewer values, or join them, as in `{option}='year/10'`"
            )


def _read(
    labelling: Labelling, scratch: Scratch, characters: int, number: int, inputs: list[Input]
) -> str:
    """Runs on a worker. It stores blocks, and returns as JSON what the client must know of them."""
    findings, words = Findings(), scratch.part("vocabulary").read("words").tobytes()
    blocks: list[Any] = []
    for rules, alike in itertools.groupby(inputs, lambda each: each.rules):
        records = (record for each in alike for record in labelling.records(each, findings))
        for labelled in in_blocks(records, _size_of, characters):
            _check_counts(findings)
            part = scratch.part(f"text/{number}-{len(blocks)}")
            tokens = _write_block(part, labelled, rules, words)
            blocks.append((part.name, asdict(rules), len(labelled), tokens))
    return json.dumps([blocks, findings.to_json()])


def _size_of(labelled: Labelled) -> int:
    return len(labelled.record.text) + _RECORD_BYTES


def _write_block(
    part: Part, labelled: list[Labelled], rules: TextRules, vocabulary: bytes
) -> dict[str, int]:
    """Returns the tokens of each group."""
    text = "".join(f"{each.record.text}\n" for each in labelled).encode()
    local_ids, found = split_block(text, rules)
    ids, ends = to_ranks(local_ids, found, vocabulary), np.flatnonzero(local_ids == LINE_END)
    label_numbers, labels = numbered([each.label for each in labelled])
    origin_numbers, origins = numbered([(x.record.numbering, x.row_label) for x in labelled])
    lengths, offsets, totals = _lengths(ids, ends).tolist(), [], Counter[str]()
    for each, length in zip(labelled, lengths, strict=True):
        offsets.append(totals[each.label.group])
        totals[each.label.group] += length
    part.write(
        text=np.frombuffer(text, np.uint8),
        ids=ids,
        ends=ends,
        lines=np.array([each.record.line for each in labelled]),
        offsets=np.array(offsets),
        label_numbers=label_numbers,
        labels=_stored(json.dumps(labels)),
        origin_numbers=origin_numbers,
        origins=_stored(json.dumps(origins)),
    )
    return totals


def _lengths(ids: Array, ends: Array) -> Array:
    return np.diff(np.cumsum(ids != LINE_END)[ends], prepend=0)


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
        names = iter(cited_names(self.sources))
        for number, (group, _) in enumerate(self._corpora):
            source = self.sources[number]
            source.check_script(rules.tokenizer)
            own_rules = rules.for_token_lists() if source.token_lists else rules
            for file in spool(source, folder / f"spool-{number}", columns):
                name = next(names) if source.items is None else file.name
                if source.items is not None and group is not None:
                    name = f"{name} of {group}"
                    file = replace(file, name=name)
                yield Input(file, name, group, own_rules)


def _check_names(names: list[str]) -> None:
    if not 2 <= len(names) <= MOST_GROUPS:
        raise UsageError(
            f"a comparison needs from 2 to {MOST_GROUPS} groups, not {len(names):,}; give a corpus "
            "for each group, or name the column that divides the text with `by`"
        )
    if twice := [name for name, count in Counter(names).items() if count > 1]:
        raise UsageError(f"the group {twice[0]} is given twice; give each group once")
