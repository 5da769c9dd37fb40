"""The options of a read, its limits, what it has to tell the user, and the values of cells."""

import codecs
import dataclasses
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, TypedDict

from gramfold._base.errors import UsageError, warn
from gramfold._base.recipe import one_of
from gramfold._engine.local import for_shell

MAX_RECORD_CHARACTERS = 20_000_000
HEAD_BYTES = 2**16
CHUNK_BYTES = 2**20
NO_COLUMN = "none"  # as the text field, it asks for plain text whatever a file looks like
AS_PLAIN_TEXT = f"`text_field='{NO_COLUMN}'` reads it as plain text"

# As R, pandas, Excel and databases write a missing value.
MISSING_WORDS = frozenset(["NA", "#N/A", "N/A", "n/a", "NaN", "nan", "<NA>", "NaT", "NULL"])

Numbered = Iterator[tuple[int, str]]  # each record after the number by which it is cited


class ReadingOptions(TypedDict, total=False):
    """The keywords of every function that reads text. None means that one is not given."""

    encoding: str | None
    errors: str | None
    text_field: str | Sequence[str] | None
    exclude: str | Sequence[str] | None
    drop: str | Sequence[str] | None
    paragraphs: bool | None


OPTIONS = tuple(ReadingOptions.__annotations__)


@dataclasses.dataclass(frozen=True)
class Reading:
    """How text is read: the options, checked and in one spelling."""

    encoding: str | None = None
    errors: str = "strict"
    text_field: Any = None  # None, a name, or a list if there are several
    exclude: Sequence[str] = ()
    drop: Sequence[str] = ()
    paragraphs: bool | None = None  # None joins the files that are recognised as wrapped prose
    # The options that come from a model or an index, and so need not apply to this text.
    inherited: frozenset[str] = dataclasses.field(default=frozenset(), compare=False)

    def __post_init__(self) -> None:
        one_of("errors", self.errors, ("strict", "replace"))
        if not isinstance(self.paragraphs, bool | None):
            raise UsageError(f"`paragraphs` must be True, False or None, not {self.paragraphs!r}")
        for option, given in (("exclude", self.exclude), ("drop", self.drop)):
            if not all(isinstance(each, str) for each in _listed(given)):
                raise UsageError(f"`{option}` must be a pattern or a list of them, not {given!r}")
        columns = list(dict.fromkeys(map(str, _listed(self.text_field))))
        vars(self).update(  # the way to settle the fields of a frozen class
            encoding=codec_name(self.encoding) if self.encoding else None,
            text_field=columns if len(columns) > 1 else next(iter(columns), None),
            exclude=_listed(self.exclude),
            drop=_listed(self.drop),
        )

    @classmethod
    def of(
        cls, options: Mapping[str, Any], stored: "Mapping[str, Any] | Reading | None" = None
    ) -> "Reading":
        """The given options, and the others from `stored`: a `record`, perhaps among other keys."""
        if unknown := [key for key in options if key not in OPTIONS]:
            raise TypeError(f"unexpected keyword argument {unknown[0]!r}")
        given = {key: value for key, value in options.items() if value is not None}
        record = stored.record() if isinstance(stored, Reading) else stored or {}
        rest = {key: record[key] for key in OPTIONS if key in record and key not in given}
        return cls(**given, **rest, inherited=frozenset(rest))

    def record(self) -> dict[str, Any]:
        """As a model or an index stores it, and as it enters a stage's key."""
        return {key: getattr(self, key) for key in OPTIONS}

    def differences(self, stored: Mapping[str, Any]) -> list[str]:
        old, new = self.of({}, stored).record(), self.record()
        asked = [key for key in OPTIONS if key != "paragraphs" or self.paragraphs is not None]
        return [f"{key} is {old[key]!r}, not {new[key]!r}" for key in asked if old[key] != new[key]]

    @property
    def text_columns(self) -> list[str]:
        """The columns that `text_field` names."""
        return _listed(self.text_field)

    @property
    def heading(self) -> str:
        """A name that a table's header is likely to hold."""
        return next(iter(self.text_columns), "text")


