"""A model's corpus as ranks in its vocabulary, read from its segments when a task asks."""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from gramfold._base.types import Array
from gramfold._engine.stage import Stage
from gramfold._model.migrate import current_segment, segment_names
from gramfold._text.kernels import RankTable, ranks_in
from gramfold._text.segments import PAGE_CODES, Segment
from gramfold._text.tokenizers import INNER_BREAK, LINE_END, UNKNOWN

_MARKS = [LINE_END, UNKNOWN, INNER_BREAK]


def word_list(vocabulary: Stage) -> bytes:
    """A vocabulary's words, each followed by LF."""
    if "letters" in vocabulary:  # as from format 3 on; Zarr takes a microsecond for each string
        return vocabulary.array("letters")[:].tobytes()
    return "\n".join([*vocabulary.array("words")[:], ""]).encode()


def new_ranks(before: Stage, after: Stage) -> Array:
    """For each word of one vocabulary, its rank in another, or UNKNOWN."""
    return ranks_in(word_list(after), word_list(before))


def segments_of(vocabulary: Stage) -> list[Segment]:
    """A vocabulary's text, in order."""
    return [current_segment(vocabulary.sibling(name)) for name in segment_names(vocabulary)]


def places_of(vocabulary: Stage) -> int:
    """The length of the ids: one place for each token and for each line end."""
    return sum(len(segment.ids) for segment in segments_of(vocabulary))


class TokenIds:
    """Any segments under a vocabulary. Slices are int32 ranks, with LINE_END and UNKNOWN."""

    def __init__(self, segments: Sequence[Segment], vocabulary: Stage) -> None:
        self._segments = [(segment, segment.pages[:]) for segment in segments]
        self._ranking = RankTable(word_list(vocabulary))

    def __len__(self) -> int:
        return sum(len(segment.ids) for segment, _ in self._segments)

    def __getitem__(self, places: slice) -> Array:
        start, stop, _ = places.indices(len(self))
        ranks = np.empty(max(stop - start, 0), np.int32)
        filled = 0
        for segment, pages, low, high in self._overlaps(start, stop):
            self._read(segment, pages, low, ranks[filled : filled + high - low])
            filled += high - low
        return ranks

    def count_tokens(self, start: int, stop: int) -> int:
        """How many of these places are not line ends."""
        tokens = 0
        for segment, _, low, high in self._overlaps(start, stop):
            ids = segment.ids[low:high]
            line_end, inner_break = np.array([LINE_END, INNER_BREAK]).astype(ids.dtype)
            tokens += int(np.count_nonzero((ids != line_end) & (ids != inner_break)))
        return tokens

    def _overlaps(self, start: int, stop: int) -> Iterator[tuple[Segment, Array, int, int]]:
        for segment, pages in self._segments:
            length = len(segment.ids)
            if max(start, 0) < min(stop, length):
                yield segment, pages, max(start, 0), min(stop, length)
            start, stop = start - length, stop - length

    def _read(self, segment: Segment, pages: Array, start: int, out: Array) -> None:
        stop = start + len(out)
        first = np.searchsorted(pages[:, 0], start, side="right") - 1
        places, words, letters = pages[first : np.searchsorted(pages[:, 0], stop) + 1].T
        ranks = self._ranking.ranks(segment.letters[letters[0] : letters[-1]].tobytes())
        ids = segment.ids[start:stop]
        lookup = np.empty(max(PAGE_CODES, np.diff(words).max() + len(_MARKS)), np.int32)
        lookup[_MARKS] = LINE_END, UNKNOWN, LINE_END
        bounds = np.clip(places, start, stop) - start
        for page, (low, high) in enumerate(itertools.pairwise(bounds)):
            page_ranks = ranks[words[page] - words[0] : words[page + 1] - words[0]]
            lookup[: len(page_ranks)] = page_ranks
            lookup.take(ids[low:high], out=out[low:high], mode="wrap")  # "raise" would copy


def token_ids(vocabulary: Stage) -> TokenIds:
    """This loads the vocabulary. So that tasks share one copy, make it their `common` task."""
    return TokenIds(segments_of(vocabulary), vocabulary)
