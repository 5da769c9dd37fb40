"""Text → vocabulary and token ids."""

import functools
import itertools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from gramfold import _progress
from gramfold._arrays.blocks import even_bounds
from gramfold._corpus.files import File
from gramfold._corpus.reader import read_file, read_range
from gramfold._corpus.reading import Notes, Reading
from gramfold._errors import UsageError
from gramfold._kernels.text import TextRules, unspaced_characters
from gramfold._kernels.tokens import (
    BUCKETS,
    WordCounts,
    add_word_counts,
    join_word_counts,
    to_ranks,
    tokenize_block,
)
from gramfold._kernels.types import Array
from gramfold._recipe import Recipe
from gramfold._stages.survey import Corpus, batches
from gramfold._stages.workspace import Workspace, run_blocks
from gramfold._stages.writing import assemble
from gramfold._store.parts import Part
from gramfold._store.stage import Draft, Scratch, Stage

_WORD_BYTES = 32  # what a word costs while counts are merged
_TEXT_COPIES = 4  # a block of text swells to about this many times its size


def tokens_stage(
    workspace: Workspace,
    corpus: Corpus,
    rules: TextRules,
    recipe: Recipe,
    check_fit: Callable[[int, int], None],
) -> Stage:
    """`check_fit(tokens, words)` may refuse the vocabulary before it comes to the client."""

    def write(draft: Draft) -> dict[str, Any]:
        blocks, notes = _tokenize_corpus(draft, corpus, rules)
        parts = [draft.scratch.part(block["part"]) for block in blocks]
        tokens = sum(block["tokens"] for block in blocks)
        if not tokens:
            notes.warn()
            raise UsageError("there is no text in the corpus; give one with some words in it")
        _progress.tick("vocabulary")
        entries = sum(block["words"] for block in blocks)
        fits = functools.partial(check_fit, tokens)
        vocabulary, types = _count_words(draft, parts, entries, recipe, fits)
        words = np.array(vocabulary.words.decode().split("\n")[:-1], dtype=object)
        draft.write("words", words, ("word",))
        draft.write("counts", vocabulary.counts, ("word",))
        ranked = draft.scratch.part("vocabulary")
        ranked.write(words=np.frombuffer(vocabulary.words, np.uint8))
        sizes = [block["ids"] for block in blocks]
        ids = draft.create("ids", (sum(sizes),), "int32", ("place",))
        assemble(draft, ids, parts, sizes, functools.partial(_read_ranks, ranked))
        return {"tokens": tokens, "types": types, "words": len(words), "notes": notes.kinds}

    parameters = {
        "corpus": corpus.fingerprint,
        **vars(corpus.reading),
        **vars(rules),
        "min_count": recipe.min_count,
        "max_vocab": recipe.max_vocab,
    }
    return workspace.stage("tokens", write, revision=1, parameters=parameters, label="tokenise")


