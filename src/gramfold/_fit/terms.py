"""Multi-word terms: choose them, gather a sample of the uses of each, and give them vectors.

The words' own vectors are only read, so adding terms leaves them as they are.
"""

import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from gramfold._base.errors import UsageError, warn
from gramfold._base.recipe import Recipe
from gramfold._base.table import listed, quoted
from gramfold._base.types import Array, Summary, dense
from gramfold._engine.blocks import task, tree
from gramfold._engine.execute import compute
from gramfold._engine.memory import Footprint
from gramfold._engine.shuffle import Merging, shuffle, split_by_key
from gramfold._engine.stage import Part, Scratch, Stage, StageWriter
from gramfold._engine.workspace import assemble, run_blocks
from gramfold._fit.phrases import hash_ngrams
from gramfold._fit.steps import Sizes, Step
from gramfold._linalg.projection import GRAM_COLUMNS
from gramfold._model.ids import TokenIds, places_of, token_ids
from gramfold._model.stack import Stack
from gramfold._model.uses import (
    LONGEST_TERM,
    USE_REACH,
    context_sums,
    corpus_sample,
    fit_use_map,
    neighbourhoods,
    use_weights,
    vectors_from_sums,
)
from gramfold._text.tokenizers import TextRules

# A candidate is two or three ranks packed into 63 bits. Its key is that number times an odd
# constant, which spreads the keys evenly and can be undone.
_RANK_BITS = 21
_NO_WORD = 2**_RANK_BITS - 1  # in the middle of a candidate of two words
_SPREAD = 0x9E3779B97F4A7C15
_UNSPREAD = pow(_SPREAD, -1, 2**64)
KEY_RANGE = 2**64

_LEAST_ASSOCIATION = 0.4  # normalised PMI: 0 for independent words, 1 for inseparable ones
# A function word is frequent, and evenly spread over the text. So a term must take a share of the
# uses of its first and last word that grows with their frequency, and falls with their burstiness.
# "New York" and "file descriptor" pass this test, and "the same" and "it is" do not.
_SHARE_PER_FREQUENCY, _LARGEST_SHARE = 50, 0.5
_LEAST_BURSTINESS = 0.8  # shuffled sentences leave every word evenly spread
_PASSAGE = 500  # places
_FRAGMENT_SHARE = 0.9  # of a pair's uses: if so many lie in one longer term, the pair is no term

MOST_USES = 200  # from which a term's vector is made
_ORDER_BITS = 40

MOST_FOUND = 50_000  # the most frequent terms, where they are found automatically
_MOST_LISTED = 1_000_000  # the list is part of the recipe, which every task may be sent
_PLACE_BYTES = 16  # what a block's arrays take for each place of the corpus
_USE_BYTES = 8 + 8 * USE_REACH
_LOOKUP_BYTES = 200  # for each word and each term, in Python's lists and dicts

Term = tuple[int, ...]  # the ranks of its words


class Candidates(NamedTuple):
    keys: Array  # n, ascending uint64
    counts: Array  # n, int64


NO_CANDIDATES = Candidates(np.empty(0, np.uint64), np.empty(0, np.int64))


