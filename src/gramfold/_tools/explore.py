"""What the notebook's explorer shows of a model. `widget.py` takes it to the browser."""

import functools
from collections.abc import Iterable, Iterator, Sequence
from itertools import compress
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from gramfold._base.errors import UsageError, missing_extra, printable
from gramfold._base.progress import showing, step
from gramfold._base.recipe import whole_number
from gramfold._base.table import format_cell
from gramfold._base.types import Array
from gramfold._linalg.projection import normalize_rows
from gramfold._model.model import Model, load
from gramfold._tools.dimensions import Candidates, candidates

if TYPE_CHECKING:
    from gramfold._tools.widget import Explorer

Section = dict[str, Any]  # a table with a title and a note, as the browser gets it
_MOST_MAPPED = 20_000  # the browser draws them all anew at each move
_ROWS = 10  # of each list
_DIMENSIONS = 5  # that respond to a phrase
_REACH = 7  # tokens on each side of a use
_FOLDS = 5
_MOST_PHRASES = 300  # around each of two words that are told apart


def explore(model: Any, n: int = 2000) -> "Explorer":
    """Look around a model in a Jupyter notebook. This needs the notebook extra.

    `model` is a `Model`, or anything that `load` opens. The map shows its `n` most frequent words.

    Returns
    -------
    Explorer
        A widget. Its `selection` is the list of the selected words or phrases, and can be set.
    """
    if whole_number("n", n) > _MOST_MAPPED:
        raise UsageError(f"the map takes at most {_MOST_MAPPED:,} words, not {n:,}; lower `n`")
    try:
        from gramfold._tools.widget import Explorer
    except ModuleNotFoundError as error:
        raise UsageError(missing_extra("explore", "notebook")) from error

    with showing(None), step("draw the map"):
        return Explorer(Guide(load(model), n))


class Link(NamedTuple):
    """A cell that can be clicked. `request` is what the browser then sends."""

    text: str
    request: dict[str, Any]


def _section(title: str, columns: Iterable[str], rows: Sequence[Any], note: str = "") -> Section:
    """Without the columns of which nothing is known."""

    def cell(value: Any) -> dict[str, Any]:
        text, request = value if isinstance(value, Link) else (value, None)
        return {"text": format_cell(text), "request": request}

    is_known = [any(value is not None for value in column) for column in zip(*rows, strict=True)]
    return {
        "title": printable(title),
        "note": printable(note),
        "columns": list(compress(columns, is_known)),
        "rows": [list(map(cell, compress(row, is_known))) for row in rows],
    }


def _link(key: str) -> Link:
    return Link(key, {"select": [key]})


def _layout(directions: Array) -> Array:
    """n × 2 places between 0 and 1, where near vectors lie together."""
    from sklearn.manifold import TSNE

    if len(directions) < 2:
        return np.full((len(directions), 2), 0.5)
    perplexity = min(15, len(directions) / 3)
    # Fewer and coarser steps than the defaults keep as many neighbours together.
    tsne = TSNE(perplexity=perplexity, init="random", max_iter=400, angle=0.8, random_state=0)
    places = tsne.fit_transform(directions).astype(float)
    return np.asarray((places - places.min(axis=0)) / np.ptp(places, axis=0).clip(1e-12))


