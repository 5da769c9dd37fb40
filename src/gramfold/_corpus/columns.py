"""Which column of a table holds the text."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from gramfold._corpus.reading import AS_PLAIN_TEXT
from gramfold._errors import UsageError, suggestion
from gramfold._tokens.rules import unspaced_characters


def is_prose(cells: Sequence[Any]) -> bool:
    """Whether cells hold running text: more than three words each, on average."""
    texts = [" ".join(map(str, cell)) if isinstance(cell, list) else cell for cell in cells]
    texts = [text[:1000] for text in texts if isinstance(text, str) and text.strip()]
    words = sum(
        sum(bool(re.search(r"[^\W\d_]", word)) for word in text.split())
        + unspaced_characters(text) / 2
        for text in texts
    )
    return words > 3 * len(texts)


def find_column(wanted: str, names: Sequence[str]) -> str | None:
    if wanted in names:
        return wanted
    alike = [name for name in names if name.strip().lower() == wanted.strip().lower()]
    return alike[0] if len(alike) == 1 else None


def label_column(names: Sequence[str]) -> str | None:
    """The column by which people would know a row."""
    found = (find_column(each, names) for each in ("id", "doc_id", "title", "name"))
    return next(filter(None, found), None)


def named_column(wanted: str, names: Sequence[str], name: str) -> str:
    if (found := find_column(wanted, names)) is None:
        close, listed = suggestion(wanted, names), ", ".join(repr(each[:40]) for each in names)
        raise UsageError(f"{name} has no column {wanted!r}{close}; its columns are {listed}")
    return found


def text_column(samples: Mapping[str, Sequence[Any]], field: str | None, name: str) -> str:
    """The column that was asked for, or the evident one."""
    if field is not None or find_column("text", list(samples)):
        return named_column(field or "text", list(samples), name)
    prose = [each for each in samples if is_prose(samples[each])]
    if len(prose) != 1:
        raise UsageError(
            f"{name}: it is not evident which column holds the text; leave the file out with "
            f"--exclude if it is no part of the corpus, or else choose one of "
            f"{', '.join(repr(each[:40]) for each in samples)} with --text-field "
            f"(if it is no table, {AS_PLAIN_TEXT})"
        )
    return prose[0]
