"""One comparison: read the groups, test each word, and describe the words that differ most."""

import contextlib
import dataclasses
import functools
import os
import tempfile
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any, TypeVar

import dask
import numpy as np

import gramfold
from gramfold._compare.axes import axes_table, axis_problems, make_axes
from gramfold._compare.by import By
from gramfold._compare.census import Census, take_census
from gramfold._compare.choice import LEAST_TOTAL_USES, LEAST_UNITS, LEAST_USES, choose_words
from gramfold._compare.concordance import Contexts, comparison_need, make_concordance
from gramfold._compare.confounding import confounding_problems
from gramfold._compare.description import Subject, describe, described_words
from gramfold._compare.frequency import counted_words, frequency_table
from gramfold._compare.groups import Design, check_two_groups, settle_design
from gramfold._compare.inputs import Corpora, NamedCorpus
from gramfold._compare.labels import FILE, LINE, Input, Labelling
from gramfold._compare.metadata import read_metadata, settle_dates
from gramfold._compare.problems import (
    group_problems,
    label_problems,
    stratum_problems,
    unit_problems,
)
from gramfold._compare.question import Question
from gramfold._compare.ranking import Ranked, rank_words
from gramfold._compare.result import REPORT_FILES, Comparison
from gramfold._compare.scores import score_words
from gramfold._compare.tables import MOST_ROWS
from gramfold._compare.targets import Targets, WordSet
from gramfold._compare.uses import uses_frame
from gramfold._corpus.reading import Reading
from gramfold._corpus.source import check_options
from gramfold._engine.memory import check_memory
from gramfold._engine.stage import Stage
from gramfold._engine.workers import check_workers
from gramfold._engine.workspace import Workspace
from gramfold._errors import UsageError, warn
from gramfold._files.folder import Folder
from gramfold._files.output import WORK_FOLDER, Output, claimed_folder
from gramfold._files.urls import absolute
from gramfold._model.model import Model, parts_of
from gramfold._output import Location, output_folder
from gramfold._recipe import whole_number
from gramfold._uses.kernels import CONTEXT_SCALE

Result = TypeVar("Result")
Cluster = Callable[[], AbstractContextManager[object]]
_RARE_WORDS = 50_000  # that a report lists, so that a search can say why it lacks them
_UNSHARED = (
    "cannot reach the folder for intermediate files ({error}); choose one that every worker "
    "sees, with -o or, in Python, with Dask's setting temporary-directory"
)


