"""What a model consists of: a plain value that says nothing of where its arrays lie.

`loading.py` makes one from a store, a portable file or a file of vectors. A stored array is read
only when a query slices it. `read_contents` is the one list of the arrays that queries need: what
it picks is what a portable file holds.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

from gramfold._base.errors import UsageError
from gramfold._base.recipe import Layer, Recipe
from gramfold._base.types import Array
from gramfold._engine.arrays import StoredArray, StoredSparse
from gramfold._linalg.projection import Projection
from gramfold._model.contexts import StringGroup, context_groups
from gramfold._model.stack import Stack
from gramfold._model.store import CorpusRecord, ModelRecord

Matrix: TypeAlias = Array | StoredArray | StoredSparse
_KINDS = {"text": "O", "float": "f", "int": "i", "unsigned": "u"}  # as NumPy calls them


class InconsistencyError(ValueError):
    """Records and arrays that do not describe one model."""


def require(holds: bool, problem: str) -> None:
    if not holds:
        raise InconsistencyError(problem)


@dataclass(frozen=True)
class Group:
    """The arrays that a model's record names in some role, such as a stage's."""

    arrays: Mapping[str, Matrix]
    summary: Mapping[str, Any] = field(default_factory=dict)
    picked: dict[str, Matrix] = field(default_factory=dict, init=False)

    def pick(self, name: str, kind: str, *shape: int | None) -> Matrix:
        """An array that must be there, with this shape. None stands for any length."""
        require(name in self.arrays, f"an array {name!r} is missing")
        array = self.picked[name] = self.arrays[name]
        pairs = zip(array.shape, shape, strict=False)
        fits = array.ndim == len(shape) and all(wanted in (None, has) for has, wanted in pairs)
        is_of_kind = array.dtype.kind == _KINDS[kind]
        require(fits and is_of_kind, f"an array {name!r} has a wrong shape or type")
        return array

    def keyed(self, keys: str, kind: str, vectors: str, dim: int) -> "KeyedMatrix":
        found = self.pick(keys, kind, None)
        return KeyedMatrix(found, self.pick(vectors, "float", len(found), dim))


@dataclass(frozen=True)
class Words:
    """The vocabulary, most frequent first."""

    keys: Matrix
    counts: Matrix
    tokens: int  # these two include the words that were too rare to keep
    types: int
    counts_from: str = "corpus"  # for a file of vectors: "source", "order" or "nothing"


@dataclass(frozen=True)
class KeyedMatrix:
    keys: Matrix
    vectors: Matrix
    counts: Matrix | None = None  # of each key's uses, where they are known


@dataclass(frozen=True)
class Blend:
    """What a start adds to the highest word layer."""

    weight: float
    others: KeyedMatrix  # the start's words that the corpus lacks
    map: Matrix  # these two take a spelled vector into the start's space
    offset: Matrix
    own_vectors: Matrix | None  # from the corpus alone, where unknown words need them
    summary: Mapping[str, Any]


@dataclass(frozen=True)
class Resample:
    """The word vectors of a half of the corpus; see `resamples.py`."""

    codes: StoredArray
    stability: list[list[float]]  # for each band of words, its least uses and a share


@dataclass(frozen=True)
class LayerContents:
    settings: Layer
    groups: Mapping[str, Group]  # by role
    vectors: Matrix
    ngrams: Matrix | None = None  # in a phrase layer, the words of each row
    singular_values: Matrix | None = None
    components: Matrix | None = None  # only where new input passes through the layer
    rotation: Matrix | None = None  # the last turn of the vectors; it follows a blend
    spelling: KeyedMatrix | None = None  # the vectors of character n-grams
    blend: Blend | None = None
    summary: Mapping[str, Any] = field(default_factory=dict)  # how well it was fitted

    def projection(self) -> Projection:
        assert self.components is not None and self.singular_values is not None  # noqa: PT018
        return Projection(
            self.components[:],
            self.singular_values[:],
            self.settings.exponent,
            self.settings.normalize,
            None if self.rotation is None else self.rotation[:],
        )


@dataclass(frozen=True, kw_only=True)
class Contents:
    name: str
    location: str  # the URL of its store or file; empty for vectors that came from memory
    recipe: Recipe
    corpus: CorpusRecord
    versions: Mapping[str, Any]
    groups: Mapping[str, Group]  # by role; each layer has its own
    words: Words
    layers: tuple[LayerContents, ...]
    table: Matrix | None = None  # the weighted counts, where they are the only word vectors
    features: Mapping[int, Matrix] = field(default_factory=dict)  # by the number of their group
    terms: KeyedMatrix | None = None
    resamples: tuple[Resample, ...] = ()
    use_map: Matrix | None = None  # for `infer`, where there is no corpus to fit it on
    stack: Stack | None = None  # in a store: the stages, with the text and the counts

    @property
    def is_imported(self) -> bool:
        """Whether these are other people's vectors, which come without a corpus or an SVD."""
        return self.words.counts_from != "corpus"

    @property
    def blend(self) -> Blend | None:
        return next((layer.blend for layer in self.layers if layer.blend), None)

    @property
    def word_layers(self) -> int:
        """How many layers have single words as their rows. They come first."""
        return sum(layer.ngrams is None for layer in self.layers)

    def row_parts(self, depth: int) -> list[Matrix]:
        """The rows above the first `depth` layers: these matrices, one below the other."""
        if not depth:
            return [] if self.table is None else [self.table]
        layer = self.layers[depth - 1]
        return [layer.vectors, layer.blend.others.vectors] if layer.blend else [layer.vectors]

    def stages_for(self, needed: str) -> Stack:
        """The store's stages, for a question that the vectors alone cannot answer."""
        if self.stack:
            return self.stack
        raise self.lacking(needed)

    def lacking(self, needed: str) -> UsageError:
        if self.is_imported:
            return UsageError(
                f"{self.name} has no {needed}: a file of vectors has only words and their "
                "vectors; build a model from text, with the file as its `start`"
            )
        return UsageError(
            f"{self.location} has no {needed}: a .gramfold file holds only what queries need, and "
            "nothing from which the corpus could be read back; open the model's store for this"
        )


