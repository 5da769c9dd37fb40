"""Store the part of a corpus that a model lacks, and say what was left out or comes twice."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from gramfold import _progress
from gramfold._corpus.files import File, file_at
from gramfold._corpus.reader import read_file
from gramfold._corpus.reading import Notes, Reading
from gramfold._engine.blocks import task
from gramfold._engine.execute import compute
from gramfold._engine.stage import Stage
from gramfold._engine.workspace import Workspace
from gramfold._errors import UsageError, warn
from gramfold._files.folder import Folder
from gramfold._text.ids import is_format_1, places_of
from gramfold._text.segment import segment_stage
from gramfold._text.survey import Corpus, survey
from gramfold._tokens.rules import TextRules
from gramfold._types import Array
from gramfold._update.passages import held_places
from gramfold._update.records import KnownStart, held_runs, known_starts, sampled_records

# Shares of text that the model holds already. Quotations and stock phrases stay below the first.
_NOTABLE_OVERLAP, _REFUSED_OVERLAP = 0.1, 0.5
_SAMPLED_RECORDS = 20_000
_LEAST_TELLING_TOKENS = 5  # shorter lines, such as greetings, may come again in any text
_NAMED = 5  # files in a warning


class _HeldLines(NamedTuple):
    """A sample of the distinct new records that the model holds too."""

    lengths: Array
    share: float  # of all records that were sampled

    def tokens(self, least_length: int) -> float:
        return float(self.lengths[self.lengths >= least_length].sum() / self.share)


class NewText(NamedTuple):
    corpus: Corpus
    segment: Stage
    held_lines: _HeldLines


def without_held_files(corpus: Corpus, segments: Sequence[Stage], is_inherited: bool) -> Corpus:
    """The files whose bytes no segment has seen. `is_inherited` says that no option was given."""
    field_of: dict[str, set[str | None]] = {}
    for segment in (each for each in segments if not is_format_1(each)):
        for fingerprint in segment.array("file_fingerprints")[:]:
            field_of.setdefault(fingerprint, set()).add(segment.record["parameters"]["text_field"])
    read_as = [field_of.get(each) for each in corpus.file_fingerprints]
    files = list(zip(corpus.files, read_as, strict=True))
    new = [file for file, fields in files if not fields]
    field = None if is_inherited else corpus.reading.text_field
    other_column = [file for file, fields in files if field and fields and field not in fields]
    if len(corpus.files) in (len(new), len(other_column)):
        return corpus
    warn_of_skipped([file for file, fields in files if fields], is_all=not new)
    if other_column:
        warn(
            f"the model holds {_names(other_column)} as read with another --text-field; to add "
            f"the column {field!r} too, give only such files"
        )
    return survey(new, corpus.reading)


def warn_of_skipped(files: Sequence[File], is_all: bool) -> None:
    outcome = "; there is nothing to add" if is_all else ""
    warn(f"skipped {len(files):,} file(s) that the model already holds: {_names(files)}{outcome}")


def _names(files: Sequence[File]) -> str:
    return ", ".join(file.name for file in files[:_NAMED]) + " and more" * (len(files) > _NAMED)


def store_new_text(
    workspace: Workspace, corpus: Corpus, rules: TextRules, segments: Sequence[Stage]
) -> NewText | None:
    """A segment without the starts of files that `segments` hold, or None if nothing is left."""
    segments = [each for each in segments if not is_format_1(each)]
    segment = segment_stage(workspace, corpus, rules)
    with _progress.step("look for held files"):
        runs, held_lines = _held_records(segment, segments)
        [starts] = compute([task(known_starts, segment, runs)])
    if not starts:
        return NewText(corpus, segment, held_lines)
    corpus = _without_starts(corpus, starts, workspace.root / "scratch" / "spool")
    if not corpus.files:
        return None
    segment = segment_stage(workspace, corpus, rules)
    return NewText(corpus, segment, _held_records(segment, segments)[1])


def _held_records(segment: Stage, segments: Sequence[Stage]) -> tuple[Array, _HeldLines]:
    """The hashes of the held files, and the lines that the new segment shares with them."""
    share = min(1.0, _SAMPLED_RECORDS / int(segment.array("file_records")[:].sum()))
    [sample] = compute([task(sampled_records, segment, share)])
    held = compute([task(held_runs, each, sample.hashes) for each in segments])
    nothing = sample.hashes[:0]
    runs = np.unique(np.concatenate([nothing, *(each.hashes for each in held)]))
    is_held = np.isin(sample.hashes, np.concatenate([nothing, *(each.found for each in held)]))
    return runs, _HeldLines(sample.tokens[is_held], share)


def _without_starts(corpus: Corpus, starts: dict[int, KnownStart], spool: Folder) -> Corpus:
    whole = {at: corpus.files[at] for at, start in starts.items() if start.is_whole}
    grown = {at: corpus.files[at] for at in starts if at not in whole}
    if whole:
        warn_of_skipped(list(whole.values()), is_all=len(whole) == len(corpus.files))
    if grown:
        warn(f"the model holds the start of {_names(list(grown.values()))}; added only the rest")
    tasks = [
        task(_spool_rest, file, corpus.reading, starts[at].records, spool / f"rest-{at}")
        for at, file in grown.items()
    ]
    rests = dict(zip(grown, compute(tasks), strict=True))
    files = [rests.get(at, file) for at, file in enumerate(corpus.files) if at not in whole]
    return survey(files, corpus.reading)


def _spool_rest(file: File, reading: Reading, held: int, place: Folder) -> File:
    with place.parent.writing(place.name) as stream:
        for piece in _after_records(read_file(file, reading, Notes()), held):
            stream.write(piece)
    return file_at(place.url, file.name, lines=True)


def _after_records(pieces: Iterable[bytes], count: int) -> Iterator[bytes]:
    for piece in pieces:
        *passed, rest = piece.split(b"\n", count)
        count -= len(passed)
        if not count:
            yield rest


def check_overlap(workspace: Workspace, new: NewText, vocabulary: Stage) -> None:
    """Refuse new text of which much would be counted twice, and warn of less."""
    with _progress.step("look for held passages"):
        in_passages = held_places(new.segment, vocabulary, workspace.resources.budget)
    places = len(new.segment.array("ids"))
    surely_held = max(in_passages, new.held_lines.tokens(_LEAST_TELLING_TOKENS))
    share = min(max(in_passages, new.held_lines.tokens(2)) / places, 1)
    if surely_held >= _REFUSED_OVERLAP * min(places, places_of(vocabulary)):
        raise UsageError(
            f"the model already holds about {share:.0%} of this text, which would be counted "
            "twice. A file may have been edited, or mixed with others; give only the new part, "
            "or build a new model from all the text"
        )
    if share >= _NOTABLE_OVERLAP:
        warn(f"about {share:.0%} of the new text repeats passages that the model already holds")
