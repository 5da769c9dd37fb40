"""One comparison, step by step in `CompareJob._compare`, and the forms in which it is asked for."""

import contextlib
import dataclasses
import functools
import os
import tempfile
import uuid
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any, TypeVar, Unpack

import dask
import numpy as np

import gramfold
from gramfold._base.errors import GramfoldWarning, UsageError, warn
from gramfold._base.progress import showing, step
from gramfold._base.recipe import whole_number
from gramfold._base.table import quoted
from gramfold._base.types import Array
from gramfold._engine.claim import WORK_FOLDER, Output, claimed_folder
from gramfold._engine.folder import Folder
from gramfold._engine.memory import check_memory
from gramfold._engine.urls import absolute
from gramfold._engine.workers import check_workers
from gramfold._engine.workspace import Workspace
from gramfold._model.model import Model, load
from gramfold._model.uses import CONTEXT_SCALE
from gramfold._text.readers.options import Reading, ReadingOptions
from gramfold._text.source import check_options
from gramfold._tools.compare import problems
from gramfold._tools.compare.axes import Poles, axes_table, axis_problems, make_axes
from gramfold._tools.compare.by import By, is_series
from gramfold._tools.compare.concordance import (
    Contexts,
    comparison_footprint,
    make_concordance,
    uses_frame,
)
from gramfold._tools.compare.contents import MOST_ROWS
from gramfold._tools.compare.copies import with_copies_marked
from gramfold._tools.compare.description import Subject, describe, described_words
from gramfold._tools.compare.frequency import counted_words, frequency_table
from gramfold._tools.compare.groups import (
    LEAST_TOTAL_USES,
    LEAST_UNITS,
    LEAST_USES,
    RUN,
    Design,
    Size,
    choose_words,
    count_uses,
    settle_design,
    with_safe_units,
)
from gramfold._tools.compare.metadata import (
    FILE,
    LINE,
    Input,
    Labelling,
    read_metadata,
    settle_dates,
)
from gramfold._tools.compare.problems import Problem
from gramfold._tools.compare.ranking import Ranked, rank_words, score_words
from gramfold._tools.compare.reading import Corpora, NamedCorpus, StoredText, read_text
from gramfold._tools.compare.result import Comparison
from gramfold._tools.compare.senses import senses_table
from gramfold._tools.compare.targets import Targets, WordSet
from gramfold._tools.outputs import Location, output_folder

Result = TypeVar("Result")
Cluster = Callable[[], AbstractContextManager[object]]
_RARE_WORDS = 50_000  # that a report lists, so that a search can say why it lacks them
_UNSHARED = (
    "cannot reach the folder for intermediate files ({error}); choose one that every worker "
    "sees, with -o or, in Python, with Dask's setting temporary-directory"
)


@dataclass(frozen=True)
class Question:
    words: list[str | WordSet] | None
    unit: str | None
    permutations: int
    seed: int
    by: list[str]
    metadata: Any  # a path, a table in memory, or None
    within: list[str]
    reference: str | None = None
    axes: Mapping[str, Poles] = field(default_factory=dict)


def texts_of(given: Any) -> list[str]:
    """One text, several, or none, as a list."""
    if given is None:
        return []
    is_one = isinstance(given, str) or not isinstance(given, Iterable)
    if isinstance(given, set | frozenset):  # its order differs from run to run
        given = sorted(map(str, given))
    return [str(given)] if is_one else list(map(str, given))


def words_of(given: Any) -> list[str | WordSet] | None:
    """From a word, a mapping from the names of sets to their members, or a list of both."""
    if given is None:
        return None
    found: list[str | WordSet] = []
    for item in [given] if isinstance(given, str | Mapping) else given:
        if not isinstance(item, Mapping):
            found.append(item)
            continue
        for name, members in item.items():
            # A Counter, say, has words as its keys, and nothing to compare in its values.
            has_members = isinstance(members, Iterable)
            found.append(_word_set(str(name), texts_of(members)) if has_members else name)
    return found


def parse_word(text: str) -> str | WordSet:
    """From the command line, where tax=tax,taxes is a set."""
    name, sign, members = text.partition("=")
    return _word_set(name, _split(members)) if sign and name.strip() else text


def _word_set(name: str, members: list[str]) -> WordSet:
    if not name.strip() or not members:
        raise UsageError(f"the set {quoted(name)} needs a name and words, as in tax=tax,taxes")
    return WordSet(name.strip(), members)


