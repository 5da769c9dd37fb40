"""From the corpora that a user gives to stored blocks of whole records, with tokens and labels.

This is the one pass over the files. Every later step reads the blocks.
"""

import hashlib
import itertools
import json
import uuid
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any, NamedTuple, TypeVar

import numpy as np

from gramfold._base.errors import UsageError
from gramfold._base.types import Array
from gramfold._engine.arrays import digest
from gramfold._engine.blocks import shared, task, tree
from gramfold._engine.execute import compute
from gramfold._engine.folder import Folder
from gramfold._engine.stage import Part, Stage, StageWriter
from gramfold._engine.workers import code_version
from gramfold._engine.workspace import Workspace, batches, run_blocks
from gramfold._text.kernels import split_block, to_ranks
from gramfold._text.readers.options import Reading
from gramfold._text.source import Source, cited_names
from gramfold._text.survey import signature, spool
from gramfold._text.tokenizers import LINE_END, TextRules
from gramfold._tools.compare.metadata import FILE, Findings, Input, Label, Labelled, Labelling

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
    """Where a record comes from."""

    numbering: str  # what `line` counts: lines, rows, pages or paragraphs
    line: int
    label: Label
    row_label: str  # a table's own name for the row, or else the values that placed it

    @property
    def source(self) -> str:
        return f"{self.label.file}, {self.numbering} {self.line}"


