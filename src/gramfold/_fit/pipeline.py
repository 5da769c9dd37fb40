"""The order of a model's stages. Building, updating and `--dry-run` all go through it.

segments → vocabulary → counts → weighted table → word layers → phrase layers → terms → resamples

A layer is [sample →] SVD1 or refinement → renormalise [→ spelling] → SVD2, or another rotation.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from gramfold._base.errors import UsageError
from gramfold._base.recipe import PRESETS, Layer, Recipe
from gramfold._engine.folder import Folder
from gramfold._engine.memory import Footprint, check_memory
from gramfold._engine.stage import Stage
from gramfold._fit.counts import ENTRY_BYTES, counts_step, weighting_step
from gramfold._fit.phrases import inputs_step, sample_step, stores_inputs
from gramfold._fit.refine.stage import centering_step, refinement_step
from gramfold._fit.resamples import Cutting, resample_step
from gramfold._fit.spelling import spelling_step
from gramfold._fit.start import Match, Start, blending_step, start_footprint
from gramfold._fit.steps import Fitting, Forecast, ModelWorkspace, Sizes
from gramfold._fit.svd_layers import (
    check_dim,
    check_rank,
    renormalizing_step,
    rotated_rows_step,
    rotation_step,
    svd1_step,
)
from gramfold._fit.terms import terms_step
from gramfold._fit.update.alignment import alignment_step
from gramfold._model.contexts import context_groups
from gramfold._model.stack import Stack
from gramfold._text.segments import (
    Segment,
    segment_footprint,
    vocabulary_footprint,
    vocabulary_stage,
)


@dataclass(frozen=True)
class Pipeline:
    """The steps that follow a vocabulary of this size."""

    recipe: Recipe
    tokens: int
    words: int
    solver: str
    inputs: str
    strict: bool = False  # makes it an error if the top layer cannot have its dimension
    earlier: Stack | None = None  # in an update, the model whose text and axes are kept
    start: Start | None = None
    workspace: ModelWorkspace | None = None  # a forecast has none

    def footprints(self) -> list[Footprint]:
        """What each step takes, from the text on."""
        forecast = Forecast([segment_footprint(self.tokens), vocabulary_footprint(self.words)])
        if self.start:
            forecast.footprints.insert(0, start_footprint(self.start))
        replace(self, strict=False).go_through(forecast)  # only a real SVD tells the rank
        return forecast.footprints

    def go_through(self, steps: Fitting | Forecast) -> None:
        sizes = word_sizes = self._table(steps)
        for depth, layer in enumerate(self.recipe.layers, 1):
            sizes = self._layer(steps, layer, depth, sizes)
            if layer.span == 1:
                word_sizes = sizes
        if self.recipe.terms:
            steps.run(terms_step(self.recipe, word_sizes))
        for number in range(self.recipe.resamples):
            steps.run(resample_step(number, self.recipe, word_sizes, self._fit_half))

    def _fit_half(self, folder: Folder, cut: Cutting, recipe: Recipe) -> Stack:
        """Fit a recipe on the segments that `cut` makes, in a workspace of their own."""
        assert self.workspace
        inner = replace(self.workspace, root=folder)
        # A half must lean on the start only as far as the whole does, or it would vary too little.
        start = self.start and replace(self.start, uses_factor=2)

        def fit() -> Stack:
            return fit_model(inner, recipe, vocabulary_of(inner, cut(inner), recipe), start=start)

        return inner.repairing(fit)

    def _table(self, steps: Fitting | Forecast) -> Sizes:
        groups = context_groups(self.recipe, self.words)
        counted = steps.run_joint(counts_step(groups, self.tokens, self.words, self.earlier))
        entries, columns = (sum(each[key] for each in counted) for key in ("entries", "columns"))
        sizes = Sizes(self.tokens, self.words, self.words, columns, ENTRY_BYTES * entries)
        if not self.recipe.layers[0].sweeps:  # a refined layer reads the counts themselves
            steps.run(weighting_step(groups, sizes))
        return sizes

    def _layer(self, steps: Fitting | Forecast, layer: Layer, depth: int, below: Sizes) -> Sizes:
        # A start belongs to the highest word layer.
        is_last_of_words = depth == sum(each.span == 1 for each in self.recipe.layers)
        start = self.start if is_last_of_words else None
        earlier, fitted = self.earlier and self.earlier.up_to(depth), layer
        if earlier:  # its axes bring their number with them, and their rotation
            earlier = earlier.without_start() if start else earlier
            fitted = replace(layer, dim=earlier.width, rotation="none")
        steps.rearrange(lambda stack: stack.with_layer(fitted))
        strict = self.strict and depth == len(self.recipe.layers)
        sizes = self._up_to_rotation(steps, fitted, below.after(fitted), strict, earlier)

        if start:
            blended = self.earlier.blended if self.earlier else None
            steps.run(blending_step(start, self.recipe, layer, sizes, blended))
            return sizes.with_width(start.dim)
        if earlier:
            steps.run(alignment_step(layer, earlier))
        elif layer.rotation != "none":
            steps.run(rotation_step(layer, sizes, self.solver, self.recipe.seed))
        else:
            steps.rearrange(lambda stack: stack.with_stages(vectors=stack.top.unrotated))
            return sizes
        steps.run(rotated_rows_step(layer, sizes))
        return sizes

    def _up_to_rotation(
        self,
        steps: Fitting | Forecast,
        layer: Layer,
        sizes: Sizes,
        strict: bool,
        earlier: Stack | None,
    ) -> Sizes:
        if layer.span > 1:
            rows = steps.run(sample_step(layer, sizes, self.recipe.seed))["rows"]
            is_stored = stores_inputs(self.inputs, rows, sizes.columns)
            sizes = replace(sizes, rows=rows, is_implicit=not is_stored)
        check_dim(layer, sizes)
        if layer.span > 1 and not sizes.is_implicit:
            steps.run(inputs_step(layer, sizes))

        if layer.sweeps:
            found = steps.run(refinement_step(self.recipe, layer, sizes, self.solver, earlier))
        else:
            found = steps.run(svd1_step(layer, sizes, self.solver))
        sizes = sizes.with_width(found["dim"])
        if strict:
            check_rank(layer, sizes.width)

        # With implicit inputs, the rows before a rotation are cheaper to derive again than to keep.
        if not sizes.is_implicit or layer.rotation == "none":
            steps.run((centering_step if layer.sweeps else renormalizing_step)(layer, sizes))
        if layer.spelling:
            steps.run(spelling_step(layer, sizes, earlier))
        return sizes


def refuse_idle_settings(recipe: Recipe, solver: str, inputs: str, has_start: bool) -> None:
    """Refuse what was asked for, and no step would read. What a preset brings was not asked for."""
    if solver != "auto" and all(layer.sweeps for layer in recipe.layers):
        raise UsageError(
            f"`solver` chooses the route to an SVD of the counts, and {recipe.name!r} fits them by "
            "least squares instead; leave it out, or use a recipe such as words"
        )
    if inputs != "auto" and recipe.layers[-1].span == 1:
        raise UsageError(
            f"`inputs` says whether the matrix of phrases is stored, and {recipe.name!r} has only "
            "single words; leave it out, or use a recipe such as 1layer"
        )
    preset = Recipe.load(recipe.name) if recipe.name in PRESETS else Recipe(layers=(Layer(),))
    for owner, key, harmless, reason in _idle_settings(recipe, has_start):
        brought = [getattr(each, key) for each in ([preset] if owner is recipe else preset.layers)]
        if (value := getattr(owner, key)) not in (*harmless, *brought):
            raise UsageError(f"`{key}` {value!r} cannot be applied, since {reason}; leave it out")


def _idle_settings(
    recipe: Recipe, has_start: bool
) -> Iterator[tuple[Recipe | Layer, str, list[object], str]]:
    """Each setting that no step reads, with the values that claim nothing, and the reason."""
    first = recipe.layers[0]
    if first.sweeps:
        reason = "refinement fits the PMI of the counts themselves, unless `sweeps` is 0"
        yield recipe, "weighting", ["ppmi"], reason
        yield recipe, "normalize_table", [False], reason
        yield recipe, "smoothing", [1], reason
        yield recipe, "shift", [1], reason
        yield first, "tolerance", [Layer().tolerance], "refinement stops after its `sweeps`"
    if recipe.weighting not in ("ppmi", "cca"):
        yield recipe, "smoothing", [1], "it belongs to the weightings ppmi and cca"
    if recipe.weighting != "ppmi":
        yield recipe, "shift", [1], "it belongs to the weighting ppmi"
    word_layers = [layer for layer in recipe.layers if layer.span == 1]
    for layer in word_layers:
        yield layer, "samples", ["all", Layer().samples], "a layer of span 1 takes every word"
        if layer.spelling or (has_start and layer is word_layers[-1]):
            yield layer, "normalize", [True], "`spelling` and `start` give rows of unit length"


def fit_model(
    workspace: ModelWorkspace,
    recipe: Recipe,
    vocabulary: Stage,
    strict: bool = False,
    earlier: Stack | None = None,
    start: Start | None = None,
) -> Stack:
    """Find or write every stage above the vocabulary. An update has the `earlier` model's start."""
    start = Start.of(earlier) if earlier else start
    tokens, words = vocabulary.summary["tokens"], vocabulary.summary["words"]
    methods = workspace.solver, workspace.inputs
    pipeline = Pipeline(recipe, tokens, words, *methods, strict, earlier, start, workspace)
    check_memory(pipeline.footprints(), workspace.resources)
    if start:  # one that does not fit the text is refused before anything is counted
        Match(vocabulary, start.stored_stage).check_coverage()
    fitting = Fitting(workspace, Stack({"tokens": vocabulary}))
    pipeline.go_through(fitting)
    return fitting.stack


def vocabulary_of(workspace: ModelWorkspace, segments: Sequence[Segment], recipe: Recipe) -> Stage:
    def check_fit(tokens: int, words: int) -> None:
        pipeline = Pipeline(recipe, tokens, words, workspace.solver, workspace.inputs)
        check_memory(pipeline.footprints(), workspace.resources)

    return vocabulary_stage(workspace, segments, recipe, check_fit)