def codec_name(encoding: str) -> str:
    try:
        "a".encode(encoding)  # also refuses codecs that are not for text
    except (LookupError, TypeError, UnicodeError):
        raise UsageError(f"unknown encoding {encoding!r}; try utf-8, utf-16 or cp1251") from None
    return codecs.lookup(encoding).name.removesuffix("-sig")


def _listed(given: Any) -> list[Any]:
    """An empty value is none, so that a flag can set aside those of a model."""
    values = given if isinstance(given, list | tuple) else [given]
    return [each for each in values if each not in (None, "")]


class NotTextError(UsageError):
    """Refused when the user named the file; skipped when it only lies in a folder or archive."""


class ForeignError(NotTextError):
    """The file is of a kind that holds no text, so nobody needs to be told why it is skipped."""


_WORDING = {
    "guessed": "not UTF-8, so read as {detail} (if that is wrong, pass `encoding`): {names}",
    "replaced": "replaced {count:,} undecodable byte(s) with U+FFFD in {names}",
    "skipped": "skipped {count:,} file(s) that are not text: {names}{reasons}",
    "no words": "there is no text in {names}; a scan needs text recognition (OCR) first",
    "scanned pages": "most pages of {names} have no text; a scan needs text recognition (OCR)",
    "unmapped": (
        "left out the text of {count:,} page(s) of {names}, where the font does not say which "
        "letters it draws; such a file needs text recognition (OCR)"
    ),
    "included": "{names} includes a file that cannot be read; open it in Word and save it again",
    "error cells": "read {count:,} cell(s) with an error such as #REF! as missing in {names}",
    "formulas": "read {count:,} formula(s) without a saved value as missing; save {names} in Excel",
    "not data": "skipped {count:,} file(s) that accompany a corpus but are not its text: {names}",
    "no text": "read {count:,} record(s) without the text column as empty in {names}",
    "NA": "read {count:,} bare NA as missing text, as R writes it (quote it to keep it): {names}",
    "header": (
        "it is not certain whether the table has a header, and its text is read from {names}; "
        "settle it with `text_field`: the column's name, or without a header its number"
    ),
    "second header": "{names} looks like a second header, but is read as text; delete it if it is",
    "totals": "{names} looks like a row of totals, but is read as text; delete it if it is",
    "not prose": "much of {names} is not prose, and its {detail}",
}
_SUMMARY = {
    "joined": "joined wrapped lines in {:,} file(s)",
    "licence": "left out Project Gutenberg's licence in {:,} file(s)",
    "captions": "left out the times and repeats of captions in {:,} file(s)",
    "tags": "left out HTML tags in {:,} file(s)",
}


