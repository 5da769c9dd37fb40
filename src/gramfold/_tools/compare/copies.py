"""Find the records that copy an earlier one of their group, exactly or nearly.

A record is the set of its runs of three words, without signs, links, mentions and hashtags. Its
*signatures* are bands of MinHash values (Broder 1997). Two records share one almost surely if 90%
of their runs are common to both, and hardly ever if half are.
"""

import re
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from gramfold._base.progress import step
from gramfold._base.types import Array
from gramfold._engine.stage import Part, StageWriter
from gramfold._fit.phrases import hash_ngrams
from gramfold._text.kernels import split_block
from gramfold._text.tokenizers import LINE_END, TextRules
from gramfold._tools.compare.reading import Block, Keyed, StoredText, hashed, joined, sort_rows

_LEAST_WORDS = 7  # people write the same shorter line without knowing of each other
_RUN, _BANDS, _BAND_HASHES = 3, 8, 12
_ADDED = re.compile(rb"RT @\w+|@\w+|#\w+|https?://[!-~]+")  # by those who pass a text on
_WORD = re.compile(r"\w")
_RECORD_BYTES = 4 * _BANDS * 24  # its signatures, while they are sorted
_BLOCK = 2**32  # a record's number is this times its block's, plus its place there


@step("copies")
def with_copies_marked(writer: StageWriter, text: StoredText) -> StoredText:
    """What a unit repeats of itself is no copy, as that was never taken to be independent."""
    size = sum(block.records for block in text.blocks) * _RECORD_BYTES
    count = 1 + size // writer.budget.block_bytes
    bounds = [(2**63 - 1) * at // count for at in range(count + 1)]
    empty = np.empty((0, 2), np.int64)
    found = sort_rows(writer, "match", _signed, text.blocks, bounds, empty, finish=_copies)
    bounds = [at * _BLOCK for at in range(len(text.blocks) + 1)]
    parts = sort_rows(writer, "return", _read_copies, found, bounds, np.empty(0, np.int64))
    blocks = [replace(block, copies=parts[block.number]) for block in text.blocks]
    return text._replace(blocks=blocks)


def _signatures(text: bytes, rules: TextRules) -> tuple[Array, Array]:
    """The records that are long enough, and a row of signatures for each."""
    ids, words = split_block(_ADDED.sub(b" ", text), rules)
    spellings = words.split(b"\n")
    is_word = np.array([bool(_WORD.search(each.decode())) for each in spellings])
    places = np.flatnonzero((ids >= 0) & is_word[ids.clip(0)])
    records = np.cumsum(ids == LINE_END)[places]
    is_long = np.bincount(records)[records] >= _LEAST_WORDS
    records, places = records[is_long], places[is_long]
    hashes = np.array([*map(zlib.crc32, spellings)])[ids[places]]

    firsts = np.flatnonzero(records[: 1 - _RUN] == records[_RUN - 1 :])
    runs = hash_ngrams(hashes[firsts[:, None] + np.arange(_RUN)], 0).astype(np.uint32)
    signed, starts = np.unique(records[firsts], return_index=True)
    # Each odd factor puts the runs in another random order.
    factors = hash_ngrams(np.arange(_BANDS * _BAND_HASHES)[:, None], 0).astype(np.uint32) | 1
    bands = []
    for band in np.split(factors, _BANDS):
        least = np.column_stack([np.minimum.reduceat(runs * factor, starts) for factor in band])
        bands.append(hash_ngrams(least.astype(np.int64), 0))
    return signed, np.column_stack(bands)


def _signed(block: Block) -> Iterator[Keyed]:
    """By group and signature: the number of the record, and that of its unit."""
    tokens = block.tokens()
    places, signatures = _signatures(block.part.read("text").tobytes(), block.rules)
    labels, records = tokens.label_numbers[places], block.number * _BLOCK + places
    groups = np.array([hashed(label.group) for label in tokens.labels])[labels]
    units = np.array([hashed(label.unit or "") for label in tokens.labels])[labels]
    if block.run_tokens or tokens.labels[0].unit is None:
        units = records
    keys = (signatures >> np.uint64(1)).astype(np.int64) ^ groups[:, None]
    yield joined([Keyed(keys.ravel(), np.column_stack([records, units]).repeat(_BANDS, axis=0))])


def _copies(pieces: Sequence[Keyed]) -> Keyed:
    """By the number of each record that is a copy: its place in its block."""
    keys, rows = joined(pieces)  # the shuffle keeps the order of the text
    records, units = rows.T
    copies = np.unique(records[units != units[keys.searchsorted(keys)]])
    return Keyed(copies, copies % _BLOCK)


def _read_copies(part: Part) -> Iterator[Keyed]:
    yield Keyed(**part.read_all())
