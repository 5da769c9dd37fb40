"""A model's corpus as ranks in its vocabulary, read from its segments when a task asks."""

import itertools
from dataclasses import dataclass

import numpy as np

from gramfold._base.types import Array
from gramfold._engine.stage import Stage
from gramfold._text.kernels import RankTable, ranks_in
from gramfold._text.tokenizers import INNER_BREAK, LINE_END, UNKNOWN

_CODES = 2**16
PAGE_WORDS = _CODES - 3  # the last three codes are the negative marks, wrapped around


def word_list(vocabulary: Stage) -> bytes:
    """A vocabulary's words, each followed by LF."""
    return "\n".join([*vocabulary.array("words")[:], ""]).encode()


def is_format_1(stage: Stage) -> bool:
    """Whether this is a vocabulary of format 1, which has the ids itself and no segments."""
    return {"words", "ids"} <= set(stage.record.arrays)


def segments_of(vocabulary: Stage) -> list[Stage]:
    """The stages that hold a vocabulary's text, in order."""
    if is_format_1(vocabulary):
        return [vocabulary]
    return [vocabulary.sibling(name) for name in vocabulary.summary["segments"]]


def places_of(vocabulary: Stage) -> int:
    """The length of the ids: one place for each token and for each line end."""
    return sum(len(segment.array("ids")) for segment in segments_of(vocabulary))


class _PagedIds:
    def __init__(self, segment: Stage, ranking: RankTable) -> None:
        self.stored, self._letters = segment.array("ids"), segment.array("letters")
        self._pages, self._ranking = segment.array("pages")[:], ranking

    def count_tokens(self, start: int, stop: int) -> int:
        return int(np.count_nonzero(self.stored[start:stop] < PAGE_WORDS))

    def read(self, start: int, out: Array) -> None:
        stop = start + len(out)
        first = np.searchsorted(self._pages[:, 0], start, side="right") - 1
        places, words, letters = self._pages[first : np.searchsorted(self._pages[:, 0], stop) + 1].T
        ranks = self._ranking.ranks(self._letters[letters[0] : letters[-1]].tobytes())
        ids, lookup = self.stored[start:stop], np.empty(_CODES, np.int32)
        lookup[[LINE_END, UNKNOWN, INNER_BREAK]] = LINE_END, UNKNOWN, LINE_END
        for page, (low, high) in enumerate(
            itertools.pairwise(np.clip(places, start, stop) - start)
        ):
            page_ranks = ranks[words[page] - words[0] : words[page + 1] - words[0]]
            lookup[: len(page_ranks)] = page_ranks
            lookup.take(ids[low:high], out=out[low:high], mode="wrap")  # "raise" would copy


class _RankedIds:
    """The ids of format 1: ranks in the vocabulary that was built with them."""

    def __init__(self, vocabulary: Stage, ranking: RankTable) -> None:
        self.stored, own = vocabulary.array("ids"), word_list(vocabulary)
        self._lookup = None
        if own != ranking.words:
            self._lookup = np.r_[ranking.ranks(own), UNKNOWN, LINE_END].astype(np.int32)

    def count_tokens(self, start: int, stop: int) -> int:
        return int(np.count_nonzero(self.stored[start:stop] != LINE_END))

    def read(self, start: int, out: Array) -> None:
        ids = self.stored[start : start + len(out)]
        out[:] = ids if self._lookup is None else self._lookup[ids]


@dataclass(frozen=True)
class TokenIds:
    """Slices like an int32 array of ranks, with LINE_END and UNKNOWN as marks."""

    segments: tuple[_PagedIds | _RankedIds, ...]

    def __len__(self) -> int:
        return sum(len(segment.stored) for segment in self.segments)

    def __getitem__(self, places: slice) -> Array:
        start, stop, _ = places.indices(len(self))
        ids = np.empty(max(stop - start, 0), np.int32)
        filled = 0
        for segment, low, high in self._overlaps(start, stop):
            segment.read(low, ids[filled : filled + high - low])
            filled += high - low
        return ids

    def count_tokens(self, start: int, stop: int) -> int:
        """How many of these places are not line ends."""
        return sum(each.count_tokens(low, high) for each, low, high in self._overlaps(start, stop))

    def _overlaps(self, start: int, stop: int) -> list[tuple[_PagedIds | _RankedIds, int, int]]:
        found = []
        for segment in self.segments:
            length = len(segment.stored)
            if max(start, 0) < min(stop, length):
                found.append((segment, max(start, 0), min(stop, length)))
            start, stop = start - length, stop - length
        return found


def token_ids(vocabulary: Stage) -> TokenIds:
    """This loads the vocabulary. So that tasks share one copy, make it their `common` task."""
    return segment_ids(segments_of(vocabulary), vocabulary)


def segment_ids(segments: list[Stage], vocabulary: Stage) -> TokenIds:
    """Any segments under this vocabulary."""
    ranking = RankTable(word_list(vocabulary))
    kinds = (_RankedIds if is_format_1(segment) else _PagedIds for segment in segments)
    return TokenIds(tuple(kind(each, ranking) for kind, each in zip(kinds, segments, strict=True)))


def new_ranks(before: Stage, after: Stage) -> Array:
    """For each word of one vocabulary, its rank in another, or UNKNOWN."""
    return ranks_in(word_list(after), word_list(before))