class Notes:
    """What was met while reading. Notes add up across tasks, into one warning of each kind."""

    def __init__(self, parts: Iterable[dict[str, Any]] = ()) -> None:
        """`parts` are the `kinds` of other notes."""
        self.kinds: dict[str, tuple[int, list[str]]] = {}  # a kind may end in ": detail"
        for part in parts:
            self.merge(part)

    def add(self, kind: str, name: str = "", count: int = 1) -> None:
        self.merge({kind: (count, [name])})

    def merge(self, kinds: dict[str, tuple[int, list[str]]]) -> None:
        for kind, (count, names) in kinds.items():
            total, known = self.kinds.get(kind, (0, []))
            self.kinds[kind] = total + count, list(dict.fromkeys([*known, *names]))[:6]

    def summary(self) -> str:
        """What was done to the text unasked, in one line; empty if nothing was."""
        met = [kind for kind in _SUMMARY if kind in self.kinds]
        return "; ".join(_SUMMARY[kind].format(self.kinds[kind][0]) for kind in met)

    def warn_of_empty_rows(self) -> None:
        """Only for an output that has a row for each record: elsewhere they make no difference."""
        count, names = self.kinds.get("empty rows", (0, []))
        if count:
            warn(f"{count:,} row(s) of {', '.join(names)} are empty throughout, and give zeros")

    def warn(self) -> None:
        reasons = "".join(f". {why}" for why in self.kinds.get("why skipped", (0, []))[1][:2])
        for full_kind, (count, names) in self.kinds.items():
            kind, _, detail = full_kind.partition(": ")
            listed = ", ".join(names[:5]) + (" and more" if len(names) > 5 else "")
            if kind in _WORDING:
                fields = {"count": count, "names": listed, "detail": detail, "reasons": reasons}
                warn(_WORDING[kind].format(**fields))
            elif kind == "dropped" and not count:
                warn(f"`drop` {for_shell(detail)} matches nothing in {listed}")
        kinds = [kind for kind in self.kinds if kind.startswith("from: ")]
        if len(kinds) > 1:
            listed = ", ".join(f"{x.removeprefix('from: ')} {self.kinds[x][1][0]}" for x in kinds)
            remedy = "`text_field` names one column, and `exclude` leaves files out"
            warn(f"the text comes from different kinds of places ({listed:.500}); {remedy}")


@dataclasses.dataclass
class Origin:
    """A file, an archive's member or Python's lines: its name, its options, and its notes."""

    name: str
    reading: Reading = dataclasses.field(default_factory=Reading)
    notes: Notes = dataclasses.field(default_factory=Notes)
    named: bool = True  # given by the user, rather than found in a folder or archive
    numbering: str = "line"  # what a record is cited by: "line", "row", "page" or "paragraph"
    path: str = ""  # the name with all its folders
    file_size: int = 0  # of the outermost file, as it is stored; 0 where it is not known

    def note(self, kind: str, count: int = 1) -> None:
        self.notes.add(kind, self.name, count)

    def skip(self, error: UsageError) -> None:
        """Pass over what cannot be read, unless the user asked for this very file."""
        if self.named:
            raise error
        self.note("skipped")
        if not isinstance(error, ForeignError):
            self.notes.add("why skipped", str(error))

    def fault(self, line: int, problem: str) -> UsageError:
        return UsageError(f"{self.name}, {self.numbering} {line}: {problem}")

    def check_length(self, line: int, characters: int) -> None:
        if characters > MAX_RECORD_CHARACTERS:
            limit = f"{MAX_RECORD_CHARACTERS:,} characters"
            raise self.fault(line, f"a record is longer than {limit}; split it")

    def check_unpacked(self, size: int, remedy: str, times: int = 100) -> None:
        """Refuse a file that packs better than any real text. 100 is for what is held at once."""
        if size > max(2**28, times * self.file_size):
            problem = f"unpacks to over {times:,} times its size, as no real text does"
            raise UsageError(f"{self.name} {problem}; {remedy}")


class Unquoted(str):
    """One of the `MISSING_WORDS`, written without the quotes that would make it a text."""


class Merged(str):
    """The value of a merged cell, in a row below its first."""


def unquoted(value: Any) -> str:
    """The text of a cell that had no quotes around it."""
    text = value if isinstance(value, str) else cell_text(value)
    return Unquoted(text) if text in MISSING_WORDS else text


def is_null(value: Any) -> bool:
    """None, or the missing value of NumPy or pandas."""
    return value is None or (not isinstance(value, str) and str(value) in ("nan", "<NA>", "NaT"))


def cell_text(value: Any) -> str:
    if isinstance(value, str):
        return value if isinstance(value, Unquoted) else value.strip()
    if isinstance(value, float) and value.is_integer() and abs(value) < 2**53:
        return str(int(value))  # a column of whole numbers turns into floats once one is missing
    return "" if is_null(value) else str(value).strip()


def label_text(value: Any) -> str:
    """As `cell_text`, but empty for a word that stands for a missing value."""
    return "" if isinstance(value, Unquoted) else cell_text(value)