class CompareJob:
    """Making one checks all that can be checked before the text is read."""

    def __init__(
        self,
        model: Model,
        corpora: Sequence[NamedCorpus],
        reading: Reading,
        question: Question,
        output: Location | None = None,
    ) -> None:
        self._question, self._model = question, parts_of(model)
        self._permutations = whole_number("permutations", question.permutations)
        self._seed = whole_number("seed", question.seed, 0)
        self._lookup = self._model.word_lookup(purpose="compare")
        self._targets = Targets.of(self._model.vocabulary, question.words)
        self._axes = make_axes(question.axes, self._lookup)
        self._labelling = _labelling(question, reading)
        has_table = isinstance(question.metadata, str | os.PathLike)
        tables = [absolute(question.metadata)] if has_table else []
        reports = [(Folder.at(output) / name).url for name in REPORT_FILES] if output else []
        self._corpora = Corpora(corpora, reading, [*tables, *reports])
        self._model_url = self._model.store.root.url
        self._read = (*tables, *(file.url for file in self._corpora.files))
        self._output = output
        can_repeat = not any(isinstance(corpus, Iterator) for _, corpus in corpora)
        self._again = (model, corpora, reading, question) if can_repeat else None
        self._warnings: list[str] = []

    @property
    def text_bytes(self) -> int:
        return sum(file.size for file in self._corpora.files)

    def run(
        self, cluster: Cluster = contextlib.nullcontext, command: tuple[str, ...] | None = None
    ) -> Comparison:
        """`command` is what repeats the comparison on the command line, if anything does."""
        with self._claimed() as output:
            data = self._with_census(output, cluster, self._compare)
            find_uses = functools.partial(_uses_of, self._again, data["corpus"]["tokens"])
            comparison = Comparison(data, self._model_url, self._read, command, find_uses)
            if self._output is not None:
                comparison._write(output.staged)
        return comparison

    def uses(self, tokens: int) -> Any:
        """Those of the one word that the question names, if the corpus still has these tokens."""

        def collect(_: Workspace, __: Stage, census: Census, ___: list[Input]) -> Any:
            if sum(extent.tokens for extent in census.extents.values()) != tokens:
                raise UsageError("the corpus has changed since it was compared; compare it again")
            groups = settle_design(census, self._labelling, self._corpora.names).groups
            [target] = self._targets.named or []
            return uses_frame(census, groups, self._targets, target, self._lookup)

        with self._claimed() as output:
            return self._with_census(output, contextlib.nullcontext, collect)

    def _claimed(self) -> AbstractContextManager[Output]:
        if self._output is None:
            return _temporary_output()
        return output_folder(self._output, self._model_url, self._read, REPORT_FILES)

    def _with_census(
        self,
        output: Output,
        cluster: Cluster,
        work: Callable[[Workspace, Stage, Census, list[Input]], Result],
    ) -> Result:
        rules, columns = self._model.vocabulary.rules, self._labelling.columns
        inputs = list(self._corpora.spooled(output.work / "spool", rules, columns))
        self._labelling = _settled(self._labelling, self._question.metadata, inputs)
        with cluster():
            lasting, claim = [file for file in self._corpora.files if file.version], output.claim
            resources = check_workers(lasting, claim.folder, claim.name, problem=_UNSHARED)
            check_memory([comparison_need(self._lookup, len(self._corpora.names))], resources)
            workspace = Workspace(output.work, claim, resources)

            def from_the_start() -> Result:
                text, census = take_census(workspace, inputs, self._labelling, self._targets)
                return work(workspace, text, census, inputs)

            return workspace.repairing(from_the_start)

    def _warn(self, problems: Iterable[str]) -> None:
        for message in problems:
            if message not in self._warnings:  # a repair starts anew
                self._warnings.append(message)
                warn(message)

    def _design(self, census: Census, inputs: list[Input]) -> Design:
        labelling, names = self._labelling, self._corpora.names
        check_options(self._corpora.sources, census.findings.notes)
        census.findings.notes.warn()
        self._warn(label_problems(census, labelling, inputs))
        check_two_groups(census, labelling, names)
        design = settle_design(census, labelling, names)
        self._warn(group_problems(census, design))
        self._warn(stratum_problems(design))
        self._warn(confounding_problems(labelling.metadata, census.findings))
        self._warn(axis_problems(self._axes))
        return design

    def _compare(
        self, workspace: Workspace, text: Stage, census: Census, inputs: list[Input]
    ) -> dict[str, Any]:
        targets, by, unit = self._targets, self._labelling.by, self._labelling.unit
        design, vocabulary = self._design(census, inputs), self._model.vocabulary
        groups, asked = design.groups, self._question.reference
        reference = None if asked is None else design.number_of(asked)
        check_memory([comparison_need(self._lookup, len(groups))], workspace.resources)

        choice = choose_words(census, groups, targets, len(vocabulary))
        contexts = Contexts.of(census, targets, self._lookup)
        concordance = make_concordance(
            workspace, text, census, design, targets, choice, contexts, self._seed
        )
        scores = score_words(workspace, concordance, choice, self._permutations)
        ranking = rank_words(choice, scores, targets, design, unit)
        tested = [word for word in ranking if word.row["p"] is not None]
        self._warn(unit_problems(design, unit, len(tested)))

        is_ordered = by is None or by.is_ordered(group.name for group in groups)
        has_trajectory = reference is not None or (is_ordered and len(groups) > 2)
        weights = vocabulary.weights(CONTEXT_SCALE)
        subject = Subject(
            census, design, targets, choice, concordance, unit, weights, has_trajectory, reference
        )
        described = described_words(tested, len(groups), targets.named is not None)
        numbers = {word.number for word in described}
        self._warn(_cut_short("frequency", counted_words(census, design, targets)[1]))
        placed = self._for_axes(tested, len(groups))
        return {
            **self._setting(design),
            "ordered": is_ordered,
            "reference": None if reference is None else groups[reference].name,
            **self._vocabulary(census, choice.targets[: choice.tested]),
            "words": [word.row | {"described": word.number in numbers} for word in ranking],
            **describe(workspace, subject, described),
            "frequency": frequency_table(workspace, text, census, design, targets, len(vocabulary)),
            "axes": axes_table(workspace, concordance, self._model, self._axes, placed, groups),
            "warnings": self._warnings,
        }

    def _for_axes(self, tested: list[Ranked], groups: int) -> list[Ranked]:
        """As many of the commonest words as the table has room for."""
        most = MOST_ROWS // (groups * len(self._axes)) if self._axes else len(tested)
        common = sorted(tested, key=lambda word: -sum(word.row["uses"]))
        self._warn(_cut_short("axes", len(common[most:])))
        return sorted(common[:most], key=lambda word: word.row["rank"])

    def _setting(self, design: Design) -> dict[str, Any]:
        """What was asked, and of which text."""
        labelling, groups, rules = self._labelling, design.groups, self._model.vocabulary.rules
        names = (each.name if each.files else "the given text" for each in self._corpora.sources)
        return {
            "version": gramfold.__version__,
            "model": self._model.name,
            "text_rules": {"tokenizer": rules.tokenizer, "keep_case": rules.keep_case},
            "corpus": {
                "names": [*dict.fromkeys(names)],
                "files": len(self._corpora.files),
                "tokens": sum(group.tokens for group in groups),
                "units": sum(group.units for group in groups),
            },
            "by": labelling.by and str(labelling.by),
            "within": self._question.within,
            "unit": labelling.unit,
            "permutations": self._permutations,
            "seed": self._seed,
            "groups": [{k: v for k, v in vars(g).items() if k != "key"} for g in groups],
            "strata": [each._asdict() for each in design.strata] if labelling.within else [],
            "poles": {axis.name: axis.poles for axis in self._axes},
            "limits": {"uses": LEAST_USES, "units": LEAST_UNITS, "total_uses": LEAST_TOTAL_USES},
        }

    def _vocabulary(self, census: Census, tested: Any) -> dict[str, Any]:
        """What the named sets matched, or else which words were too rare."""
        targets, totals = self._targets, census.totals()
        matched = {}
        for target, name in targets.sets.items():
            members = sorted(map(targets.id_of, targets.runs(target)), key=lambda at: -totals[at])
            matched[name] = [{"word": targets.name(at), "uses": int(totals[at])} for at in members]
        rare = np.setdiff1d(np.flatnonzero(totals), tested)
        rare = rare[np.argsort(-totals[rare], kind="stable")][: 0 if targets.named else None]
        return {
            "named": targets.named is not None,
            "matched": matched,
            "too_rare": len(rare),
            "rare_words": {targets.words[at]: int(totals[at]) for at in rare[:_RARE_WORDS]},
        }


