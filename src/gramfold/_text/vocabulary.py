"""Segments → the vocabulary: their words, added up and ranked."""

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from gramfold._engine.memory import Need
from gramfold._engine.shuffle import Merging, shuffle
from gramfold._engine.stage import Draft, Scratch, Stage
from gramfold._engine.workspace import Kind, Workspace, batches
from gramfold._errors import UsageError
from gramfold._recipe import Recipe
from gramfold._text.ids import is_format_1, word_list
from gramfold._tokens import word_counts
from gramfold._tokens.word_counts import BUCKETS, Bucketed, WordCounts, join_word_counts

# Format 1 called this stage "tokens". With the name, its stores' later stages keep their keys.
VOCABULARY = Kind("tokens", revision=1)
_WORD_BYTES = 32  # what a word costs while counts are added, beside its letters
_STRING_BYTES = 200  # and on the client, where words are sorted as Python objects
_MERGING = Merging(word_counts.NO_WORDS, word_counts.split_bucketed, word_counts.add_bucketed)


def vocabulary_need(words: int) -> Need:
    return Need("vocabulary", 0, client=_STRING_BYTES * words)


def vocabulary_fields(text_fields: dict[str, Any], recipe: Recipe) -> dict[str, Any]:
    return {**text_fields, "min_count": recipe.min_count, "max_vocab": recipe.max_vocab}


def vocabulary_stage(
    workspace: Workspace,
    segments: Sequence[Stage],
    recipe: Recipe,
    check_fit: Callable[[int, int], None],
) -> Stage:
    """`check_fit(tokens, words)` may refuse the vocabulary before it comes to the client."""
    tokens = sum(segment.summary["tokens"] for segment in segments)

    def write(draft: Draft) -> dict[str, Any]:
        ranked, types = _rank_words(draft, segments, recipe, functools.partial(check_fit, tokens))
        words = np.array(ranked.words.decode().split("\n")[:-1], dtype=object)
        draft.write("words", words, ("word",))
        draft.write("counts", ranked.counts, ("word",))
        return {
            "tokens": tokens,
            "types": types,
            "words": len(words),
            "notes": segments[-1].summary["notes"],
            "segments": [segment.name for segment in segments],
        }

    # One segment is stated by its fields, as format 1 did it; several are named as parents.
    is_single = len(segments) == 1 and not is_format_1(segments[0])
    fields = vocabulary_fields(segments[0].record["parameters"] if is_single else {}, recipe)
    parents = [] if is_single else segments
    return workspace.stage(
        VOCABULARY, write, parents=parents, parameters=fields, label="vocabulary"
    )


def _rank_words(
    draft: Draft, segments: Sequence[Stage], recipe: Recipe, check_fit: Callable[[int], None]
) -> tuple[WordCounts, int]:
    """Each task adds up the words of some hash buckets, so none holds every distinct token."""
    limit = None if recipe.max_vocab == "all" else recipe.max_vocab
    blocks = [block for segment in segments for block in _word_blocks(draft, segment)]
    count = min(len(blocks), BUCKETS)
    bounds = [BUCKETS * index // count for index in range(count + 1)]
    keep = functools.partial(_keep_frequent, draft.scratch, recipe.min_count, limit)
    results = shuffle(draft, "words", _MERGING, _read_words, blocks, bounds, keep)
    types, kept, highest = zip(*results, strict=True)
    if not sum(kept):
        raise UsageError(
            f"no word occurs {recipe.min_count} times (the most frequent, {max(highest)}); "
            "lower --min-count, or give more text"
        )
    check_fit(min(sum(kept), limit or sum(kept)))
    found: list[WordCounts] = []
    for low in bounds[:-1]:
        arrays = draft.scratch.part(f"kept-{low}").read_all()
        found.append(WordCounts(arrays["words"].tobytes(), arrays["counts"]))
        if limit and sum(len(each.counts) for each in found) > 2 * limit:
            found = [join_word_counts(found).ranked(limit)]
    return join_word_counts(found).ranked(limit), sum(types)


def _word_blocks(draft: Draft, segment: Stage) -> list[tuple[Stage, slice, slice]]:
    """The segment's word lists in runs of whole pages, as slices of its counts and letters."""
    if is_format_1(segment):
        return [(segment, slice(None), slice(None))]
    _, words, letters = segment.array("pages")[:].T.tolist()
    sizes = (_WORD_BYTES * np.diff(words) + np.diff(letters)).tolist()
    runs = batches(range(len(sizes)), sizes, draft.budget.share(sum(sizes), 1))
    bounds = [0, *(run[-1] + 1 for run in runs)]
    return [
        (segment, slice(words[first], words[last]), slice(letters[first], letters[last]))
        for first, last in itertools.pairwise(bounds)
    ]


def _read_words(segment: Stage, words: slice, letters: slice) -> Iterator[Bucketed]:
    listed = word_list(segment) if is_format_1(segment) else segment.array("letters")[letters]
    yield word_counts.bucketed([WordCounts(bytes(listed), segment.array("counts")[words])])


def _keep_frequent(
    scratch: Scratch,
    min_count: int,
    limit: int | None,
    parts: Sequence[Bucketed],
    low: int,
    high: int,
) -> list[int]:
    total = word_counts.add_word_counts([part.word_counts() for part in parts])
    kept = total.take(np.flatnonzero(total.counts >= min_count))
    if limit and len(kept.counts) > limit:
        kept = kept.ranked(limit)
    scratch.part(f"kept-{low}").write(words=np.frombuffer(kept.words, np.uint8), counts=kept.counts)
    return [len(total.counts), len(kept.counts), int(total.counts.max(initial=0))]