def axes_of(given: Any) -> dict[str, Poles]:
    if given is None:
        return {}
    form = 'give axes as in {"war or peace": (["war", "battle"], ["peace", "treaty"])}'
    if not isinstance(given, Mapping):
        raise UsageError(form)
    axes: dict[str, Poles] = {}
    for name, poles in given.items():
        is_pair = isinstance(poles, Sequence) and not isinstance(poles, str) and len(poles) == 2
        if not is_pair or not all(map(texts_of, poles)):
            raise UsageError(f"the axis {quoted(str(name))} needs two poles with words; {form}")
        axes[str(name)] = texts_of(poles[0]), texts_of(poles[1])
    return axes


def parse_axis(text: str) -> Poles:
    poles = list(map(_split, text.split(":")))
    if len(poles) != 2 or not all(poles):
        raise UsageError(f"`axis` {text} needs two poles with words, as in war,battle:peace,treaty")
    return poles[0], poles[1]


def _split(text: str) -> list[str]:
    return [word.strip() for word in text.split(",") if word.strip()]


class CompareJob:
    """Making one checks all that can be checked before the text is read.

    `options` say how to read it. Those that are not given are the model's.
    """

    def __init__(
        self,
        model: Model,
        corpora: Sequence[NamedCorpus],
        options: Mapping[str, Any],
        question: Question,
        output: Location | None = None,
    ) -> None:
        self._question, self._model = question, model
        self._permutations = whole_number("permutations", question.permutations)
        self._seed = whole_number("seed", question.seed, 0)
        self._lookup = self._model._word_layer("compare").words
        self._targets = Targets.of(self._model._vocabulary, question.words)
        self._axes = make_axes(question.axes, self._lookup)
        reading = Reading.of(options, self._model._contents.corpus.reading)
        self._labelling = _labelling(question, reading)
        has_table = isinstance(question.metadata, str | os.PathLike)
        tables = [absolute(question.metadata)] if has_table else []
        reports = [(Folder.at(output) / name).url for name in Comparison.FILES] if output else []
        self._corpora = Corpora(corpora, reading, [*tables, *reports])
        self._model_url = self._model._contents.location
        self._read = (*tables, *(file.url for file in self._corpora.files))
        self._output = output
        can_repeat = not any(isinstance(corpus, Iterator) for _, corpus in corpora)
        self._again = (model, corpora, options, question) if can_repeat else None
        self._warnings: list[str] = []
        self._unit = ""  # known once the text has been read

    @property
    def text_bytes(self) -> int:
        return sum(file.size for file in self._corpora.files)

    def run(self, cluster: Cluster = contextlib.nullcontext) -> Comparison:
        with self._claimed() as output:
            data = self._with_text(output, cluster, self._compare)
            find_uses = functools.partial(_uses_of, self._again, data["corpus"]["tokens"])
            comparison = Comparison(data, self._model_url, self._read, find_uses)
            if self._output is not None:
                comparison._write(output.staged)
        return comparison

    def uses(self, tokens: int) -> Any:
        """Those of the one word that the question names, if the corpus still has these tokens."""

        def collect(_: Workspace, text: StoredText, design: Design) -> Any:
            if sum(group.tokens for group in design.groups) != tokens:
                raise UsageError("the corpus has changed since it was compared; compare it again")
            targets, lookup = self._targets, self._lookup
            totals = count_uses(text, design.groups, design.sizes, targets).totals
            [target], contexts = targets.named or [], Contexts.of(totals, targets, lookup)
            return uses_frame(text, design, targets, target, contexts, lookup.dim)

        with self._claimed() as output, warnings.catch_warnings():
            warnings.simplefilter("ignore", GramfoldWarning)  # the comparison gave them
            return self._with_text(output, contextlib.nullcontext, collect)

    def _claimed(self) -> AbstractContextManager[Output]:
        if self._output is None:
            return _temporary_output()
        return output_folder(self._output, self._model_url, self._read, Comparison.FILES)

    def _with_text(
        self,
        output: Output,
        cluster: Cluster,
        work: Callable[[Workspace, StoredText, Design], Result],
    ) -> Result:
        rules, columns = self._model._vocabulary.rules, self._labelling.columns
        inputs = list(self._corpora.spooled(output.work / "spool", rules, columns))
        self._labelling = _settled(self._labelling, self._question.metadata, inputs)
        with cluster():
            lasting = {file.url: file.version for file in self._corpora.files if file.version}
            claim = output.claim
            resources = check_workers(lasting, claim, problem=_UNSHARED)
            check_memory([comparison_footprint(self._lookup, len(self._corpora.names))], resources)
            workspace = Workspace(output.work, claim, resources)
            return workspace.repairing(lambda: work(workspace, *self._design(workspace, inputs)))

    def _warn(self, found: Iterable[Problem]) -> None:
        for text, files in found:
            if text not in self._warnings:  # a repair starts anew
                self._warnings.append(text)
                warn(f"{text}: {files}" if files else text)

    def _design(self, workspace: Workspace, inputs: list[Input]) -> tuple[StoredText, Design]:
        labelling = self._labelling
        text = read_text(workspace, inputs, labelling, self._targets.words)
        check_options(self._corpora.sources, text.findings.notes)
        text.findings.notes.warn()
        self._warn(problems.label_problems(text.findings, labelling, inputs))
        if (unit := labelling.unit) is None:
            has_files = not any(each.file.lines for each in inputs)
            unit, text = with_safe_units(text, has_files)
        self._unit = unit
        name = "run of neighbouring lines or rows" if unit == RUN else unit
        name = f"value of {unit}" if labelling.unit_column else name
        text = with_copies_marked(workspace, text)
        return text, settle_design(text, labelling, self._corpora.names, name)

    def _compare(self, workspace: Workspace, text: StoredText, design: Design) -> dict[str, Any]:
        targets, vocabulary, groups = self._targets, self._model._vocabulary, design.groups
        asked = self._question.reference
        reference = None if asked is None else design.number_of(asked)
        check_memory([comparison_footprint(self._lookup, len(groups))], workspace.resources)
        with step("count"):
            counts = count_uses(text, groups, design.placement.cells, targets)
        self._warn(problems.group_problems(design, counts))
        self._warn(problems.stratum_problems(design))
        self._warn(problems.split_unit_problems(design, text.findings))
        self._warn(problems.confounding_problems(self._labelling.metadata, text.findings))
        self._warn(axis_problems(self._axes))

        choice = choose_words(counts, targets, len(vocabulary))
        contexts = Contexts.of(counts.totals, targets, self._lookup)
        concordance = make_concordance(
            workspace, text, design, targets, choice, contexts, self._seed
        )
        scores = score_words(workspace, concordance, choice, self._permutations)
        ranking = rank_words(choice, scores, targets, design)
        tested = [word for word in ranking if word.row["p"] is not None]
        self._warn(problems.unit_problems(design, len(tested)))

        by, names = self._labelling.by, [group.name for group in groups]
        is_ordered = is_series(by, names)
        has_order = is_ordered or by is None or (len(by.columns) == 1 and bool(by.expected))
        has_trajectory = reference is not None or (has_order and len(groups) > 2)
        weights = vocabulary.weights(CONTEXT_SCALE)
        subject = Subject(
            text, design, targets, choice, concordance, weights, has_trajectory, reference
        )
        described = described_words(tested, len(groups), targets.named is not None)
        numbers = {word.number for word in described}
        self._warn(_cut_short("frequency", counted_words(counts.totals, design, targets)[1]))
        placed = self._for_axes(tested, len(groups))
        return {
            **self._setting(design),
            "ordered": is_ordered,
            "reference": None if reference is None else names[reference],
            **self._vocabulary(counts.totals, choice.targets[: choice.tested]),
            "words": [word.row | {"described": word.number in numbers} for word in ranking],
            **describe(workspace, subject, described),
            "frequency": frequency_table(workspace, text, counts, design, targets, len(vocabulary)),
            "axes": axes_table(workspace, subject, self._model, contexts, self._axes, placed),
            "senses": senses_table(workspace, subject, self._model, tested),
            "warnings": self._warnings,
        }

    def _for_axes(self, tested: list[Ranked], groups: int) -> list[Ranked]:
        """As many of the commonest words as the table has room for."""
        most = MOST_ROWS // (groups * len(self._axes)) if self._axes else len(tested)
        common = sorted(tested, key=lambda word: -sum(word.row["uses"]))
        self._warn(_cut_short("axes", len(common[most:])))
        return sorted(common[:most], key=lambda word: word.row["rank"])

    def _setting(self, design: Design) -> dict[str, Any]:
        """What was asked, and of which text. Others will read it, so it names no folder."""
        labelling, groups, rules = self._labelling, design.groups, self._model._vocabulary.rules
        size, has_files = sum(design.sizes.values(), Size()), bool(self._corpora.files)
        return {
            "version": gramfold.__version__,
            "model": os.path.basename(self._model.name),
            "text_rules": {"tokenizer": rules.tokenizer, "keep_case": rules.keep_case},
            "corpus": {
                "files": len({label.file for label in design.sizes}) * has_files,
                "tokens": sum(group.tokens for group in groups),
                "units": sum(group.units for group in groups),
                "copies": size.copies,
                "copied_tokens": size.copied_tokens,
                "tested_files": len({label.file for label in design.placement.cells}) * has_files,
                "tested_tokens": sum(group.tested_tokens for group in groups),
                "tested_units": sum(group.tested_units for group in groups),
            },
            "by": labelling.by and str(labelling.by),
            "by_columns": labelling.by.columns if labelling.by else [],
            "within": self._question.within,
            "unit": self._unit,
            "unit_name": design.unit,
            "unit_is_default": labelling.unit is None,
            "permutations": self._permutations,
            "seed": self._seed,
            "groups": [{k: v for k, v in vars(g).items() if k != "key"} for g in groups],
            "strata": [each._asdict() for each in design.strata] if labelling.within else [],
            "poles": {axis.name: axis.poles for axis in self._axes},
            "limits": {"uses": LEAST_USES, "units": LEAST_UNITS, "total_uses": LEAST_TOTAL_USES},
        }

    def _vocabulary(self, totals: Array, tested: Array) -> dict[str, Any]:
        """What the named sets matched, or else which words were too rare."""
        targets, matched = self._targets, {}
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