def burstiness(ids: Array, words: int) -> Array:
    """How much each word's rate varies between passages beyond chance: (variance − mean) / mean².

    It is near 0 for "the", and large for a word that belongs to some topics only.
    """
    places, passages = np.flatnonzero(ids >= 0), -(-len(ids) // _PASSAGE)
    cells, counts = np.unique(places // _PASSAGE * words + ids[places], return_counts=True)
    totals = np.bincount(cells % words, counts, words)
    pairs = np.bincount(cells % words, counts * (counts - 1), words)
    excess: Array = passages * pairs / np.maximum(totals, 1) ** 2 - 1
    return excess


class Association(NamedTuple):
    """The test that a run of two or three words must pass to be a term. For each word it has:"""

    shares: Array  # of the corpus's tokens
    most: Array  # the count that a term with it can have; 0 if it may stand in none
    least: Array  # the count that a term must reach to begin or end with it

    def candidates(self, ids: Array, owned: int) -> Candidates:
        """Count the runs that start in the first `owned` places and could pass the test."""
        marks = np.zeros(2)  # reached by the negative ids
        most = np.r_[self.most, marks].astype(np.float32)[ids]
        least = np.r_[self.least, marks + 1].astype(np.float32)[ids]
        keys = []
        for gap in (1, 2):
            starts = max(min(owned, len(ids) - gap), 0)
            first, inner, last = (slice(at, at + starts) for at in (0, 1, gap))
            possible = np.minimum(np.minimum(most[first], most[inner]), most[last])
            found = np.flatnonzero(possible >= np.maximum(least[first], least[last]))
            packed = ids[found].astype(np.int64) << _RANK_BITS
            packed |= ids[found + 1] if gap == 2 else _NO_WORD
            packed <<= _RANK_BITS
            packed |= ids[found + gap]
            keys.append(packed.view(np.uint64) * np.uint64(_SPREAD))
        return Candidates(*np.unique(np.concatenate(keys), return_counts=True))

    def passing(self, candidates: Candidates, tokens: int) -> Candidates:
        """Those that are terms. The association is that of the first word with the last."""
        keys, counts = (each[candidates.counts >= self.least.min()] for each in candidates)
        first, _, last = _unpacked(keys).T
        joint = counts / tokens
        information = np.log(joint / (self.shares[first] * self.shares[last]))
        is_term = (information >= -_LEAST_ASSOCIATION * np.log(joint)) & (first != last)
        is_term &= counts >= np.maximum(self.least[first], self.least[last])
        return Candidates(keys[is_term], counts[is_term])


def _write_association(vocabulary: Stage, part: Part) -> None:
    counts, tokens = vocabulary.array("counts")[:], vocabulary.summary["tokens"]
    # It grows with the corpus, but slowly, so that more text brings rarer terms.
    least_count = max(5, round(tokens**0.5 / 300))
    has_letter = [any(map(str.isalpha, word)) for word in vocabulary.array("words")[:]]
    is_usable = has_letter & (counts >= least_count)
    is_usable[_NO_WORD:] = False
    bursts = np.maximum(burstiness(corpus_sample(vocabulary), len(counts)), _LEAST_BURSTINESS)
    taken = np.minimum(_SHARE_PER_FREQUENCY * counts / tokens / bursts**2, _LARGEST_SHARE)
    least = np.maximum(taken * counts, least_count)
    part.write(shares=counts / tokens, most=counts * is_usable, least=least)


def _unpacked(keys: Array) -> Array:
    """n × 3: the first, middle and last rank of each candidate."""
    packed = (keys * np.uint64(_UNSPREAD)).view(np.int64)
    ranks: Array = packed[:, None] >> np.array([2 * _RANK_BITS, _RANK_BITS, 0]) & _NO_WORD
    return ranks


def add_candidates(parts: Sequence[Candidates]) -> Candidates:
    keys, counts = (np.concatenate(column) for column in zip(*parts, strict=True))
    order = np.argsort(keys, kind="stable")  # which merges the sorted parts
    keys = keys[order]
    firsts = np.flatnonzero(np.r_[True, keys[1:] != keys[:-1]][: len(keys)])
    return Candidates(keys[firsts], np.add.reduceat(counts[order], firsts))


def _most_frequent(*parts: Candidates) -> Candidates:
    """The most frequent candidates of parts that share none, by count and then by key."""
    keys, counts = (np.concatenate(column) for column in zip(*parts, strict=True))
    order = np.lexsort((keys, -counts))[:MOST_FOUND]
    return Candidates(keys[order], counts[order])


def whole_terms(found: Candidates) -> dict[Term, int]:
    """Each term's count, without a pair such as "york city" that is only part of a longer term."""
    runs = [tuple(r for r in ranks if r != _NO_WORD) for ranks in _unpacked(found.keys).tolist()]
    counts = dict(zip(runs, found.counts.tolist(), strict=True))
    fragments = {
        pair
        for run in runs
        if len(run) == 3
        for pair in (run[:2], run[1:])
        if counts[run] >= _FRAGMENT_SHARE * counts.get(pair, 0)
    }
    return {run: count for run, count in counts.items() if run not in fragments}


class Uses(NamedTuple):
    keys: Array  # n, ascending uint64: the term's number, and then _ORDER_BITS of a hash
    around: Array  # n × 2·USE_REACH, from `neighbourhoods`

    @property
    def terms(self) -> Array:
        return (self.keys >> np.uint64(_ORDER_BITS)).astype(np.int64)


NO_USES = Uses(np.empty(0, np.uint64), np.empty((0, 2 * USE_REACH), np.int32))


class TermFinder:
    """Looks up the runs of a block among the terms of their length, by their hashes."""

    def __init__(self, terms: Sequence[Term]) -> None:
        self.longest = max(map(len, terms))
        # For each length: the terms' hashes in order, with their numbers and their words.
        self._tables: dict[int, tuple[Array, Array, Array]] = {}
        for length in sorted(set(map(len, terms))):
            numbers = np.flatnonzero([len(term) == length for term in terms])
            words = np.array([terms[number] for number in numbers.tolist()], np.int32)
            hashes = hash_ngrams(words, 0)
            order = np.argsort(hashes)
            self._tables[length] = hashes[order], numbers[order], words[order]

    def uses(self, ids: Array, start: int, stop: int, offset: int) -> Uses:
        """A sample of the uses that begin in ids[start:stop]. `offset` is the place of ids[0]."""
        found = [NO_USES]
        for length, (hashes, numbers, words) in self._tables.items():
            starts = np.arange(start, min(stop, len(ids) - length + 1))
            for slot in range(length):  # few runs have the right kind of word in every slot
                starts = starts[np.isin(ids[starts + slot], words[:, slot], kind="table")]
            runs = ids[starts[:, None] + np.arange(length)]
            places = np.searchsorted(hashes, hash_ngrams(runs, 0)) % len(hashes)
            is_term = (words[places] == runs).all(axis=1)
            starts, terms = starts[is_term], numbers[places[is_term]]
            order = (starts + offset).astype(np.uint64) * np.uint64(_SPREAD)
            keys = terms.astype(np.uint64) << np.uint64(_ORDER_BITS)
            keys |= order >> np.uint64(64 - _ORDER_BITS)
            kept = _sampled(keys)
            found.append(Uses(keys[kept], neighbourhoods(ids, starts[kept], length)))
        return sample_uses(found)


def sample_uses(parts: Sequence[Uses]) -> Uses:
    keys, around = (np.concatenate(column) for column in zip(*parts, strict=True))
    kept = _sampled(keys)
    return Uses(keys[kept], around[kept])


def _sampled(keys: Array) -> Array:
    """The places of each term's MOST_USES smallest keys, in order of key."""
    order = np.argsort(keys, kind="stable")
    terms = keys[order] >> np.uint64(_ORDER_BITS)
    is_kept = np.ones(len(keys), bool)
    is_kept[MOST_USES:] = terms[MOST_USES:] != terms[:-MOST_USES]
    return order[is_kept]


def listed_terms(recipe: Recipe) -> list[str]:
    """The recipe's own terms as keys: their tokens, joined by one space."""
    if len(recipe.terms) > _MOST_LISTED:
        raise UsageError(f"there are {len(recipe.terms):,} terms; give {_MOST_LISTED:,} at most")
    rules, keys = TextRules(recipe.tokenizer, recipe.keep_case), []
    for term in () if recipe.terms == "auto" else recipe.terms:
        # Other tools write a term as new_york.
        tokens = rules.tokenize(term if len(term.split()) > 1 else term.replace("_", " "))
        if len(tokens) > LONGEST_TERM:
            raise UsageError(
                f"the term {quoted(term)} has {len(tokens):,} tokens, and {LONGEST_TERM} is the "
                "most; give one term on each line"
            )
        keys.append(" ".join(tokens))
    return [key for key in dict.fromkeys(keys) if key]


def terms_step(recipe: Recipe, sizes: Sizes) -> Step:
    """`keys` and their vectors. `sizes` are those of the word vectors, whose space they share."""
    if sizes.width > GRAM_COLUMNS:
        raise UsageError(
            f"terms need word vectors of at most {GRAM_COLUMNS:,} dimensions, and this recipe's "
            f"have {sizes.width:,}; begin it with a layer of span 1, as refined does"
        )
    given, is_auto = listed_terms(recipe), recipe.terms == "auto"

    def write(writer: StageWriter, stack: Stack) -> Summary:
        stack = stack.word_level()
        words = stack.vocabulary.array("words")[:].tolist()
        counts = _find_terms(writer, stack.vocabulary) if is_auto else {}
        terms = list(counts) if is_auto else _ranked(given, words)
        parts, kept = _term_vectors(writer, stack, terms) if terms else ([], [])
        terms = [terms[number] for numbers in kept for number in numbers]
        keys = [" ".join(words[rank] for rank in term) for term in terms]
        if is_auto:
            writer.write("counts", np.array([counts[term] for term in terms], np.int64), ("term",))
        writer.write("keys", np.array(keys, object), ("term",))
        target = writer.create("matrix", (len(keys), stack.width), "float32", ("term", "dimension"))
        assemble(writer, parts, vectors=(target, [len(each) for each in kept]))
        return {"terms": len(keys)}

    def attach(stack: Stack, stage: Stage) -> Stack:
        _warn_of_missing(stage, given)
        return stack.with_role("terms", stage)

    count = MOST_FOUND if is_auto else len(given)
    lists = _LOOKUP_BYTES * (sizes.words + count)
    # About every other place starts a candidate, which takes 16 bytes.
    disk = 8 * sizes.tokens * is_auto + 4 * count * sizes.width
    return Step(
        kind="terms",
        parents=lambda stack: [stack.word_level().output],
        parameters={"terms": "auto" if is_auto else given},
        footprint=Footprint("terms", lists + sizes.vector_bytes, client=lists, disk=disk),
        write=write,
        attach=attach,
    )


def _ranked(keys: list[str], words: list[str]) -> list[Term]:
    """The keys of several words, all of which are in the vocabulary."""
    ranks = dict(zip(words, itertools.count()))
    runs = (key.split(" ") for key in keys if " " in key)
    return [tuple(ranks[word] for word in run) for run in runs if all(w in ranks for w in run)]


def _warn_of_missing(stage: Stage, given: list[str]) -> None:
    found = set(stage.array("keys")[:].tolist())
    if missing := [key for key in given if key not in found and " " in key]:
        warn(
            f"{len(missing):,} of the {len(given):,} terms have no vector, because they or their "
            "words do not occur in the corpus, or too rarely for `min_count`: "
            f"{listed(map(quoted, missing))}"
        )
    elif not found:
        cause = "every entry of the list is one word" if given else "the corpus is too small"
        warn(f"the model has no terms of several words, because {cause}")


def _blocks(writer: StageWriter, vocabulary: Stage) -> list[tuple[int, int]]:
    return list(itertools.pairwise(writer.budget.bounds(places_of(vocabulary), _PLACE_BYTES)))


def _find_terms(writer: StageWriter, vocabulary: Stage) -> dict[Term, int]:
    """Count the candidates of each block, add them up by key, and keep those that pass."""
    blocks = _blocks(writer, vocabulary)
    bounds = [KEY_RANGE * index // len(blocks) for index in range(len(blocks) + 1)]
    test, tokens = writer.scratch.part("association"), vocabulary.summary["tokens"]
    run_blocks(writer, "association", _write_association, [(vocabulary, test)])
    shuffle(
        writer,
        "candidates",
        Merging(NO_CANDIDATES, split_by_key, add_candidates),
        _count_candidates,
        blocks,
        bounds,
        functools.partial(_keep_passing, writer.scratch, test, tokens),
        task(token_ids, vocabulary),
        task(_read_test, test),
    )
    passed = [task(_read_passing, writer.scratch.part(f"passing-{low:x}")) for low in bounds[:-1]]
    (found,) = compute([tree(passed, _most_frequent)])
    return whole_terms(found)


def _read_test(test: Part) -> Association:
    return Association(**test.read_all())


def _count_candidates(
    ids: TokenIds, association: Association, start: int, stop: int
) -> Iterator[Candidates]:
    # A block owns the runs that start in it, so it reads a little past its end.
    yield association.candidates(ids[start : stop + 2], stop - start)


def _keep_passing(
    scratch: Scratch, test: Part, tokens: int, parts: Sequence[Candidates], low: int, high: int
) -> None:
    passing = _read_test(test).passing(add_candidates(parts), tokens)
    scratch.part(f"passing-{low:x}").write(**_most_frequent(passing)._asdict())


def _read_passing(part: Part) -> Candidates:
    return Candidates(**part.read_all())


def _term_vectors(
    writer: StageWriter, stack: Stack, terms: list[Term]
) -> tuple[list[Part], list[Any]]:
    """Parts that hold vectors, and for each part the numbers of the terms that have one."""
    rows_of = functools.partial(_word_rows, stack)
    [use_map] = compute([task(fit_use_map, stack.vocabulary, rows_of)])
    # Most terms have far fewer uses than the sample could hold.
    uses = min(len(terms) * MOST_USES, places_of(stack.vocabulary))
    bounds = writer.budget.bounds(len(terms), uses * _USE_BYTES / len(terms) + 8 * stack.width)
    keys = [term << _ORDER_BITS for term in sorted(set(bounds))]
    kept = shuffle(
        writer,
        "uses",
        Merging(NO_USES, split_by_key, sample_uses),
        _collect_uses,
        _blocks(writer, stack.vocabulary),
        keys,
        functools.partial(_store_vectors, writer.scratch, stack, use_map),
        task(token_ids, stack.vocabulary),
        task(TermFinder, terms),
    )
    return [writer.scratch.part(f"vectors-{low:x}") for low in keys[:-1]], kept


def _word_rows(stack: Stack, ranks: Array) -> Array:
    return dense(stack.output.matrix().take(ranks))


def _collect_uses(ids: TokenIds, finder: TermFinder, start: int, stop: int) -> Iterator[Uses]:
    first = max(start - USE_REACH, 0)
    stretch = ids[first : stop + finder.longest + USE_REACH]
    yield finder.uses(stretch, start - first, stop - first, first)


def _store_vectors(
    scratch: Scratch, stack: Stack, use_map: Array, parts: Sequence[Uses], low: int, high: int
) -> list[int]:
    uses = sample_uses(parts)
    terms, owners = np.unique(uses.terms, return_inverse=True)
    rows_of = functools.partial(_word_rows, stack)
    sums = context_sums(uses.around, owners, len(terms), use_weights(stack.vocabulary), rows_of)
    has_context = sums.any(axis=1)
    scratch.part(f"vectors-{low:x}").write(vectors=vectors_from_sums(sums[has_context], use_map))
    return list(terms[has_context].tolist())
