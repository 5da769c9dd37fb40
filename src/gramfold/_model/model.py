"""A finished model."""

import os
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from gramfold._corpus.reading import Reading
from gramfold._corpus.source import Source
from gramfold._errors import UsageError, warn
from gramfold._kernels.projection import normalize_rows
from gramfold._kernels.text import TextRules
from gramfold._kernels.types import Array
from gramfold._memory import GRAM_COLUMNS
from gramfold._model import describe
from gramfold._model.keys import Keys, Vocabulary
from gramfold._model.layer import FittedLayer, keys_of, lazy_matrix
from gramfold._model.search import nearest
from gramfold._recipe import Recipe, from_mapping, whole_number
from gramfold._stages.stack import Stack
from gramfold._store.store import Store
from gramfold._table import Table

if TYPE_CHECKING:
    from gramfold._model.embedder import Embedder
    from gramfold._model.embedding import Embedding

Phrase = str | Sequence[str]


def load(store: str | os.PathLike[str], name: str | None = None) -> "Model":
    """Open a finished model. `name` is needed only where the store holds several."""
    return Model(store, name)


class Model:
    """Vectors in a store, and queries of them. Get one from `build` or `load`.

    A query is a string, which passes through the model's text rules, or a list of tokens.
    Its length picks the layer, unless `layer` (an index into `layers`) is given.
    """

    def __init__(self, store: str | os.PathLike[str], name: str | None = None) -> None:
        self._store = Store.open(store)
        self.name: str = self._store.choose_model(name)
        self._record = self._store.model_record(self.name) or {}
        self.recipe: Recipe = from_mapping(self._record["recipe"])
        self._stack = Stack.from_record(self._store, self._record, self.recipe)
        rules = TextRules(self.recipe.tokenizer, self.recipe.keep_case)
        self._vocabulary = Vocabulary(self._stack.tokens.array("words"), rules)
        self._embedders: dict[int, Embedder] = {}
        self.layers: tuple[FittedLayer, ...] = tuple(
            FittedLayer(self._stack.up_to(depth + 1), self._vocabulary)
            for depth in range(len(self.recipe.layers))
        )

    @property
    def keys(self) -> Keys:
        """The word or phrase of each row of `vectors`."""
        return self.layers[-1].keys

    @property
    def vectors(self) -> Any:
        """The top layer's rows, as a Dask array."""
        return self.layers[-1].vectors

    @property
    def inputs(self) -> Any:
        """The matrix that the top layer decomposed, as a Dask array."""
        return self.layers[-1].inputs

    @property
    def singular_values(self) -> Array:
        """The singular values of `inputs`."""
        return self.layers[-1].singular_values

    @property
    def words(self) -> Keys:
        """The vocabulary, most frequent first."""
        return Keys(self._vocabulary, None)

    @property
    def word_counts(self) -> Array:
        """How often each of `words` occurs in the corpus."""
        return self._stack.tokens.array("counts")[:]

    @property
    def counts(self) -> Any:
        """Words × contexts, as a Dask array of CSR blocks."""
        return lazy_matrix(self._stack.counts.matrix())

    @property
    def table(self) -> Any:
        """The weighted counts, as a Dask array of CSR blocks."""
        return lazy_matrix(self._stack.table.matrix())

    @property
    def context_vectors(self) -> Array:
        """W_context = V, a row for each column of `table`, turned as the word vectors are."""
        projection = self._word_layer("context vectors").top.projection()
        contexts = projection.components.T
        if projection.rotation is not None:
            contexts = contexts @ np.linalg.inv(projection.rotation).T.astype(contexts.dtype)
        return contexts

    def reconstruct(self, rows: Sequence[str], columns: Sequence[str]) -> Array:
        """Entries of the table's rank-k approximation, for the given words and context words."""
        components = self._word_layer("a reconstruction").top.projection().components
        if self.recipe.sides != "joined":
            raise UsageError('reconstruct needs one column for each word: sides = "joined"')
        words, contexts = (
            np.array([self._vocabulary.id_of(word) for word in _several(group)], np.int64)
            for group in (rows, columns)
        )
        if (rare := contexts >= components.shape[1] - self.recipe.edges).any():
            raise UsageError(
                f"{columns[int(rare.argmax())]!r} is not one of the {self.recipe.contexts} "
                'context words; build with contexts = "all"'
            )
        block = self._stack.table.matrix().take(words)
        return np.asarray(block @ components.T @ components[:, contexts])

    def transform(self, phrases: Iterable[Phrase], layer: int | None = None) -> Array:
        """A vector for each phrase, seen or not. An unknown word is a zero slot, with a warning."""
        tokens = [self._vocabulary.tokens(phrase) for phrase in _several(phrases)]
        stack = self._level(layer, tokens[0] if tokens else None)
        for each in tokens:
            self._check_span(stack, each)
        unknown = {token: 0 for each in tokens for token in each if token not in self._ranks}
        if unknown:
            others = f", nor are {len(unknown) - 1:,} other words" if len(unknown) > 1 else ""
            warn(f"{self._vocabulary.unknown(next(iter(unknown)))}{others}; zeros stand in")
        ids = np.array([self._vocabulary.ids(each) for each in tokens], np.int32)
        return stack.encode(ids.reshape(-1, stack.span))

    def neighbors(self, query: Phrase, n: int = 10, layer: int | None = None) -> Table:
        """The `n` (key, cosine) pairs nearest to a word or phrase, itself left out."""
        tokens = self._vocabulary.tokens(query)
        stack = self._level(layer, tokens)
        return self._nearest(stack, self._direction(tokens, layer), n, {" ".join(tokens)})

    def similarity(self, first: Phrase, second: Phrase) -> float:
        """The cosine of two words, or of two phrases."""
        tokens = [self._vocabulary.tokens(first), self._vocabulary.tokens(second)]
        self._check_span(self._level(None, tokens[0]), tokens[1])
        return float(self._direction(tokens[0], None) @ self._direction(tokens[1], None))

    def analogy(self, a: str, b: str, c: str, n: int = 10) -> Table:
        """a is to b as c is to what? The words nearest to b − a + c (3CosAdd)."""
        words = [self.words[self._vocabulary.id_of(word)] for word in (a, b, c)]
        first, second, third = (self._direction([word], None) for word in words)
        return self._nearest(self._level(None, words[:1]), second - first + third, n, set(words))

    def embed(
        self,
        lines: Any,
        pool: str = "none",
        *,
        layer: int | None = None,
        encoding: str | None = None,
        errors: str = "strict",
        text_field: str | None = None,
    ) -> "Embedding":
        """Vectors for new text: a row for each token, or for each line with pool "max" or "mean".

        `lines` holds strings or token lists, or is a path. A large result is mapped from disk.
        """
        from gramfold._model.embedding import embed

        if isinstance(lines, str) and " " in lines and not os.path.exists(lines):
            raise UsageError(f"there is no file {lines!r:.80}; put a line of text in a list")
        source = Source(lines, Reading(encoding, errors, text_field), guess_paths=False)
        return embed(self._embedder(layer), source, pool)

    def info(self) -> dict[str, Any]:
        """The recipe, corpus, versions, sizes and solver residuals, as `info --json` has them."""
        return describe.describe(self.name, self._record, self._stack)

    def __repr__(self) -> str:
        return f"<gramfold.Model {self.name!r}: {', '.join(repr(x)[1:-1] for x in self.layers)}>"

    def _repr_html_(self) -> str:
        return describe.overview(self.info())._repr_html_()

    @property
    def _ranks(self) -> dict[str, int]:
        return self._vocabulary.ranks

    def _embedder(self, layer: int | None = None) -> "Embedder":
        from gramfold._model.embedder import Embedder

        stack = self._level(layer)
        if (depth := len(stack.levels)) not in self._embedders:
            self._embedders[depth] = Embedder(
                self._vocabulary.rules, self._ranks, stack.encoder(), stack.span, stack.width
            )
        return self._embedders[depth]

    def _level(self, layer: int | None, tokens: Sequence[str] | None = None) -> Stack:
        """The layer asked for, or else the highest that fits the tokens, or else the top one."""
        count = len(self.layers)
        if layer is not None:
            if not isinstance(layer, int | np.integer) or not -count <= layer < count:
                raise UsageError(
                    f"layer must be from 0 to {count - 1} in this model, not {layer!r}"
                )
            return self._stack.up_to(layer % count + 1)
        stacks = [self._stack.up_to(depth) for depth in range(count, -1, -1)]
        if stacks[-1].width > GRAM_COLUMNS:  # the table serves as word vectors only if narrow
            stacks.pop()
        return next((each for each in stacks if tokens and each.span == len(tokens)), self._stack)

    def _word_layer(self, purpose: str) -> Stack:
        if self.layers[0].span > 1:
            raise UsageError(
                f"for {purpose}, the first layer must have span 1; use a recipe such as words"
            )
        return self._stack.up_to(1)

    def _check_span(self, stack: Stack, tokens: Sequence[str]) -> None:
        if len(tokens) != stack.span:
            raise UsageError(
                f"{' '.join(tokens)!r} has {len(tokens)} token(s), but this layer takes "
                f"{stack.span}; for text of any length, use embed with pooling"
            )

    def _direction(self, tokens: list[str], layer: int | None) -> Array:
        if tokens and not any(token in self._ranks for token in tokens):
            raise UsageError("; ".join(map(self._vocabulary.unknown, dict.fromkeys(tokens))))
        vector = self.transform([tokens], layer)
        if not vector.any():
            raise UsageError(
                f"{' '.join(tokens)!r} has a zero vector, as it never stands near a context "
                "word; build on more text"
            )
        direction: Array = normalize_rows(vector)[0]
        return direction

    def _nearest(self, stack: Stack, vector: Array, n: int, left_out: set[str]) -> Table:
        found = nearest(stack.output.matrix(), vector, whole_number("n", n) + len(left_out))
        keys = keys_of(stack, self._vocabulary)[[row for row, _ in found]]
        pairs = [(key, cosine) for key, (_, cosine) in zip(keys, found, strict=True)]
        return Table(("key", "cosine"), [pair for pair in pairs if pair[0] not in left_out][:n])


def _several(phrases: Iterable[Phrase]) -> Iterable[Any]:
    if isinstance(phrases, str):
        raise UsageError(f"expected a list, not the single string {phrases!r:.60}; put it in one")
    return phrases