def has_features(recipe: Recipe) -> bool:
    """Whether an unknown word gets a row of the table from its suffixes and its shape."""
    if recipe.layers[0].sweeps:  # a refined layer is no function of the table's rows
        return False
    return any(group.kind != "position" for group in recipe.groups)


def read_contents(
    name: str, location: str, record: ModelRecord, find: Callable[[str], Group]
) -> Contents:
    """Pick what queries need from the groups that a record names, and check that it fits."""
    recipe = record.recipe
    groups, *layer_groups = (
        {role: replace(find(each)) for role, each in names.items()}  # two roles may share one
        for names in (record.stages, *record.layers)
    )
    words = _read_words(groups["tokens"])
    size, width, features, table = len(words.keys), 0, {}, None
    for number, group in enumerate(context_groups(recipe, size)):
        if isinstance(group, StringGroup) and has_features(recipe):
            features[number] = groups[f"counts-{number}"].pick("features", "text", None)
        width += len(features[number]) if number in features else group.most_columns
    if recipe.layers[0].span > 1:
        table = groups["table"].pick("matrix", "float", size, width)

    layers: list[LayerContents] = []
    span, word_width = 1, width
    for settings, own in zip(recipe.layers, layer_groups, strict=True):
        # A first word layer's components are its context vectors, as large as its word vectors.
        projects = bool(layers or features) or settings.span > 1
        inputs = settings.span // span * width if projects else None
        layer = _read_layer(settings, own, words, inputs)
        if "map" in own["vectors"].arrays:
            layer = _with_start(layer, record, bool(features))
        layers.append(layer)
        span, width = settings.span, layer.vectors.shape[1]
        word_width = width if span == 1 else word_width

    uses, terms = groups.get("uses"), _read_terms(groups.get("terms"), word_width)
    keys = size + (len(terms.keys) if terms else 0)
    started_width = word_width if record.start_weight is not None else None
    resamples = (groups[f"resample-{number}"] for number in range(recipe.resamples))
    return Contents(
        name=name,
        location=location,
        recipe=recipe,
        corpus=record.corpus,
        versions=record.versions,
        groups=groups,
        words=words,
        layers=tuple(layers),
        table=table,
        features=features,
        terms=terms,
        resamples=tuple(_read_resample(each, keys, started_width) for each in resamples),
        use_map=uses.pick("matrix", "float", word_width, word_width) if uses else None,
    )


