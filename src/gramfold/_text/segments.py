"""Text → segments → the vocabulary.

A segment is one batch of text, with every word that it holds and ids of its own. The vocabulary is
the words of some segments, added up and ranked.

The text is stored in pages. A page lists its distinct words, and its ids index that list. So
tokenising needs no agreement between tasks, and any later vocabulary can be laid over the segment.
"""

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from gramfold._base.batching import joined_bytes
from gramfold._base.errors import UsageError
from gramfold._base.recipe import Recipe
from gramfold._base.types import Array
from gramfold._engine.arrays import StoredArray
from gramfold._engine.blocks import even_ranges, task
from gramfold._engine.memory import Footprint
from gramfold._engine.shuffle import Merging, shuffle
from gramfold._engine.stage import Part, Scratch, Stage, StageWriter
from gramfold._engine.workspace import (
    Wanted,
    Workspace,
    assemble,
    batches,
    run_blocks,
    write_strings,
)
from gramfold._text import kernels
from gramfold._text.kernels import BUCKETS, Bucketed, WordCounts, join_word_counts
from gramfold._text.readers.files import File
from gramfold._text.readers.options import Notes, Reading
from gramfold._text.readers.records import read_file, read_range
from gramfold._text.survey import Corpus
from gramfold._text.tokenizers import LINE_END, TextRules, breaker_version

PAGE_CODES = 2**16
PAGE_WORDS = PAGE_CODES - 3  # the last three codes are the negative marks, wrapped around

_TEXT_COPIES = 4  # a block of text swells to about this many times its size

_WORD_BYTES = 32  # what a word costs while counts are added, beside its letters
_STRING_BYTES = 200  # and on the client, where words are sorted as Python objects
_MERGING = Merging(kernels.NO_WORDS, kernels.split_bucketed, kernels.add_bucketed)


@dataclass(frozen=True)
class Segment:
    stage: Stage
    ids: StoredArray  # at each place, a mark or an index into the words of its page
    counts: StoredArray  # of each page's words
    letters: StoredArray | Array  # those words in UTF-8, each followed by LF
    pages: StoredArray | Array  # where each page begins in those three, and where the last ends
    file_records: StoredArray | Array  # how many records each file has
    file_fingerprints: StoredArray | Array
    page_records: StoredArray | None = None  # how many end in each page; for the sources of uses

    @classmethod
    def of(cls, stage: Stage) -> "Segment":
        return cls(stage, **{name: stage.array(name) for name in stage.record.arrays})


def segment_footprint(tokens: int) -> Footprint:
    # Two bytes of ids and one of word lists for each token, first in scratch and then in place.
    return Footprint("tokenise", 0, disk=6 * tokens)


def segment_stage(workspace: Workspace, corpus: Corpus, rules: TextRules) -> Segment:
    def write(writer: StageWriter) -> dict[str, Any]:
        notes = Notes([corpus.notes])
        blocks, records = _tokenize_corpus(writer, corpus, rules, notes)
        tokens = sum(block["tokens"] for block in blocks)
        if not tokens:
            notes.warn()
            raise UsageError("there is no text in the corpus; give one with some words in it")
        store_pages(writer, blocks)
        writer.write("file_records", np.array(records, np.int64), ("file",))
        writer.write("file_fingerprints", np.array(corpus.file_fingerprints, object), ("file",))
        ends = [count for block in blocks for count in block["page_records"]]
        writer.write("page_records", np.array(ends, np.int64), ("page",))
        return {"tokens": tokens, "notes": notes.kinds}

    fields = corpus.reading.record() | asdict(rules) | breaker_version(rules.tokenizer)
    fields["corpus"] = corpus.fingerprint
    wanted = Wanted("segment", fields, revision=2, label="tokenise")
    return Segment.of(workspace.stage(wanted, write))


def store_pages(writer: StageWriter, blocks: list[dict[str, Any]]) -> None:
    parts = [writer.scratch.part(block["part"]) for block in blocks]
    page_sizes = [page for block in blocks for page in block["pages"]]
    writer.write("pages", np.cumsum([[0, 0, 0], *page_sizes], axis=0), ("page_bound", "array"))
    arrays = [("ids", "uint16", "place"), ("counts", "int32", "word"), ("letters", "uint8", "byte")]
    targets = {}
    for column, (name, kind, dimension) in enumerate(arrays):
        sizes = [sum(page[column] for page in block["pages"]) for block in blocks]
        target = writer.create(name, (sum(sizes),), kind, (dimension,), compress=name == "counts")
        targets[name] = target, sizes
    assemble(writer, parts, **targets)