def _cut_short(table: str, words: int) -> Iterator[str]:
    if words:
        yield (
            f"the table of {table} would have over {MOST_ROWS:,} rows, so it leaves out the "
            f"{words:,} rarest words; name those that you need with --words, or make fewer groups"
        )


def _labelling(question: Question, reading: Reading) -> Labelling:
    by = By.parse(question.by) if question.by else None
    within = By.parse(question.within, "--within") if question.within else None
    unit = question.unit.strip()
    unit = unit.lower() if unit.lower() in (LINE, FILE) else unit
    labelling = Labelling(by, within, unit, reading)
    if question.metadata is not None and not labelling.columns:
        raise UsageError(
            "--metadata has no use here; name one of its columns with --by, --within or --unit"
        )
    return labelling


def _settled(labelling: Labelling, table: Any, inputs: list[Input]) -> Labelling:
    """With the metadata read, and with the order of day and month in dates known."""
    files, reading = [each.file for each in inputs], labelling.reading
    metadata = None if table is None else read_metadata(table, labelling.columns, files, reading)
    by, within = (
        each and settle_dates(each, files, reading, metadata)
        for each in (labelling.by, labelling.within)
    )
    return dataclasses.replace(labelling, by=by, within=within, metadata=metadata)


@contextlib.contextmanager
def _temporary_output() -> Iterator[Output]:
    """In Dask's temporary directory, which all workers may share, or else in the system's."""
    with contextlib.ExitStack() as cleanup:
        chosen = dask.config.get("temporary-directory", None)
        parent = Folder.at(chosen or cleanup.enter_context(tempfile.TemporaryDirectory()))
        place = parent / f"{WORK_FOLDER}-{uuid.uuid4().hex}"
        cleanup.callback(place.remove)
        yield cleanup.enter_context(claimed_folder(place))


def _uses_of(
    again: tuple[Model, Sequence[NamedCorpus], Reading, Question] | None, tokens: int, word: str
) -> Any:
    if again is None:
        raise UsageError(
            "the uses are found by reading the corpus again, and an iterator can be read only "
            "once; give compare a list or files"
        )
    model, corpora, reading, question = again
    sets = {each.name: each for each in question.words or () if isinstance(each, WordSet)}
    question = dataclasses.replace(question, words=[sets.get(word, word)], axes={})
    return CompareJob(model, corpora, reading, question).uses(tokens)
