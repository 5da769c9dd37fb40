"""Store the part of a corpus that a model lacks. Two tests keep text from being counted twice.

The test of files is exact, and leaves out what it finds. A record's hash is of its words, and a
file's hash is the sum of its records'. So a held file is known again after it was packed, sorted,
joined with others or added to. One whose very bytes are held is not even read.

The test of passages finds held text in any other shape. It takes a sample, so it can only refuse
or warn.
"""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from gramfold._base import progress
from gramfold._base.errors import UsageError, warn
from gramfold._base.table import listed
from gramfold._base.types import Array
from gramfold._engine.blocks import shared, task, tree
from gramfold._engine.execute import compute
from gramfold._engine.folder import Folder
from gramfold._engine.memory import Budget
from gramfold._engine.stage import Stage
from gramfold._engine.workspace import Workspace
from gramfold._model.ids import TokenIds, places_of, token_ids
from gramfold._model.migrate import lacks_documents
from gramfold._text.kernels import HASH_RANGE, intern, sampled_passages
from gramfold._text.readers.files import File, file_at
from gramfold._text.readers.options import Notes, Reading
from gramfold._text.readers.records import read_file
from gramfold._text.segments import PAGE_CODES, PAGE_WORDS, Segment, segment_stage
from gramfold._text.survey import Corpus, survey
from gramfold._text.tokenizers import LINE_END, TextRules

_LEAST_HELD_START = 32  # tokens; another file may begin with fewer by chance

# A passage is measured by how unlikely its words are, so that it is as telling in characters as in
# words. These bits are about ten words of English.
_PASSAGE_BITS = 100
_LEAST_TELLING_BITS = 40  # a line with fewer, such as a greeting, may come again in any text
_SAMPLED_PASSAGES = 20_000
# Shares of text that the model holds already. Quotations and stock phrases stay below the first.
_NOTABLE_OVERLAP, _REFUSED_OVERLAP = 0.1, 0.5


class NewText(NamedTuple):
    corpus: Corpus
    segment: Segment


def store_new_text(
    workspace: Workspace, corpus: Corpus, rules: TextRules, held: Sequence[Segment]
) -> NewText | None:
    """A segment without the files and starts of files that are held, or None if nothing is left."""
    if same := _with_held_bytes(corpus, held):
        _warn_of_skipped(same, corpus)
        if len(same) == len(corpus.files):
            return None
        files = [file for at, file in enumerate(corpus.files) if at not in same]
        corpus = survey(files, corpus.reading)
    segment = segment_stage(workspace, corpus, rules)
    with progress.step("look for held files"):
        hashes = [task(_file_hashes, each) for each in held]
        [starts] = compute([task(_held_starts, segment, after=hashes)])
    if starts:
        if not (files := _without_starts(corpus, starts, workspace.root / "scratch" / "spool")):
            return None
        corpus = survey(files, corpus.reading)
        segment = segment_stage(workspace, corpus, rules)
    return NewText(corpus, segment)


def _with_held_bytes(corpus: Corpus, held: Sequence[Segment]) -> set[int]:
    """The numbers of the files. A table of which another column is asked for has to be read."""
    known, reading = set(), corpus.reading
    for segment in held:
        if lacks_documents(segment.stage):  # it has the fingerprints of files that it never read
            continue
        read_as = segment.stage.record.parameters
        if "text_field" in reading.inherited or reading.text_field == read_as["text_field"]:
            known |= {read_as["corpus"], *segment.file_fingerprints[:]}
    fingerprints = enumerate(corpus.file_fingerprints)
    return {at for at, each in fingerprints if each in known or corpus.fingerprint in known}


def _warn_of_skipped(skipped: set[int], corpus: Corpus) -> None:
    names = _names(skipped, corpus)
    outcome = "; there is nothing to add" if len(skipped) == len(corpus.files) else ""
    warn(f"skipped {len(skipped):,} file(s) that the model already holds: {names}{outcome}")


def _names(files: set[int], corpus: Corpus) -> str:
    return listed(corpus.files[at].name for at in sorted(files))


class _Records(NamedTuple):
    """Some consecutive records of one file."""

    file: int
    hashes: Array  # uint64, and zero for a record without tokens
    tokens: Array


def _mixed(values: Array) -> Array:
    """Spread each value over all 64 bits, and keep zero."""
    values = (values ^ (values >> np.uint64(32))) * np.uint64(0xBF58476D1CE4E5B9)
    return np.asarray(values ^ (values >> np.uint64(29)))


def _records(segment: Segment) -> Iterator[_Records]:
    file_ends, records_before = np.cumsum(segment.file_records[:]), 0
    unfinished = np.zeros((2, 1), np.uint64)  # a record may go on in the next page
    for first, last in itertools.pairwise(segment.pages[:].tolist()):
        word_hashes = _mixed(intern(segment.letters[first[2] : last[2]].tobytes())[2])
        word_hashes = np.pad(word_hashes, (0, PAGE_CODES - len(word_hashes)))
        # One more mark, so that the run after the last record is not empty.
        ids = np.append(segment.ids[first[0] : last[0]], np.uint16(PAGE_WORDS))
        starts = np.r_[0, np.flatnonzero(ids == LINE_END % PAGE_CODES) + 1]
        per_token = (word_hashes[ids], ids < PAGE_WORDS)
        sums = np.array([np.add.reduceat(each, starts, dtype=np.uint64) for each in per_token])
        sums[:, :1] += unfinished
        unfinished = sums[:, -1:]
        hashes, tokens = _mixed(sums[0, :-1]), sums[1, :-1]
        files = np.searchsorted(file_ends, records_before + np.arange(len(hashes)), side="right")
        for file, start, count in zip(*np.unique(files, True, return_counts=True), strict=True):
            yield _Records(int(file), hashes[start : start + count], tokens[start : start + count])
        records_before += len(hashes)