def _cut_short(table: str, words: int) -> Iterator[Problem]:
    if words:
        yield Problem(
            f"the table of {table} would have over {MOST_ROWS:,} rows, so it leaves out the "
            f"{words:,} rarest words; name those that you need with `words`, or make fewer groups"
        )


def _labelling(question: Question, reading: Reading) -> Labelling:
    by = By.parse(question.by) if question.by else None
    within = By.parse(question.within, "within") if question.within else None
    unit = (question.unit or "").strip() or None
    unit = unit.lower() if unit and unit.lower() in (LINE, FILE) else unit
    labelling = Labelling(by, within, unit, reading)
    if question.metadata is not None and not labelling.columns:
        raise UsageError(
            "`metadata` has no use here; name one of its columns with `by`, `within` or `unit`"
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
    again: tuple[Model, Sequence[NamedCorpus], Any, Question] | None, tokens: int, word: str
) -> Any:
    if again is None:
        raise UsageError(
            "the uses are found by reading the corpus again, and an iterator can be read only "
            "once; give compare a list or files"
        )
    model, corpora, options, question = again
    sets = {each.name: each for each in question.words or () if isinstance(each, WordSet)}
    question = dataclasses.replace(question, words=[sets.get(word, word)], axes={})
    return CompareJob(model, corpora, options, question).uses(tokens)