@dataclass(frozen=True)
class Block:
    """The fields from `by_file` on are set once the whole text has been read."""

    part: Part
    rules: TextRules
    records: int
    offsets: dict[str, int]  # by group: its tokens in the earlier blocks
    by_file: bool = False  # whether files are the units,
    run_tokens: dict[str, float] = field(default_factory=dict)  # or else runs of these lengths
    copies: Part | None = None

    def tokens(self) -> Tokens:
        with self.part.reading() as read:
            ids, ends, lines, numbers, stored, offsets = map(read, Tokens._fields[:-1])
        labels = [Label(*label) for label in unpacked(stored)]
        offsets = offsets + np.array([self.offsets[label.group] for label in labels])[numbers]
        if self.by_file:
            labels = [label._replace(unit=label.file) for label in labels]
        elif self.run_tokens:
            lengths = np.array([self.run_tokens[label.group] for label in labels])[numbers]
            runs = np.column_stack([numbers, offsets // lengths]).astype(int)
            distinct, numbers = np.unique(runs, axis=0, return_inverse=True)
            labels = [_in_run(labels[number], run) for number, run in distinct.tolist()]
        is_copy = np.zeros(len(ends), bool)
        if self.copies:
            is_copy[self.copies.read("records")] = True
        return Tokens(ids, ends, lines, numbers.ravel(), labels, offsets, is_copy)

    def citations(self, tokens: Tokens, records: Array) -> list[Citation]:
        with self.part.reading() as read:
            numbers, origins = read("origin_numbers")[records], unpacked(read("origins"))
        lines, labels = tokens.lines[records].tolist(), tokens.label_numbers[records]
        return [
            Citation(origins[number][0], line, tokens.labels[label], origins[number][1])
            for number, line, label in zip(numbers, lines, labels, strict=True)
        ]


def _in_run(label: Label, run: int) -> Label:
    """A run ends where its stratum does."""
    return label._replace(
        unit=", ".join(filter(None, [label.group, label.stratum, f"run {run + 1}"]))
    )


class StoredText(NamedTuple):
    stage: Stage
    blocks: list[Block]
    findings: Findings

    def total(self, count: Callable[[Any, Block], dict[Name, Any]], common: Any) -> dict[Name, Any]:
        """For each key, the sum of what `count(common, block)` gives for it."""
        after = [shared(common)]
        counts = [task(_counted, count, block, after=after) for block in self.blocks]
        return compute([tree(counts)])[0].by_key if counts else {}


@dataclass(frozen=True)
class _Totals:
    """A cluster would send a bare dict's keys as plain tuples."""

    by_key: dict[Any, Any]

    def __add__(self, other: "_Totals") -> "_Totals":
        own = self.by_key
        return _Totals(own | {k: own[k] + v if k in own else v for k, v in other.by_key.items()})


def _counted(count: Callable[[Any, Block], Any], block: Block, common: Any) -> _Totals:
    return _Totals(count(common, block))


class Keyed(NamedTuple):
    keys: Array
    rows: Array


def split_keyed(keyed: Keyed, cuts: Sequence[int]) -> Iterator[Keyed]:
    bounds = [0, *np.searchsorted(keyed.keys, cuts).tolist(), len(keyed.keys)]
    for start, stop in itertools.pairwise(bounds):
        yield Keyed(keyed.keys[start:stop], keyed.rows[start:stop])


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


def read_text(
    workspace: Workspace, inputs: Sequence[Input], labelling: Labelling, words: list[str]
) -> StoredText:
    """The ids are places in `words`."""

    def write(writer: StageWriter) -> dict[str, Any]:
        vocabulary = writer.scratch.part("vocabulary")
        vocabulary.write(words=np.frombuffer("".join(f"{x}\n" for x in words).encode(), np.uint8))
        size = max(1, writer.budget.block_bytes // _TEXT_COPIES)
        sizes = [each.file.size for each in inputs]
        work = [
            (vocabulary, Part(writer.folder, f"text-{number}", writer.name), size, batch)
            for number, batch in enumerate(
                batches(inputs, sizes, writer.budget.share(sum(sizes), 1))
            )
        ]
        return {"parts": run_blocks(writer, "read", _read, work, shared(labelling))}

    rows = labelling.metadata.rows if labelling.metadata else None
    parameters = {
        # These stages only serve to go on after a kill, so other code need not understand them.
        "code": code_version(),
        "files": signature([each.file for each in inputs]) or uuid.uuid4().hex,
        "inputs": digest([(each.name, each.group, repr(each.rules)) for each in inputs]),
        "labelling": digest(repr((labelling.by, labelling.within, labelling.unit, rows))),
        "reading": labelling.reading.record(),
        "words": digest(words),
    }
    stage = workspace.stage("text", write, parameters=parameters, label="read")
    text, earlier = StoredText(stage, [], Findings()), Counter[str]()
    for summary in stage.summary["parts"]:
        blocks, findings = unpacked(Part(stage.folder, summary, stage.name).read("summary"))
        text.findings.merge(Findings.from_json(findings))
        _check_counts(text.findings)
        for name, rules, records, tokens in blocks:
            part, offsets = Part(stage.folder, name, stage.name), {x: earlier[x] for x in tokens}
            by_file = labelling.unit == FILE
            text.blocks.append(Block(part, TextRules(**rules), records, offsets, by_file))
            earlier.update(tokens)
    return text


def _check_counts(findings: Findings) -> None:
    for kind, names, most, option in (
        ("groups", findings.names, MOST_GROUPS, "by"),
        ("strata", findings.strata, _MOST_STRATA, "within"),
    ):
        if len(names) > most:
            examples = ", ".join(itertools.islice(names.values(), 3))
            raise UsageError(
                f"there are more than {most:,} {kind} ({examples:.100}, ...); choose a column "
                f"with fewer values, or join them, as in `{option}='year/10'`"
            )


def _read(
    labelling: Labelling, vocabulary: Part, summary: Part, characters: int, inputs: list[Input]
) -> str:
    """Runs on a worker. It stores blocks, and in `summary` what the client must know of them."""
    findings, words = Findings(), vocabulary.read("words").tobytes()
    blocks: list[Any] = []
    for rules, alike in itertools.groupby(inputs, lambda each: each.rules):
        records = (record for each in alike for record in labelling.records(each, findings))
        for labelled in _in_blocks(records, characters, findings):
            part = replace(summary, name=f"{summary.name}-{len(blocks)}")
            tokens = _write_block(part, labelled, rules, words)
            blocks.append((part.name, asdict(rules), len(labelled), tokens))
    summary.write(summary=packed([blocks, findings.to_json()]))
    return summary.name


def _write_block(
    part: Part, labelled: list[Labelled], rules: TextRules, vocabulary: bytes
) -> dict[str, int]:
    """Returns the tokens of each group."""
    text = "".join(f"{each.record.text}\n" for each in labelled).encode()
    local_ids, found = split_block(text, rules)
    ids, ends = to_ranks(local_ids, found, vocabulary), np.flatnonzero(local_ids == LINE_END)
    label_numbers, labels = numbered([each.label for each in labelled])
    origin_numbers, origins = numbered([(x.record.numbering, _row_label(x)) for x in labelled])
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
        labels=packed(labels),
        origin_numbers=origin_numbers,
        origins=packed(origins),
    )
    return totals


def _lengths(ids: Array, ends: Array) -> Array:
    return np.diff(np.cumsum(ids != LINE_END)[ends], prepend=0)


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
