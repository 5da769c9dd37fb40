"""Store the part of a corpus that a model lacks, and say what was left out or comes twice.

Estimate how much of a new segment a model already holds, however it was cut or packed.

Recognise the records of a segment, such as lines or rows, whatever file they came in.

A record's hash is of its words, and a run's hash is the sum of its records'. So a file is known
again after it was packed, sorted, joined with others or added to.
"""

import itertools
import zlib
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from gramfold._base import progress
from gramfold._base.errors import UsageError, warn
from gramfold._base.types import Array
from gramfold._engine.blocks import shared, task, tree
from gramfold._engine.execute import compute
from gramfold._engine.folder import Folder
from gramfold._engine.memory import Budget
from gramfold._engine.stage import Stage
from gramfold._engine.workspace import Workspace
from gramfold._text.ids import PAGE_WORDS, TokenIds, is_format_1, places_of, segment_ids, token_ids
from gramfold._text.kernels import HASH_RANGE, sampled_passages
from gramfold._text.readers.files import File, file_at
from gramfold._text.readers.options import Notes, Reading
from gramfold._text.readers.records import read_file
from gramfold._text.segments import segment_stage
from gramfold._text.survey import Corpus, survey
from gramfold._text.tokenizers import LINE_END, TextRules

_CODES = 2**16
_LEAST_KNOWN_START = 32  # tokens; another file may begin with fewer by chance

_PASSAGE = 32  # places; a run so long does not come twice by chance
_SAMPLE = 20_000  # passages of the new text

# Shares of text that the model holds already. Quotations and stock phrases stay below the first.
_NOTABLE_OVERLAP, _REFUSED_OVERLAP = 0.1, 0.5
_SAMPLED_RECORDS = 20_000
_LEAST_TELLING_TOKENS = 5  # shorter lines, such as greetings, may come again in any text
_NAMED = 5  # files in a warning


class HashedRecords(NamedTuple):
    hashes: Array  # uint64, and zero for a record without tokens
    tokens: Array


class HeldRuns(NamedTuple):
    hashes: Array  # of each file of a segment, and of the whole segment
    found: Array  # those of some wanted records that the segment has


class KnownStart(NamedTuple):
    records: int  # how many of a file's first records are held
    is_whole: bool


def _mixed(values: Array) -> Array:
    """Spread each value over all 64 bits, and keep zero."""
    values = values * np.uint64(0x9E3779B97F4A7C15)
    values = (values ^ (values >> np.uint64(32))) * np.uint64(0xBF58476D1CE4E5B9)
    return np.asarray(values ^ (values >> np.uint64(29)))


def _by_pages(segment: Stage) -> Iterator[HashedRecords]:
    ids, letters = segment.array("ids"), segment.array("letters")
    unfinished = np.zeros((2, 1), np.uint64)  # a record may go on in the next page
    for first, last in itertools.pairwise(segment.array("pages")[:].tolist()):
        page = ids[first[0] : last[0]]
        words = letters[first[2] : last[2]].tobytes().split(b"\n")[:-1]
        word_hashes = np.zeros(_CODES, np.uint64)
        word_hashes[: len(words)] = _mixed(np.fromiter(map(zlib.crc32, words), np.uint64))
        ends = np.flatnonzero(page == LINE_END % _CODES)
        page = np.append(page, page.dtype.type(PAGE_WORDS))  # so that the last run is not empty
        starts = np.r_[0, ends + 1]
        per_token = (word_hashes[page], page < PAGE_WORDS)
        sums = np.array([np.add.reduceat(each, starts, dtype=np.uint64) for each in per_token])
        sums[:, :1] += unfinished
        unfinished = sums[:, -1:]
        yield HashedRecords(_mixed(sums[0, :-1]), sums[1, :-1].astype(np.int64))


def _by_files(segment: Stage) -> Iterator[tuple[int, HashedRecords]]:
    """Portions of the records, each with the number of its file."""
    ends, start = np.cumsum(segment.array("file_records")[:]), 0
    for hashes, tokens in _by_pages(segment):
        files = np.searchsorted(ends, start + np.arange(len(hashes)), side="right")
        for file, first, count in zip(*np.unique(files, True, return_counts=True), strict=True):
            yield int(file), HashedRecords(hashes[first:][:count], tokens[first:][:count])
        start += len(hashes)


