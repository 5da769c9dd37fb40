"""Multi-word terms: choose them, gather a sample of the uses of each, and give them vectors.

The words' own vectors are only read, so adding terms leaves them as they are.
"""

import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from gramfold._engine.blocks import task, tree
from gramfold._engine.execute import compute
from gramfold._engine.memory import Need
from gramfold._engine.parts import Part
from gramfold._engine.shuffle import Merging, shuffle
from gramfold._engine.stage import Draft, Scratch, Stage
from gramfold._engine.workspace import Kind, Workspace, run_blocks
from gramfold._engine.writing import assemble
from gramfold._errors import UsageError, warn
from gramfold._kernels.projection import dense
from gramfold._layers.sizes import Sizes
from gramfold._recipe import Recipe
from gramfold._stack.stack import Stack
from gramfold._svd.limits import GRAM_COLUMNS
from gramfold._table import quoted
from gramfold._terms import kernels as kernel
from gramfold._terms.kernels import Association, Candidates, TermFinder, Uses
from gramfold._text.ids import TokenIds, places_of, token_ids
from gramfold._tokens.rules import TextRules
from gramfold._types import Array
from gramfold._uses.kernels import LONGEST_TERM, USE_REACH, context_sums, vectors_from_sums
from gramfold._uses.use_map import corpus_sample, use_map_of, use_weights

TERMS = Kind("terms", revision=1)
MOST_FOUND = 50_000  # the most frequent terms, where they are found automatically
_MOST_LISTED = 1_000_000  # the list is part of the recipe, which every task may be sent
_PLACE_BYTES = 16  # what a block's arrays take for each place of the corpus
_USE_BYTES = 8 + 8 * USE_REACH
_LOOKUP_BYTES = 200  # for each word and each term, in Python's lists and dicts
_NAMED = 5  # terms in a warning

Term = tuple[int, ...]  # the ranks of its words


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


def terms_need(recipe: Recipe, words: Sizes) -> Need:
    """`words` describes the word vectors, whose space the terms share."""
    if words.width > GRAM_COLUMNS:
        raise UsageError(
            f"terms need word vectors of at most {GRAM_COLUMNS:,} dimensions, and this recipe's "
            f"have {words.width:,}; begin it with a layer of span 1, as refined does"
        )
    count = MOST_FOUND if recipe.terms == "auto" else len(listed_terms(recipe))
    lists = _LOOKUP_BYTES * (words.words + count)
    # About every other place starts a candidate, which takes 16 bytes.
    disk = 8 * words.tokens * (recipe.terms == "auto") + 4 * count * words.width
    return Need("terms", lists + 4 * words.words * words.width, client=lists, disk=disk)


def terms_stage(workspace: Workspace, stack: Stack, recipe: Recipe) -> Stage:
    stack, listed = stack.word_level(), listed_terms(recipe)

    def write(draft: Draft) -> dict[str, Any]:
        words = stack.vocabulary.array("words")[:].tolist()
        terms = (
            _find_terms(draft, stack.vocabulary)
            if recipe.terms == "auto"
            else _ranked(listed, words)
        )
        parts, kept = _term_vectors(draft, stack, terms) if terms else ([], [])
        keys = [" ".join(words[rank] for rank in terms[at]) for each in kept for at in each]
        draft.write("keys", np.array(keys, object), ("term",))
        target = draft.create("matrix", (len(keys), stack.width), "float32", ("term", "dimension"))
        assemble(draft, target, parts, [len(each) for each in kept], "vectors")
        return {"terms": len(keys)}

    parameters = {"terms": "auto" if recipe.terms == "auto" else listed}
    stage = workspace.stage(TERMS, write, parents=[stack.output], parameters=parameters)
    _warn_of_missing(stage, listed)
    return stage


def _ranked(keys: list[str], words: list[str]) -> list[Term]:
    """The keys of several words, all of which are in the vocabulary."""
    ranks = dict(zip(words, itertools.count()))
    runs = (key.split(" ") for key in keys if " " in key)
    return [tuple(ranks[word] for word in run) for run in runs if all(w in ranks for w in run)]


def _warn_of_missing(stage: Stage, listed: list[str]) -> None:
    found = set(stage.array("keys")[:].tolist())
    if missing := [key for key in listed if key not in found and " " in key]:
        more = " and more" if len(missing) > _NAMED else ""
        warn(
            f"{len(missing):,} of the {len(listed):,} terms have no vector, because they or their "
            "words do not occur in the corpus, or too rarely for --min-count: "
            f"{', '.join(map(quoted, missing[:_NAMED]))}{more}"
        )
    elif not found:
        cause = "every entry of the list is one word" if listed else "the corpus is too small"
        warn(f"the model has no terms of several words, because {cause}")


def _blocks(draft: Draft, vocabulary: Stage) -> list[tuple[int, int]]:
    return list(itertools.pairwise(draft.budget.bounds(places_of(vocabulary), _PLACE_BYTES)))


def _split(records: Any, keys: Sequence[int]) -> list[Any]:
    """Cut candidates or uses just before these keys."""
    cuts = [0, *np.searchsorted(records.keys, np.array(keys, np.uint64)), None]
    pieces = (slice(start, stop) for start, stop in itertools.pairwise(cuts))
    return [type(records)(*(column[piece] for column in records)) for piece in pieces]