def _read_words(group: Group) -> Words:
    keys, summary = group.pick("words", "text", None), group.summary
    counts_from = summary.get("counts_from", "corpus")
    require(counts_from in ("corpus", "source", "order", "nothing"), "its counts have no origin")
    require(0 < len(keys) <= summary["tokens"] < 2**63, "its counts of words are impossible")
    counts = group.pick("counts", "int", len(keys))
    return Words(keys, counts, summary["tokens"], summary["types"], counts_from)


def _read_terms(group: Group | None, dim: int) -> KeyedMatrix | None:
    if not group or not len(group.arrays["keys"]):
        return None
    terms = group.keyed("keys", "text", "matrix", dim)
    counts = group.pick("counts", "int", len(terms.keys)) if "counts" in group.arrays else None
    return replace(terms, counts=counts)


def _read_resample(group: Group, keys: int, dim: int | None) -> Resample:
    codes = group.pick("codes", "unsigned", keys, dim)
    assert isinstance(codes, StoredArray)
    return Resample(codes, group.summary["stability"])


def _read_layer(
    settings: Layer, own: dict[str, Group], words: Words, inputs: int | None
) -> LayerContents:
    """`inputs` is the width of the layer's input, if queries pass through it."""
    ngrams = own["sample"].pick("matrix", "int", None, settings.span) if settings.span > 1 else None
    rows = len(words.keys if ngrams is None else ngrams)
    if words.counts_from != "corpus" and inputs is None:
        return LayerContents(settings, own, own["vectors"].pick("matrix", "float", rows, None))
    svd, turn, spelling = own["svd"], own.get("rotation"), own.get("spelling")
    singular_values = svd.pick("singular_values", "float", None)
    dim = len(singular_values)
    width = None if "map" in own["vectors"].arrays else dim  # a start brings its own
    return LayerContents(
        settings,
        own,
        vectors=own["vectors"].pick("matrix", "float", rows, width),
        ngrams=ngrams,
        singular_values=singular_values,
        components=None if inputs is None else svd.pick("components", "float", dim, inputs),
        rotation=turn.pick("matrix", "float", dim, dim) if turn else None,
        spelling=spelling.keyed("keys", "unsigned", "ngram_vectors", dim) if spelling else None,
        summary={**svd.summary, **(turn.summary if turn else {})},
    )


def _with_start(layer: LayerContents, record: ModelRecord, needs_own: bool) -> LayerContents:
    word_layers = [each for each in record.recipe.layers if each.span == 1]
    require(layer.settings is word_layers[-1], "its start is in the wrong layer")
    if record.start_weight is None:
        raise InconsistencyError("its start has no weight")
    own, (rows, dim) = layer.groups, layer.vectors.shape
    blended, own_dim = own["vectors"], len(own["svd"].arrays["singular_values"])
    blend = Blend(
        record.start_weight,
        others=blended.keyed("other_words", "text", "other_matrix", dim),
        map=blended.pick("map", "float", own_dim, dim),
        offset=blended.pick("offset", "float", dim),
        own_vectors=own["svd1"].pick("matrix", "float", rows, own_dim) if needs_own else None,
        summary=blended.summary,
    )
    is_turned = "rotation" in blended.arrays
    rotation = blended.pick("rotation", "float", dim, dim) if is_turned else None
    return replace(layer, blend=blend, rotation=rotation)