def sampled_records(segment: Stage, share: float) -> HashedRecords:
    """About this share of the distinct records, in order of hash."""
    largest = np.uint64(min(int(share * 2**64), 2**64 - 1))
    pages = [[each[page.hashes <= largest] for each in page] for page in _by_pages(segment)]
    hashes, tokens = map(np.concatenate, zip(*pages, strict=True))
    distinct, places = np.unique(hashes, return_index=True)
    return HashedRecords(distinct, tokens[places])


def held_runs(segment: Stage, wanted: Array) -> HeldRuns:
    sums, found = np.zeros(len(segment.array("file_records")), np.uint64), [wanted[:0]]
    for file, (hashes, _) in _by_files(segment):
        sums[file : file + 1] += hashes.sum()
        found.append(np.unique(hashes[_is_among(hashes, wanted)]))
    return HeldRuns(np.append(sums, sums.sum()), np.unique(np.concatenate(found)))


def _is_among(hashes: Array, ordered: Array) -> Array:
    """As np.isin, which would sort `ordered` again for each of many small files."""
    places = np.searchsorted(ordered, hashes).clip(max=len(ordered) - 1)
    return np.asarray(ordered[places] == hashes) if len(ordered) else np.zeros(len(hashes), bool)


def known_starts(segment: Stage, held: Array) -> dict[int, KnownStart]:
    """The files that begin with held runs, one after another. `held` is their sorted hashes."""
    files = itertools.groupby(_by_files(segment), key=lambda each: each[0])
    starts = {file: _known_start((part for _, part in parts), held) for file, parts in files}
    return {file: start for file, start in starts.items() if start.records}


def _known_start(portions: Iterator[HashedRecords], held: Array) -> KnownStart:
    total = matched = np.zeros(1, np.uint64)  # of the records so far, and of the known ones
    records = tokens = known = 0
    for portion in portions:
        totals, lengths = total + np.cumsum(portion.hashes), tokens + np.cumsum(portion.tokens)
        may_end = (lengths >= _LEAST_KNOWN_START) & (portion.tokens > 0)
        ends_first_run, at = _is_among(totals, held), 0
        while True:
            ends_run = ends_first_run[at:] | _is_among(totals[at:] - matched, held)
            if not len(ends := np.flatnonzero(ends_run & may_end[at:])):
                break
            at += int(ends[0]) + 1
            matched, known = totals[at - 1 : at], records + at
        total, tokens, records = totals[-1:], lengths[-1], records + len(totals)
    return KnownStart(known, bool(total[0] == matched[0]))


def held_places(segment: Stage, vocabulary: Stage, budget: Budget) -> float:
    """About how many of the segment's places start a passage that the vocabulary's text has too.

    A passage counts once, however often it is repeated.
    """
    places = len(segment.array("ids"))
    share = min(1.0, _SAMPLE / places)
    largest = int(share * HASH_RANGE) - 1

    def sample(ids: object, length: int, among: object) -> Array:
        ranges = itertools.pairwise(budget.bounds(length, 4))
        tasks = [task(_passages, *each, largest, after=[ids, among]) for each in ranges]
        return np.asarray(compute([tree(tasks, np.union1d)])[0])

    new = sample(task(segment_ids, [segment], vocabulary), places, None)
    return len(sample(task(token_ids, vocabulary), places_of(vocabulary), shared(new))) / share


def _passages(start: int, stop: int, largest: int, ids: TokenIds, among: Array | None) -> Array:
    hashes = sampled_passages(ids[start : stop + _PASSAGE - 1], _PASSAGE, np.uint64(largest))
    return np.unique(hashes if among is None else hashes[np.isin(hashes, among)])


class _HeldLines(NamedTuple):
    """A sample of the distinct new records that the model holds too."""

    lengths: Array
    share: float  # of all records that were sampled

    def tokens(self, least_length: int) -> float:
        return float(self.lengths[self.lengths >= least_length].sum() / self.share)


class NewText(NamedTuple):
    corpus: Corpus
    segment: Stage
    held_lines: _HeldLines


def without_held_files(corpus: Corpus, segments: Sequence[Stage], is_inherited: bool) -> Corpus:
    """The files whose bytes no segment has seen. `is_inherited` says that no option was given."""
    field_of: dict[str, set[str | None]] = {}
    for segment in (each for each in segments if not is_format_1(each)):
        for fingerprint in segment.array("file_fingerprints")[:]:
            field_of.setdefault(fingerprint, set()).add(segment.record.parameters["text_field"])
    read_as = [field_of.get(each) for each in corpus.file_fingerprints]
    files = list(zip(corpus.files, read_as, strict=True))
    new = [file for file, fields in files if not fields]
    field = None if is_inherited else corpus.reading.text_field
    other_column = [file for file, fields in files if field and fields and field not in fields]
    if len(corpus.files) in (len(new), len(other_column)):
        return corpus
    warn_of_skipped([file for file, fields in files if fields], is_all=not new)
    if other_column:
        warn(
            f"the model holds {_names(other_column)} as read with another `text_field`; to add "
            f"the column {field!r} too, give only such files"
        )
    return survey(new, corpus.reading)


