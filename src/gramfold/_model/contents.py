"""What a finished model consists of: a plain value that says nothing of where its arrays lie.

`loading.py` makes one from a store, a portable file or a file of vectors. `for_queries` is the one
list of the arrays that queries need: what it picks is what a portable file holds.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

from gramfold._base.errors import UsageError
from gramfold._base.recipe import Recipe
from gramfold._engine.stage import Stage
from gramfold._model.contexts import StringGroup, context_groups
from gramfold._model.stack import Group, Layered, Matrix, Stack, StoredLayer, counts_role
from gramfold._model.store import CorpusRecord, ModelRecord

_KINDS = {
    "text": ("object",),
    "float": ("float16", "float32", "float64"),
    "int": ("int32", "int64"),
    "byte": ("int8",),
    "hash": ("uint64",),
}


@dataclass(frozen=True, kw_only=True)
class Contents(Layered[Stage | Group]):
    name: str
    location: str  # the URL of its store or file; empty for vectors that came from memory
    recipe: Recipe
    corpus: CorpusRecord
    versions: Mapping[str, Any]
    start_weight: float | None = None
    stack: Stack | None = None  # the same stages, if they are a store's, with the text and counts

    @classmethod
    def of(
        cls, name: str, location: str, record: ModelRecord, arrays: Layered[Stage | Group]
    ) -> "Contents":
        return cls(
            arrays.stages,
            arrays.layers,
            name=name,
            location=location,
            recipe=record.recipe,
            corpus=record.corpus,
            versions=record.versions,
            start_weight=record.start_weight,
            stack=arrays if isinstance(arrays, Stack) else None,
        )

    def up_to(self, depth: int) -> Self:
        stages = self.stages
        if any(stored.settings.span == 1 for stored in self.layers[depth:]):
            # Terms and resamples share the space of the highest word layer only.
            lost = ("terms", "resample")
            stages = {role: each for role, each in stages.items() if not role.startswith(lost)}
        stack = self.stack and self.stack.up_to(depth)
        return replace(self, stages=stages, layers=self.layers[:depth], stack=stack)

    @property
    def counts_from(self) -> str:
        """The corpus, or for a file of vectors "source", "order" or "nothing"."""
        return str(self.vocabulary.summary.get("counts_from", "corpus"))

    @property
    def is_imported(self) -> bool:
        """Whether these are other people's vectors, which come without a corpus or an SVD."""
        return self.counts_from != "corpus"

    @property
    def terms(self) -> Stage | Group | None:
        """None also where none was found."""
        terms = self.stages.get("terms")
        return terms if terms and len(terms.array("keys")) else None

    @property
    def resamples(self) -> list[Stage | Group]:
        return [each for role, each in self.stages.items() if role.startswith("resample")]

    @property
    def feature_groups(self) -> list[int]:
        """The numbers of the groups from which an unknown word gets a row of the table."""
        if self.recipe.layers[0].sweeps:  # a refined layer is no function of the table's rows
            return []
        return [at for at, group in enumerate(self.recipe.groups, 1) if group.kind != "position"]

    def row_parts(self) -> list[Matrix]:
        """The top layer's rows. Those of the words that only a start has follow the corpus's."""
        others = [self.output.array("other_matrix")] if "map" in self.output else []
        return [self.output.matrix(), *others]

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


class InconsistencyError(ValueError):
    """Records and arrays that do not describe one model."""


def require(holds: bool, problem: str) -> None:
    if not holds:
        raise InconsistencyError(problem)


@dataclass(frozen=True)
class _Picker:
    """Called for an array that must be there, it checks its shape and keeps it."""

    stages: Mapping[str, Stage | Group]
    picked: dict[str, Group] = field(default_factory=dict)

    def __call__(self, role: str, name: str, kind: str, *shape: int | None) -> tuple[int, ...]:
        """None stands for any length. Returns the real shape."""
        try:
            group = self.stages[role]
            array = group.matrix() if name == "matrix" else group.array(name)
        except KeyError:
            raise InconsistencyError(f"an array {name!r} is missing") from None
        pairs = zip(array.shape, shape, strict=False)
        fits = array.ndim == len(shape) and all(wanted in (None, has) for has, wanted in pairs)
        is_of_kind = array.dtype.name in _KINDS[kind]
        require(fits and is_of_kind, f"an array {name!r} has a wrong shape or type")
        self.picked.setdefault(role, Group({}, group.summary)).arrays[name] = array
        return array.shape