@dataclass(frozen=True)
class _Span:
    """What a task reads in one go: a range of a plain file, an unpacked part, or a whole file."""

    file: File
    size: int
    start: int | None = None
    unpacked: Part | None = None

    def pieces(self, reading: Reading, notes: Notes) -> Iterable[bytes]:
        if self.unpacked:
            return [self.unpacked.read("text").tobytes()]
        if self.start is not None:
            return [read_range(self.file, self.start, self.start + self.size)]
        return read_file(self.file, reading, notes)


def _tokenize_corpus(
    writer: StageWriter, corpus: Corpus, rules: TextRules, notes: Notes
) -> tuple[list[dict[str, Any]], list[int]]:
    """The tokenised blocks, and how many records each file has."""
    total = sum(file.size for file in corpus.files)
    size = writer.budget.share(total, _TEXT_COPIES)
    unpacked = _unpack_large_files(writer, corpus, size, notes)
    spans_by_file = []
    for index, (file, splittable) in enumerate(zip(corpus.files, corpus.splittable, strict=True)):
        if splittable:
            ranges = even_ranges(file.size, size)
            spans_by_file.append([_Span(file, stop - start, start) for start, stop in ranges])
        else:
            spans_by_file.append(unpacked.get(index, [_Span(file, file.size)]))
    spans = [span for each in spans_by_file for span in each]
    text_bytes = max(1, writer.budget.block_bytes // _TEXT_COPIES)
    tasks = [
        (batch, corpus.reading, rules, writer.scratch, index, text_bytes)
        for index, batch in enumerate(batches(spans, [span.size for span in spans], size))
    ]
    results = run_blocks(writer, "tokenise", _tokenize, tasks)
    for result in results:
        notes.merge(result["notes"])
    span_records = itertools.chain.from_iterable(result["records"] for result in results)
    records = [sum(itertools.islice(span_records, len(each))) for each in spans_by_file]
    return [block for result in results for block in result["blocks"]], records


def _unpack_large_files(
    writer: StageWriter, corpus: Corpus, size: int, notes: Notes
) -> dict[int, list[_Span]]:
    """Only one task can read a compressed file. If it is large, all should share its text."""
    total, threads = sum(file.size for file in corpus.files), writer.budget.threads
    large = [
        index
        for index, file in enumerate(corpus.files)
        if not corpus.splittable[index] and threads > 1 and file.size >= max(size, total / threads)
    ]
    tasks = [(corpus.files[index], corpus.reading, writer.scratch, index, size) for index in large]
    spans = {}
    for index, result in zip(large, run_blocks(writer, "unpack", _unpack, tasks), strict=True):
        notes.merge(result["notes"])
        spans[index] = [
            _Span(corpus.files[index], length, unpacked=writer.scratch.part(name))
            for name, length in result["parts"]
        ]
    return spans


def _unpack(file: File, reading: Reading, scratch: Scratch, index: int, size: int) -> Any:
    notes, parts = Notes(), []
    for number, text in enumerate(joined_bytes(read_file(file, reading, notes), size)):
        part = scratch.part(f"unpacked-{index}-{number}")
        part.write(text=np.frombuffer(text, np.uint8))
        parts.append((part.name, len(text)))
    return {"parts": parts, "notes": notes.kinds}


def _tokenize(
    spans: list[_Span], reading: Reading, rules: TextRules, scratch: Scratch, index: int, size: int
) -> dict[str, Any]:
    notes, records = Notes(), [0] * len(spans)

    def pieces() -> Iterator[bytes]:
        for number, span in enumerate(spans):
            for piece in span.pieces(reading, notes):
                records[number] += int(np.count_nonzero(np.frombuffer(piece, np.uint8) == 10))
                yield piece

    blocks = [
        write_pages(*kernels.split_block(text, rules), scratch.part(f"text-{index}-{number}"))
        for number, text in enumerate(joined_bytes(pieces(), size))
    ]
    return {"blocks": blocks, "records": records, "notes": notes.kinds}


def write_pages(block_ids: Array, words: bytes, part: Part) -> dict[str, Any]:
    ids, page_words, counts, ends = kernels.paginate(block_ids, words.count(b"\n"), PAGE_WORDS)
    letters = np.frombuffer(kernels.take_words(words, page_words), np.uint8)
    part.write(ids=ids, counts=counts, letters=letters)
    letter_ends = np.r_[0, np.flatnonzero(letters == 10) + 1][ends[:, 1]]
    record_ends = np.flatnonzero(block_ids == LINE_END)
    return {
        "part": part.name,
        "pages": np.diff(np.column_stack([ends, letter_ends]), axis=0, prepend=0).tolist(),
        "page_records": np.diff(record_ends.searchsorted(ends[:, 0]), prepend=0).tolist(),
        "tokens": int(counts.sum()),
    }


def vocabulary_footprint(words: int) -> Footprint:
    return Footprint("vocabulary", 0, client=_STRING_BYTES * words)


def vocabulary_stage(
    workspace: Workspace,
    segments: Sequence[Segment],
    recipe: Recipe,
    check_fit: Callable[[int, int], None],
) -> Stage:
    """`check_fit(tokens, words)` may refuse the vocabulary before it comes to the client."""
    stages = [segment.stage for segment in segments]
    tokens = sum(stage.summary["tokens"] for stage in stages)

    def write(writer: StageWriter) -> dict[str, Any]:
        ranked, types = _rank_words(writer, segments, recipe, functools.partial(check_fit, tokens))
        write_strings(writer, "words", "word", len(ranked.counts), task(strings_of, ranked.words))
        writer.write("letters", np.frombuffer(ranked.words, np.uint8), ("byte",))
        writer.write("counts", ranked.counts, ("word",))
        return {
            "tokens": tokens,
            "types": types,
            "words": len(ranked.counts),
            "notes": stages[-1].summary["notes"],
            "segments": [stage.name for stage in stages],
        }

    fields = {"min_count": recipe.min_count, "max_vocab": recipe.max_vocab}
    return workspace.stage(Wanted("tokens", fields, stages, label="vocabulary"), write)


def strings_of(words: bytes) -> Array:
    """Words that are each followed by LF, as an array."""
    return np.array(words.decode().split("\n")[:-1], object)


def _rank_words(
    writer: StageWriter,
    segments: Sequence[Segment],
    recipe: Recipe,
    check_fit: Callable[[int], None],
) -> tuple[WordCounts, int]:
    """Each task adds up the words of some hash buckets, so none holds every distinct token."""
    limit = None if recipe.max_vocab == "all" else recipe.max_vocab
    blocks = [block for segment in segments for block in _word_blocks(writer, segment)]
    count = min(len(blocks), BUCKETS)
    bounds = [BUCKETS * index // count for index in range(count + 1)]
    keep = functools.partial(_keep_frequent, writer.scratch, recipe.min_count, limit)
    results = shuffle(writer, "words", _MERGING, _read_words, blocks, bounds, keep)
    types, kept, highest = zip(*results, strict=True)
    if not sum(kept):
        raise UsageError(
            f"no word occurs {recipe.min_count} times (the most frequent, {max(highest)}); "
            "lower `min_count`, or give more text"
        )
    check_fit(min(sum(kept), limit or sum(kept)))
    found: list[WordCounts] = []
    for low in bounds[:-1]:
        arrays = writer.scratch.part(f"kept-{low}").read_all()
        found.append(WordCounts(arrays["words"].tobytes(), arrays["counts"]))
        if limit and sum(len(each.counts) for each in found) > 2 * limit:
            found = [join_word_counts(found).ranked(limit)]
    return join_word_counts(found).ranked(limit), sum(types)


def _word_blocks(writer: StageWriter, segment: Segment) -> list[tuple[Segment, slice, slice]]:
    """The segment's word lists in runs of whole pages, as slices of its counts and letters."""
    _, words, letters = segment.pages[:].T.tolist()
    sizes = (_WORD_BYTES * np.diff(words) + np.diff(letters)).tolist()
    runs = batches(range(len(sizes)), sizes, writer.budget.share(sum(sizes), 1))
    bounds = [0, *(run[-1] + 1 for run in runs)]
    return [
        (segment, slice(words[first], words[last]), slice(letters[first], letters[last]))
        for first, last in itertools.pairwise(bounds)
    ]


def _read_words(segment: Segment, words: slice, letters: slice) -> Iterator[Bucketed]:
    yield kernels.bucketed([WordCounts(segment.letters[letters].tobytes(), segment.counts[words])])


def _keep_frequent(
    scratch: Scratch,
    min_count: int,
    limit: int | None,
    parts: Sequence[Bucketed],
    low: int,
    high: int,
) -> list[int]:
    total = kernels.add_word_counts([part.word_counts() for part in parts])
    kept = total.take(np.flatnonzero(total.counts >= min_count))
    if limit and len(kept.counts) > limit:
        kept = kept.ranked(limit)
    scratch.part(f"kept-{low}").write(words=np.frombuffer(kept.words, np.uint8), counts=kept.counts)
    return [len(total.counts), len(kept.counts), int(total.counts.max(initial=0))]