def _tokenize_corpus(
    draft: Draft, corpus: Corpus, rules: TextRules
) -> tuple[list[dict[str, Any]], Notes]:
    size = draft.budget.share(sum(file.size for file in corpus.files), _TEXT_COPIES)
    spans: list[tuple[File, int, int | None]] = []
    for file, splittable in zip(corpus.files, corpus.splittable, strict=True):
        if splittable:
            spans += [(file, *each) for each in itertools.pairwise(even_bounds(file.size, size))]
        else:
            spans.append((file, 0, None))
    sizes = [(stop or file.size) - start for file, start, stop in spans]
    text_bytes = max(1, draft.budget.block_bytes // _TEXT_COPIES)
    tasks = [
        (batch, corpus.reading, rules, draft.scratch, index, text_bytes)
        for index, batch in enumerate(batches(spans, sizes, size))
    ]
    results = run_blocks(draft, "tokenise", _tokenize, tasks)
    blocks = [block for result in results for block in result["blocks"]]
    notes = Notes()
    for result in results:
        notes.merge(result["notes"])
    unspaced, sampled = (sum(block[key] for block in blocks) for key in ("unspaced", "sampled"))
    if rules.tokenizer != "chars" and unspaced > sampled / 4:
        notes.add("unspaced")
    return blocks, notes


def _texts(
    spans: list[tuple[File, int, int | None]], reading: Reading, notes: Notes, size: int
) -> Iterator[bytes]:
    pending: list[bytes] = []
    length = 0
    for file, start, stop in spans:
        pieces = [read_range(file, start, stop)] if stop else read_file(file, reading, notes)
        for piece in pieces:
            pending.append(piece)
            length += len(piece)
            if length >= size:
                yield b"".join(pending)
                pending, length = [], 0
    if length:
        yield b"".join(pending)


def _tokenize(
    spans: list[tuple[File, int, int | None]],
    reading: Reading,
    rules: TextRules,
    scratch: Scratch,
    index: int,
    size: int,
) -> dict[str, Any]:
    notes, blocks = Notes(), []
    for number, text in enumerate(_texts(spans, reading, notes, size)):
        ids, found, buckets = tokenize_block(text, rules)
        letters = np.frombuffer(found.words, np.uint8)
        letter_buckets = np.r_[0, np.flatnonzero(letters == 10) + 1][buckets]
        part = scratch.part(f"text-{index}-{number}")
        buckets = np.column_stack([buckets, letter_buckets])
        part.write(ids=ids, words=letters, counts=found.counts, buckets=buckets)
        sample = text[: 2**14].decode(errors="ignore")
        blocks.append(
            {
                "part": part.name,
                "ids": len(ids),
                "tokens": int(found.counts.sum()),
                "words": len(found.counts) + len(letters) // _WORD_BYTES,
                "unspaced": unspaced_characters(sample),
                "sampled": len(sample),
            }
        )
    return {"blocks": blocks, "notes": notes.kinds}


def _count_words(
    draft: Draft, parts: list[Part], entries: int, recipe: Recipe, check_fit: Callable[[int], None]
) -> tuple[WordCounts, int]:
    """Each task adds up the words of a few hash buckets, so none holds every distinct token."""
    limit = None if recipe.max_vocab == "all" else recipe.max_vocab
    most = draft.budget.share(entries, _WORD_BYTES)
    bounds = even_bounds(BUCKETS, max(1, min(BUCKETS, BUCKETS * most // entries)))
    outputs = [draft.scratch.part(f"words-{start}") for start in bounds[:-1]]
    tasks = [
        (parts, *buckets, most, recipe.min_count, limit, output)
        for buckets, output in zip(itertools.pairwise(bounds), outputs, strict=True)
    ]
    types, kept, highest = zip(*run_blocks(draft, "vocabulary", _add_buckets, tasks), strict=True)
    if not sum(kept):
        raise UsageError(
            f"no word occurs {recipe.min_count} times (the most frequent, {max(highest)}); "
            "lower --min-count, or give more text"
        )
    check_fit(min(sum(kept), limit or sum(kept)))
    found: list[WordCounts] = []
    for output in outputs:
        found.append(WordCounts(output.read("words").tobytes(), output.read("counts")))
        if limit and sum(len(each.counts) for each in found) > 2 * limit:
            found = [join_word_counts(found).ranked(limit)]
    return join_word_counts(found).ranked(limit), sum(types)


def _add_buckets(
    parts: list[Part],
    first: int,
    last: int,
    most: int,
    min_count: int,
    limit: int | None,
    output: Part,
) -> list[int]:
    found, waiting, merged = [], 0, 0
    for part in parts:
        with part.reading() as read:
            (start, letters_start), (stop, letters_stop) = read("buckets")[[first, last]]
            words = read("words", letters_start, letters_stop).tobytes()
            found.append(WordCounts(words, read("counts", start, stop)))
        waiting += stop - start
        if waiting > max(most, merged):
            found, waiting = [add_word_counts(found)], 0
            merged = len(found[0].counts)
    total = add_word_counts(found)
    kept = total.take(np.flatnonzero(total.counts >= min_count))
    if limit and len(kept.counts) > limit:
        kept = kept.ranked(limit)
    output.write(words=np.frombuffer(kept.words, np.uint8), counts=kept.counts)
    return [len(total.counts), len(kept.counts), int(total.counts.max(initial=0))]


def _read_ranks(vocabulary: Part, part: Part, start: int, stop: int) -> Array:
    words = vocabulary.read("words").tobytes()
    return to_ranks(part.read("ids", start, stop), part.read("words").tobytes(), words)