def _file_hashes(segment: Segment) -> Array:
    """Of each file, and of all of them together."""
    sums = np.zeros(len(segment.file_records), np.uint64)
    for records in _records(segment) if len(sums) else []:
        sums[records.file : records.file + 1] += records.hashes.sum()
    return np.append(sums, sums.sum())


class _HeldStart(NamedTuple):
    records: int
    is_whole_file: bool


def _held_starts(segment: Segment, *file_hashes: Array) -> dict[int, _HeldStart]:
    """The files that begin with held files, one after another."""
    held = np.unique(np.concatenate([np.zeros(1, np.uint64), *file_hashes]))
    files = itertools.groupby(_records(segment), key=lambda records: records.file)
    starts = {file: _held_start(portions, held) for file, portions in files}
    return {file: start for file, start in starts.items() if start.records}


def _held_start(portions: Iterator[_Records], held: Array) -> _HeldStart:
    def is_held(hashes: Array) -> Array:  # np.isin would sort `held` again for each small file
        return np.asarray(held.take(np.searchsorted(held, hashes), mode="clip") == hashes)

    hash_so_far = hash_of_start = np.zeros(1, np.uint64)
    records_so_far = tokens_so_far = held_records = 0
    for portion in portions:
        hashes = hash_so_far + np.cumsum(portion.hashes)
        tokens = tokens_so_far + np.cumsum(portion.tokens)
        may_end = (tokens >= _LEAST_HELD_START) & (portion.tokens > 0)
        ends_first_file, at = is_held(hashes), 0
        while True:
            ends_a_file = ends_first_file[at:] | is_held(hashes[at:] - hash_of_start)
            if not len(ends := np.flatnonzero(ends_a_file & may_end[at:])):
                break
            at += int(ends[0]) + 1
            hash_of_start = hashes[at - 1 : at]
            held_records = records_so_far + at
        hash_so_far, tokens_so_far = hashes[-1:], tokens[-1]
        records_so_far += len(hashes)
    return _HeldStart(held_records, bool(hash_so_far[0] == hash_of_start[0]))


def _without_starts(corpus: Corpus, starts: dict[int, _HeldStart], spool: Folder) -> list[File]:
    whole = {at for at, start in starts.items() if start.is_whole_file}
    if whole:
        _warn_of_skipped(whole, corpus)
    if grown := starts.keys() - whole:
        warn(f"the model holds the start of {_names(grown, corpus)}; added only the rest")
    tasks = [
        task(
            _spool_rest, corpus.files[at], corpus.reading, starts[at].records, spool / f"rest-{at}"
        )
        for at in grown
    ]
    rests = dict(zip(grown, compute(tasks), strict=True))
    return [rests.get(at, file) for at, file in enumerate(corpus.files) if at not in whole]


def _spool_rest(file: File, reading: Reading, held_records: int, place: Folder) -> File:
    with place.parent.writing(place.name) as stream:
        for piece in read_file(file, reading, Notes()):
            *passed, rest = piece.split(b"\n", held_records)
            held_records -= len(passed)
            if not held_records:
                stream.write(rest)
    return file_at(place.url, file.name, lines=True)


def check_overlap(segment: Segment, vocabulary: Stage, budget: Budget) -> None:
    """Refuse new text of which much would be counted twice, and warn of less."""
    tokens, held_tokens = segment.stage.summary["tokens"], vocabulary.summary["tokens"]
    sampled = min(1.0, _SAMPLED_PASSAGES / tokens)
    largest, word_bits = int(sampled * HASH_RANGE) - 1, task(_word_bits, vocabulary)

    def sample(ids: object, places: int, among: object) -> Array:
        ranges = itertools.pairwise(budget.bounds(places, 4))
        tasks = [task(_passages, *each, largest, after=[ids, word_bits, among]) for each in ranges]
        return np.asarray(compute([tree(tasks, _distinct)])[0])

    with progress.step("look for held passages"):
        held_ids, new_ids = task(token_ids, vocabulary), task(TokenIds, [segment], vocabulary)
        new = sample(new_ids, len(segment.ids), None)
        held = sample(held_ids, places_of(vocabulary), shared(new))
    _, lengths, bits = new[np.isin(new[:, 0], held[:, 0])].T
    share = min(lengths.sum() / sampled / tokens, 1)
    surely_held = lengths[bits >= _LEAST_TELLING_BITS].sum() / sampled
    if surely_held >= _REFUSED_OVERLAP * min(tokens, held_tokens):
        raise UsageError(
            f"the model already holds about {share:.0%} of this text, which would be counted "
            "twice. A file may have been edited, or mixed with others; give only the new part, "
            "or build a new model from all the text"
        )
    if share >= _NOTABLE_OVERLAP:
        warn(f"about {share:.0%} of the new text repeats passages that the model already holds")


def _word_bits(vocabulary: Stage) -> Array:
    """How unlikely each word is. Unknown words are alike here, so they count the least."""
    bits = np.log2(vocabulary.summary["tokens"] / vocabulary.array("counts")[:])
    return np.asarray(np.r_[bits.round().clip(min=1), 1, 1], np.int8)  # the marks index the end


def _passages(
    start: int, stop: int, largest: int, ids: TokenIds, word_bits: Array, among: Array | None
) -> Array:
    found = sampled_passages(ids[start:stop], word_bits, _PASSAGE_BITS, np.uint64(largest))
    return _distinct(found if among is None else found[np.isin(found[:, 0], among[:, 0])])


def _distinct(*passages: Array) -> Array:
    """A passage counts once, however often it is repeated."""
    joined = np.concatenate(passages)
    return np.asarray(joined[np.unique(joined[:, 0], return_index=True)[1]])
