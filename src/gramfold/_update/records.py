"""Recognise the records of a segment, such as lines or rows, whatever file they came in.

A record's hash is of its words, and a run's hash is the sum of its records'. So a file is known
again after it was packed, sorted, joined with others or added to.
"""

import itertools
import zlib
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gramfold._engine.stage import Stage
from gramfold._text.ids import PAGE_WORDS
from gramfold._tokens.marks import LINE_END
from gramfold._types import Array

_CODES = 2**16
_LEAST_KNOWN_START = 32  # tokens; another file may begin with fewer by chance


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