def compare(
    model: Model | Location,
    groups: Any,
    words: Iterable[Any] | Mapping[str, Iterable[str]] | None = None,
    unit: str | None = None,
    permutations: int = 999,
    seed: int = 0,
    *,
    by: str | Sequence[str] | None = None,
    metadata: Any = None,
    within: str | Sequence[str] | None = None,
    reference: str | None = None,
    axes: Mapping[str, tuple[Sequence[str], Sequence[str]]] | None = None,
    progress: bool | None = None,
    **reading: Unpack[ReadingOptions],
) -> Comparison:
    """Find the words that groups of text use differently, on the active Dask client or on threads.

    Parameters
    ----------
    model : one model with word vectors for all the groups, or its store or portable file.
    groups : a mapping from each group's name to its corpus, in any form that `build` takes.
        With `by`, it is one corpus.
    words : the words or phrases to compare; by default every word with enough uses. A pattern
        such as "immigra*" counts as one word, and so does each set of {"tax": ["tax", "taxes"]}.
    unit : what is independent: "line", "file", or a column such as the speaker. By default it is
        the file if the groups have enough files, and otherwise a long run of lines or rows.
    permutations : how often the units are shuffled. A word that stands out gets more.
    seed : for the permutations and the samples.
    by : the column that makes the groups, as "party", "party=Whig,Democratic", "year:1900"
        (before and from 1900) or "year/10" (decades). Several are crossed.
    metadata : a table with a row for each file, which holds columns for `by`, `within` or `unit`.
    within : what to control for, written as `by` is. Groups are compared only inside its strata.
    reference : the group that the curves of change start from.
    axes : named pairs of poles, such as {"war or peace": (["war", "battle"], ["peace"])}. Each
        word gets a position between them in each group; it is positive towards the first.
    progress : show the steps on stderr; by default in a terminal or a notebook.
    **reading : how to read files, as in `build`; by default as the model's own text was read.

    Returns
    -------
    A result that prints its main tables. `to_pandas` gives each table, and `save` writes a report.
    """
    by = texts_of(by)
    if not by and not isinstance(groups, Mapping):
        raise UsageError(
            'give the groups as a mapping, such as {"early": corpus, "late": corpus}, or give one '
            "corpus and name the column that divides it with `by`"
        )
    if by and isinstance(groups, Mapping):
        raise UsageError(
            "the groups come from a mapping or from `by`, not from both; leave one out"
        )
    corpora = [(None, groups)] if by else [(str(name), each) for name, each in groups.items()]
    question = Question(
        words=words_of(words),
        unit=None if unit is None else str(unit),
        permutations=permutations,
        seed=seed,
        by=by,
        metadata=metadata,
        within=texts_of(within),
        reference=None if reference is None else str(reference),
        axes=axes_of(axes),
    )
    with showing(progress):
        return CompareJob(load(model), corpora, reading, question).run()