def for_queries(contents: Contents) -> Contents:
    """The model with only the arrays that queries need, which are checked to fit each other."""
    pick, recipe = _Picker(contents.stages), contents.recipe
    [words] = pick("tokens", "words", "text", None)
    pick("tokens", "counts", "int", words)
    origins = ("corpus", "source", "order", "nothing")
    require(contents.counts_from in origins, "its counts have no origin")
    tokens = contents.vocabulary.summary["tokens"]
    require(0 < words <= tokens < 2**63, "its counts of words are impossible")

    width = 0
    for at, group in enumerate(context_groups(recipe, words)):
        if isinstance(group, StringGroup) and contents.feature_groups:
            width += pick(counts_role(at), "features", "text", None)[0]
        else:
            width += group.most_columns
    if recipe.layers[0].span > 1:
        pick("table", "matrix", "float", words, width)

    layers: list[StoredLayer[Group]] = []
    span, word_width = 1, width
    for stored in contents.layers:
        inputs = stored.settings.span // span * width
        layers.append(_layer_for_queries(contents, stored, words, inputs))
        span, width = stored.settings.span, layers[-1].stages["vectors"].matrix().shape[1]
        word_width = width if span == 1 else word_width

    terms = 0
    if contents.terms:
        [terms] = pick("terms", "keys", "text", None)
        pick("terms", "matrix", "float", terms, word_width)
        if "counts" in contents.terms:
            pick("terms", "counts", "int", terms)
    for number in range(recipe.resamples):
        dim = word_width if contents.blended else None
        pick(f"resample-{number}", "codes", "byte", words + terms, dim)
    if "uses" in contents.stages or recipe.layers[0].span == 1:
        pick("uses", "matrix", "float", word_width, word_width)
    return replace(contents, stages=pick.picked, layers=tuple(layers), stack=None)


def _layer_for_queries(
    contents: Contents, stored: StoredLayer[Stage | Group], words: int, inputs: int
) -> StoredLayer[Group]:
    pick, span, rows = _Picker(stored.stages), stored.settings.span, words
    if span > 1:
        rows, _ = pick("sample", "matrix", "int", None, span)
    _, width = pick("vectors", "matrix", "float", rows, None)
    # A first word layer's components are its context vectors, as large as its word vectors.
    takes_input = span > 1 or stored is not contents.layers[0] or bool(contents.feature_groups)
    if contents.is_imported and not takes_input:
        return StoredLayer(stored.settings, pick.picked)
    [dim] = pick("svd", "singular_values", "float", None if stored.blend else width)
    if takes_input:
        pick("svd", "components", "float", dim, inputs)
    if "rotation" in stored.stages:
        pick("rotation", "matrix", "float", dim, dim)
    if "spelling" in stored.stages:
        [ngrams] = pick("spelling", "keys", "hash", None)
        pick("spelling", "ngram_vectors", "float", ngrams, dim)
    if stored.blend:
        require(span == 1 and stored is contents.word_level().top, "its start is in a wrong layer")
        require(contents.start_weight is not None, "its start has no weight")
        [others] = pick("vectors", "other_words", "text", None)
        pick("vectors", "other_matrix", "float", others, width)
        pick("vectors", "map", "float", dim, width)
        pick("vectors", "offset", "float", width)
        if "rotation" in stored.blend:
            pick("vectors", "rotation", "float", width, width)
        if contents.feature_groups:
            pick("svd1", "matrix", "float", rows, dim)
    return StoredLayer(stored.settings, pick.picked)