def _find_terms(draft: Draft, vocabulary: Stage) -> list[Term]:
    """Count the candidates of each block, add them up by key, and keep those that pass."""
    blocks = _blocks(draft, vocabulary)
    bounds = [kernel.KEY_RANGE * index // len(blocks) for index in range(len(blocks) + 1)]
    statistics = draft.scratch.part("word-statistics")
    run_blocks(draft, "statistics", _write_statistics, [(vocabulary, statistics)])
    shuffle(
        draft,
        "candidates",
        Merging(kernel.NO_CANDIDATES, _split, kernel.add_candidates),
        _count_candidates,
        blocks,
        bounds,
        functools.partial(_keep_passing, draft.scratch, statistics),
        task(_load_for_counting, vocabulary, statistics),
    )
    passed = [task(_read_passing, draft.scratch.part(f"passing-{low:x}")) for low in bounds[:-1]]
    (found,) = compute([tree(passed, _join_passing)])
    return kernel.whole_terms(found)


def _write_statistics(vocabulary: Stage, statistics: Part) -> None:
    counts = vocabulary.array("counts")[:]
    burstiness = kernel.burstiness(corpus_sample(vocabulary), len(counts))
    statistics.write(
        counts=counts, burstiness=burstiness, tokens=np.r_[vocabulary.summary["tokens"]]
    )


def _association(statistics: Part) -> Association:
    read = statistics.read_all()
    return Association(read["counts"], int(read["tokens"][0]), read["burstiness"])


def _load_for_counting(vocabulary: Stage, statistics: Part) -> tuple[TokenIds, Association, Array]:
    has_letter = [any(map(str.isalpha, word)) for word in vocabulary.array("words")[:]]
    return token_ids(vocabulary), _association(statistics), np.array(has_letter)


def _count_candidates(
    loaded: tuple[TokenIds, Association, Array], start: int, stop: int
) -> Iterator[Candidates]:
    ids, association, has_letter = loaded
    # A block owns the runs that start in it, so it reads a little past its end.
    yield association.candidates(ids[start : stop + 2], stop - start, has_letter)


def _keep_passing(
    scratch: Scratch, statistics: Part, parts: Sequence[Candidates], low: int, high: int
) -> None:
    passing = _association(statistics).passing(kernel.add_candidates(parts))
    scratch.part(f"passing-{low:x}").write(**kernel.most_frequent([passing], MOST_FOUND)._asdict())


def _read_passing(part: Part) -> Candidates:
    return Candidates(**part.read_all())


def _join_passing(first: Candidates, second: Candidates) -> Candidates:
    return kernel.most_frequent([first, second], MOST_FOUND)


def _term_vectors(draft: Draft, stack: Stack, terms: list[Term]) -> tuple[list[Part], list[Any]]:
    """Parts that hold vectors, and for each part the numbers of the terms that have one."""
    (use_map,) = compute([task(use_map_of, stack, functools.partial(_word_rows, stack))])
    # Most terms have far fewer uses than the sample could hold.
    uses = min(len(terms) * kernel.MOST_USES, places_of(stack.vocabulary))
    bounds = draft.budget.bounds(len(terms), uses * _USE_BYTES / len(terms) + 8 * stack.width)
    keys = [kernel.first_key(term) for term in sorted(set(bounds))]
    kept = shuffle(
        draft,
        "uses",
        Merging(kernel.NO_USES, _split, kernel.sample_uses),
        _collect_uses,
        _blocks(draft, stack.vocabulary),
        keys,
        functools.partial(_store_vectors, draft.scratch, stack, use_map),
        task(_load_for_matching, stack.vocabulary, terms),
    )
    return [draft.scratch.part(f"vectors-{low:x}") for low in keys[:-1]], kept


def _word_rows(stack: Stack, ranks: Array) -> Array:
    return dense(stack.word_vectors().take(ranks))


def _load_for_matching(vocabulary: Stage, terms: list[Term]) -> tuple[TokenIds, TermFinder]:
    return token_ids(vocabulary), TermFinder(terms, vocabulary.summary["words"])


def _collect_uses(loaded: tuple[TokenIds, TermFinder], start: int, stop: int) -> Iterator[Uses]:
    ids, finder = loaded
    first = max(start - USE_REACH, 0)
    yield finder.uses(
        ids[first : stop + finder.longest + USE_REACH], start - first, stop - first, first
    )


def _store_vectors(
    scratch: Scratch, stack: Stack, use_map: Array, parts: Sequence[Uses], low: int, high: int
) -> list[int]:
    uses = kernel.sample_uses(parts)
    terms, owners = np.unique(uses.terms, return_inverse=True)
    rows_of = functools.partial(_word_rows, stack)
    sums = context_sums(uses.around, owners, len(terms), use_weights(stack), rows_of)
    has_context = sums.any(axis=1)
    scratch.part(f"vectors-{low:x}").write(vectors=vectors_from_sums(sums[has_context], use_map))
    return list(terms[has_context].tolist())
