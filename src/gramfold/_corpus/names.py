"""What a file's name says. The answers are the same on every system."""

import fnmatch
import os
import posixpath
import re
import unicodedata
from collections.abc import Iterable, Sequence

from gramfold._corpus.reading import Notes
from gramfold._errors import printable, without_credentials

_HIDDEN = re.compile(
    r"(^|/)\.(?!\.?(/|$))"
    r"|(^|/)(__MACOSX|Icon\r|(?i:desktop\.ini|thumbs\.db|\$recycle\.bin))(/|$)"
    r"|(^|/)~\$[^/]*$"  # Office's mark of an open document
)
_TABLE = re.compile(r"(?i)\.(parquet|arrow|feather|jsonl?|ndjson|[ct]sv|conllu)(\.\w{2,4})?$")
_BOOKKEEPING = re.compile(  # of Spark and of Hugging Face
    r"(^|/)(_temporary/|_delta_log/|_spark_metadata/|_(committed|started)_\d+$"
    r"|(_SUCCESS|_(common_)?metadata|(dataset_(infos?|dict)|state)\.json|cache-\w+\.arrow)$)"
)
DOCUMENTATION = re.compile(r"(?i)(^|[/:])(readme|licen[cs]e|copying|citation|changelog)\b[^/]*$")


def slashed(path: str) -> str:
    return path.replace(os.sep, "/")


def neutral_path(path: str) -> str:
    """For sorting and matching: with forward slashes, and with the accents composed."""
    return unicodedata.normalize("NFC", path.replace("\\", "/"))


def escaped(name: str) -> str:
    """A name that can neither start a new line nor steer a terminal."""
    return re.sub("[\t\n\u2028\u2029]", lambda found: ascii(found[0])[1:-1], printable(name))


def shown_name(url: str) -> str:
    """The name of a file that was found in a folder, for messages and results."""
    here = slashed(os.getcwd()).rstrip("/") + "/"
    return escaped(without_credentials(slashed(url).removeprefix(here) if here != "/" else url))


def folder_name(path: str, column: str) -> str | None:
    """The folder that holds a file for the column `folder`, the one above it for `folder2`, and so
    on. An archive counts as a folder. None for any other column."""
    if not (path and (found := re.fullmatch(r"(?i)folder([1-9]?)", column.strip()))):
        return None
    *folders, _ = re.split(
        r"/|(?<=\.\w\w):|(?<=\.\w{3}):|(?<=\.\w{4}):", neutral_path(without_credentials(path))
    )
    height = int(found[1] or 1)
    return escaped(folders[-height]) if height <= len(folders) else ""


def is_hidden(path: str) -> bool:
    return bool(_HIDDEN.search(neutral_path(path)))


def has_tables(paths: Iterable[str]) -> bool:
    return any(
        _TABLE.search(path) and not _BOOKKEEPING.search(path) for path in map(neutral_path, paths)
    )


def is_excluded(name: str, path: str, exclude: Sequence[str], notes: Notes) -> bool:
    """`path` is the end of `name` that lies in the given folder or archive."""
    hits = []
    for pattern in exclude:
        tail = posixpath.normpath(neutral_path(pattern).replace(":", "/")).strip("/")
        place = neutral_path(name).replace(":", "/") if "/" in tail else neutral_path(path)
        if fnmatch.fnmatchcase(re.sub("/+", "/", f"/{place}/"), f"*/{tail}/*"):
            hits.append(pattern)
    notes.merge({f"excluded: {pattern}": (1, []) for pattern in hits})
    return bool(hits)


def is_about_data(name: str, path: str, beside_tables: bool, notes: Notes) -> bool:
    """Whether a file only accompanies a data set. Among plain text, a README is text too."""
    path = neutral_path(path)
    is_document = beside_tables and DOCUMENTATION.search(path) and not _TABLE.search(path)
    if found := bool(is_document or _BOOKKEEPING.search(path)):
        notes.add("not data", shown_name(name))
    return found