class Guide:
    """The map of a model, and the tables that go with each selection."""

    def __init__(self, model: Model, n: int) -> None:
        self._model, self.span = model, model.layers[-1].span
        self.has_text = model._contents.stack is not None
        try:
            keys = model.words[:n]
            vectors = model.transform(keys)
        except UsageError:  # a phrase model need not have vectors for single words
            keys, vectors = self._frequent.keys[:n], self._frequent.vectors[:n]
        rows = np.flatnonzero(vectors.any(axis=1))
        self._mapped, self._directions = [keys[row] for row in rows], normalize_rows(vectors[rows])
        self._places = _layout(self._directions).round(4).tolist()
        self.points = [[key, *at] for key, at in zip(self._mapped, self._places, strict=True)]
        if self.span > 1:
            _found_before_the_first_click = self._frequent

    @functools.cached_property
    def _frequent(self) -> Candidates:
        """These stand in for all stored phrases, which may be larger than memory."""
        return candidates(self._model)

    def _span_of(self, key: str) -> int:
        return 1 if key in self._model else len(key.split(" "))  # a term counts as one word

    def key_of(self, text: str) -> str:
        """The model's spelling of a word or phrase, or an error if that has no vector."""
        self._model[text]
        return self._model.layers[-1].words.key_of(text)

    def is_in_text(self, key: str) -> bool:
        return self.has_text and key in self._model

    def guests(self, keys: Sequence[str]) -> list[list[Any]]:
        """Points for the selected words that are too rare for the map, beside their nearest."""
        points = []
        for key in sorted(set(keys) - set(self._mapped)):
            if self._mapped and self._span_of(key) == self._span_of(self._mapped[0]):
                x, y = self._places[int(np.argmax(self._directions @ self._model[key]))]
                points.append([key, x, y + 0.004])
        return points

    def sections(self, keys: Sequence[str], dimension: int | None) -> Iterator[Section]:
        if len(keys) == 1 and self._span_of(keys[0]) == self.span > 1:
            yield self._responding(keys[0])
            if dimension is None:
                yield self._near_phrases(keys[0])
        elif len(keys) == 1:
            yield self._neighbors(keys[0])
        elif keys:
            yield self._selected(keys)
            has_middle = self.span > 1 and self.span % 2 == 1
            if has_middle and len(keys) == 2 and all(key in self._model for key in keys):
                yield from self._telling_apart(*keys)
        if dimension is not None:
            yield self._ends(dimension)

    def _neighbors(self, key: str) -> Section:
        found, count = self._model.neighbors(key, _ROWS).in_full(), self._count(key)
        rows = [(_link(word), *rest) for word, *rest in found]
        note = "" if count is None else f"Uses in the corpus: {count:,}."
        note += " Low and high bound a 95% interval." if "low" in found.columns else ""
        return _section(f"Nearest to “{key}”", ("word", *found.columns[1:]), rows, note)

    def _count(self, key: str) -> int | None:
        vocabulary = self._model._vocabulary
        is_counted = vocabulary.has_counts and key in vocabulary.ranks
        return int(vocabulary.counts[vocabulary.ranks[key]]) if is_counted else None

    def _selected(self, keys: Sequence[str]) -> Section:
        notes = [f"These are the first {_ROWS}."] if len(keys) > _ROWS else []
        if len(keys) == 2 and self._span_of(keys[0]) == self._span_of(keys[1]):
            notes.append(f"Their cosine is {self._model.similarity(*keys):.3f}.")
        rows = [(_link(key), self._count(key)) for key in keys[:_ROWS]]
        return _section(f"{len(keys):,} selected", ("word", "count"), rows, " ".join(notes))

    def _near_phrases(self, key: str) -> Section:
        frequent = self._frequent
        cosines = normalize_rows(frequent.vectors) @ normalize_rows(self._model[key][None])[0]
        best = [at for at in np.argsort(-cosines)[: _ROWS + 1] if frequent.keys[at] != key]
        rows = [(_link(frequent.keys[at]), float(cosines[at])) for at in best[:_ROWS]]
        note = f"Among {frequent.description}."
        return _section(f"Nearest to “{key}”", ("phrase", "cosine"), rows, note)

    def _responding(self, key: str) -> Section:
        frequent, columns, rows = self._frequent, ("dimension", "deviations", "like"), []
        scores = frequent.standardized(self._model[key])
        for at in np.argsort(-np.abs(scores), kind="stable")[:_DIMENSIONS].tolist():
            extreme = frequent.keys[int(np.argmax(frequent.vectors[:, at] * np.sign(scores[at])))]
            rows.append((Link(str(at), {"dimension": at}), f"{scores[at]:+.1f}", _link(extreme)))
        note = "How many standard deviations it lies from the mean, and the phrase at that end."
        return _section(f"Dimensions that respond to “{key}”", columns, rows, note)

    def _ends(self, dimension: int) -> Section:
        ends = self._frequent.ends_of(dimension, _ROWS)
        rows = list(zip(*(map(_link, keys) for keys in ends.values()), strict=True))
        note = f"Among {self._frequent.description}."
        return _section(f"Dimension {dimension}", ends, rows, note)

    def _phrases_around(self, word: str) -> list[list[str]]:
        """Stored phrases with this word in the middle, in a seeded random order."""
        ids, rank = self._model.layers[-1].word_ids, self._model._vocabulary.ranks.get(word, -1)
        found = ids[ids[:, self.span // 2] == rank].compute(scheduler="threads")
        chosen = np.random.default_rng(0).permutation(found)[:_MOST_PHRASES]
        return list(self._model._vocabulary.words[chosen].tolist())

    def _telling_apart(self, *words: str) -> Iterator[Section]:
        """The paper's task: one threshold on one dimension says which word is in the middle."""
        from gramfold import diagnostics

        around = [self._phrases_around(word) for word in words]
        size, rarer = min(zip(map(len, around), words, strict=True))
        if size < _FOLDS:
            note = f"The model has {size} around “{rarer}”, and {_FOLDS} are needed."
            yield _section("Too few phrases to tell them apart", (), [], note)
            return
        rows = self._model.transform(around[0][:size] + around[1][:size])
        is_first = np.arange(2 * size) < size
        rule = diagnostics.best_rule(rows, is_first)
        [accuracy] = diagnostics.discrimination(rows, is_first, folds=_FOLDS)
        higher, lower = words if rule.above else words[::-1]
        yield _section(
            "The dimension that tells their phrases apart",
            ("dimension", "above", "below", "threshold", "accuracy"),
            [(str(rule.dimension), higher, lower, rule.threshold, f"{accuracy:.0%}")],
            f"From {size} phrases around each word. The accuracy is held out; a guess gets 50%.",
        )
        yield self._ends(rule.dimension)

    def evidence(self, key: str, sense: int | None) -> Iterator[list[Section]]:
        """A word's uses, and then the same below its senses, which take longer to find."""
        title = f"Uses of “{key}”" + ("" if sense is None else f" in sense {sense}")
        found = self._model.uses(key, _ROWS, sense=sense)
        rows: list[Any] = [
            (" ".join(left.split()[-_REACH:]), word, " ".join(right.split()[:_REACH]), source)
            for left, word, right, source in found
        ]
        uses = _section(title, found.columns, rows)
        if sense is None:
            yield [uses]
        try:
            senses = self._model.senses(key)
        except UsageError:  # too few uses, or no vectors for words
            return
        rows = [
            (Link(str(number), {"sense": number}), f"{share:.0%}", *rest)
            for number, share, *rest in senses
        ]
        yield [_section(f"Senses of “{key}”", senses.columns, rows), uses]
