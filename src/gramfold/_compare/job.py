"""One comparison: read the groups, test each word, and describe the words that differ most."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

from gramfold import _progress
from gramfold._compare.by import By
from gramfold._compare.census import Census, take_census
from gramfold._compare.concordance import make_concordance
from gramfold._compare.description import describe
from gramfold._compare.groups import (
    Group,
    check_two_groups,
    group_problems,
    label_problems,
    settle_groups,
    unit_problems,
)
from gramfold._compare.inputs import Corpora, NamedCorpus
from gramfold._compare.labels import FILE, LINE, Labelling
from gramfold._compare.metadata import read_metadata
from gramfold._compare.ranking import choose_words, rank_words
from gramfold._compare.result import REPORT_FILES, Comparison
from gramfold._compare.scores import score_words
from gramfold._compare.scratch import Scratch, scratch_folder
from gramfold._compare.targets import Targets
from gramfold._corpus.files import File
from gramfold._corpus.reading import Reading
from gramfold._corpus.source import check_options
from gramfold._engine.memory import Budget
from gramfold._engine.workers import check_workers
from gramfold._errors import UsageError, warn
from gramfold._files.folder import Folder
from gramfold._files.urls import absolute
from gramfold._model.model import Model, parts_of
from gramfold._output import Location, output_folder
from gramfold._recipe import whole_number
from gramfold._uses.kernels import CONTEXT_SCALE

_UNSHARED = (
    "cannot reach the folder for intermediate files ({error}); choose one that every worker "
    "sees, with -o or, in Python, with Dask's setting temporary-directory"
)


@dataclass(frozen=True)
class Question:
    words: list[str] | None
    unit: str
    permutations: int
    seed: int
    by: str | None
    metadata: Location | None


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
        self._labelling = _labelling(question, reading)
        tables = [absolute(question.metadata)] if question.metadata else []
        reports = [(Folder.at(output) / name).url for name in REPORT_FILES] if output else []
        self._corpora = Corpora(corpora, reading, [*tables, *reports])
        self._model_url = self._model.store.root.url
        self._read = (*tables, *(file.url for file in self._corpora.files))
        self._output = output

    @property
    def text_bytes(self) -> int:
        return sum(file.size for file in self._corpora.files)

    def run(
        self, cluster: Callable[[], AbstractContextManager[object]] = contextlib.nullcontext
    ) -> Comparison:
        if self._output is None:
            return self._run(None, cluster)
        with output_folder(self._output, self._model_url, self._read, REPORT_FILES) as output:
            comparison = self._run(output.work, cluster)
            comparison._write(output.staged)
        return comparison

    def _run(
        self, work: Folder | None, cluster: Callable[[], AbstractContextManager[object]]
    ) -> Comparison:
        with scratch_folder(work) as scratch:
            rules, columns = self._model.vocabulary.rules, self._labelling.columns
            inputs = list(self._corpora.spooled(scratch.folder, rules, columns))
            labelling = self._with_metadata([each.file for each in inputs])
            with cluster():
                budget = self._check_workers(scratch)
                with _progress.step("read"):
                    census = take_census(inputs, labelling, self._targets, scratch, budget)
                check_options(self._corpora.sources, census.findings.notes)
                census.findings.notes.warn()
                groups, empty = settle_groups(census, labelling, self._corpora.names)
                warnings = _warned(label_problems(census.findings, labelling, inputs))
                check_two_groups(groups, empty)
                warnings += _warned(group_problems(census, groups, empty))
                data = self._measure(census, groups, scratch, budget)
        tested = sum(row["p"] is not None for row in data["words"])
        data["warnings"] = warnings + _warned(unit_problems(groups, labelling.unit, tested))
        return Comparison(data, self._model_url, self._read)

    def _check_workers(self, scratch: Scratch) -> Budget:
        scratch.folder.write_json("marker", {})
        lasting = [file for file in self._corpora.files if file.version]
        return check_workers(lasting, scratch.folder, "marker", problem=_UNSHARED).budget

    def _measure(
        self, census: Census, groups: list[Group], scratch: Scratch, budget: Budget
    ) -> dict[str, Any]:
        targets, by, unit = self._targets, self._labelling.by, self._labelling.unit
        choice = choose_words(census, groups, targets)
        with _progress.step("sort the uses"):
            concordance = make_concordance(
                census, groups, targets, choice, self._lookup, self._seed, scratch, budget
            )
        scores = score_words(concordance, self._permutations)
        ranking = rank_words(choice, scores, targets, groups, unit)
        is_ordered = by is None or by.is_ordered(group.name for group in groups)
        with _progress.step("describe"):
            weights = self._model.vocabulary.weights(CONTEXT_SCALE)
            tables = describe(
                ranking, concordance, census.blocks, groups, targets, weights, is_ordered
            )
        return {
            "model": self._model.name,
            "by": self._question.by,
            "unit": unit,
            "permutations": self._permutations,
            "seed": self._seed,
            "groups": [{"name": g.name, "units": g.units, "tokens": g.tokens} for g in groups],
            "ordered": is_ordered,
            "named": targets.named is not None,
            "too_rare": choice.too_rare,
            "words": [each.row for each in ranking],
            **tables,
        }

    def _with_metadata(self, files: list[File]) -> Labelling:
        labelling = self._labelling
        if self._question.metadata is None:
            return labelling
        path, columns, reading = self._question.metadata, labelling.columns, labelling.reading
        return dataclasses.replace(labelling, metadata=read_metadata(path, columns, files, reading))


def _labelling(question: Question, reading: Reading) -> Labelling:
    by = None if question.by is None else By.parse(str(question.by))
    unit = question.unit.strip()
    labelling = Labelling(by, unit.lower() if unit.lower() in (LINE, FILE) else unit, reading)
    if question.metadata is not None and not labelling.columns:
        raise UsageError("--metadata has no use here; name one of its columns with --by or --unit")
    return labelling


def _warned(problems: Iterable[str]) -> list[str]:
    messages = list(problems)
    for message in messages:
        warn(message)
    return messages