def warn_of_skipped(files: Sequence[File], is_all: bool) -> None:
    outcome = "; there is nothing to add" if is_all else ""
    warn(f"skipped {len(files):,} file(s) that the model already holds: {_names(files)}{outcome}")


def _names(files: Sequence[File]) -> str:
    return ", ".join(file.name for file in files[:_NAMED]) + " and more" * (len(files) > _NAMED)


def store_new_text(
    workspace: Workspace, corpus: Corpus, rules: TextRules, segments: Sequence[Stage]
) -> NewText | None:
    """A segment without the starts of files that `segments` hold, or None if nothing is left."""
    segments = [each for each in segments if not is_format_1(each)]
    segment = segment_stage(workspace, corpus, rules)
    with progress.step("look for held files"):
        runs, held_lines = _held_records(segment, segments)
        [starts] = compute([task(known_starts, segment, runs)])
    if not starts:
        return NewText(corpus, segment, held_lines)
    corpus = _without_starts(corpus, starts, workspace.root / "scratch" / "spool")
    if not corpus.files:
        return None
    segment = segment_stage(workspace, corpus, rules)
    return NewText(corpus, segment, _held_records(segment, segments)[1])


def _held_records(segment: Stage, segments: Sequence[Stage]) -> tuple[Array, _HeldLines]:
    """The hashes of the held files, and the lines that the new segment shares with them."""
    share = min(1.0, _SAMPLED_RECORDS / int(segment.array("file_records")[:].sum()))
    [sample] = compute([task(sampled_records, segment, share)])
    held = compute([task(held_runs, each, sample.hashes) for each in segments])
    nothing = sample.hashes[:0]
    runs = np.unique(np.concatenate([nothing, *(each.hashes for each in held)]))
    is_held = np.isin(sample.hashes, np.concatenate([nothing, *(each.found for each in held)]))
    return runs, _HeldLines(sample.tokens[is_held], share)


def _without_starts(corpus: Corpus, starts: dict[int, KnownStart], spool: Folder) -> Corpus:
    whole = {at: corpus.files[at] for at, start in starts.items() if start.is_whole}
    grown = {at: corpus.files[at] for at in starts if at not in whole}
    if whole:
        warn_of_skipped(list(whole.values()), is_all=len(whole) == len(corpus.files))
    if grown:
        warn(f"the model holds the start of {_names(list(grown.values()))}; added only the rest")
    tasks = [
        task(_spool_rest, file, corpus.reading, starts[at].records, spool / f"rest-{at}")
        for at, file in grown.items()
    ]
    rests = dict(zip(grown, compute(tasks), strict=True))
    files = [rests.get(at, file) for at, file in enumerate(corpus.files) if at not in whole]
    return survey(files, corpus.reading)


def _spool_rest(file: File, reading: Reading, held: int, place: Folder) -> File:
    with place.parent.writing(place.name) as stream:
        for piece in _after_records(read_file(file, reading, Notes()), held):
            stream.write(piece)
    return file_at(place.url, file.name, lines=True)


def _after_records(pieces: Iterable[bytes], count: int) -> Iterator[bytes]:
    for piece in pieces:
        *passed, rest = piece.split(b"\n", count)
        count -= len(passed)
        if not count:
            yield rest


def check_overlap(workspace: Workspace, new: NewText, vocabulary: Stage) -> None:
    """Refuse new text of which much would be counted twice, and warn of less."""
    with progress.step("look for held passages"):
        in_passages = held_places(new.segment, vocabulary, workspace.resources.budget)
    places = len(new.segment.array("ids"))
    surely_held = max(in_passages, new.held_lines.tokens(_LEAST_TELLING_TOKENS))
    share = min(max(in_passages, new.held_lines.tokens(2)) / places, 1)
    if surely_held >= _REFUSED_OVERLAP * min(places, places_of(vocabulary)):
        raise UsageError(
            f"the model already holds about {share:.0%} of this text, which would be counted "
            "twice. A file may have been edited, or mixed with others; give only the new part, "
            "or build a new model from all the text"
        )
    if share >= _NOTABLE_OVERLAP:
        warn(f"about {share:.0%} of the new text repeats passages that the model already holds")
