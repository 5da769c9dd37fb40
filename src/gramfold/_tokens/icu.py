"""Words in the scripts that are written without spaces, from the dictionaries of ICU."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any

import regex

from gramfold._errors import UsageError, missing_extra, warn

_SCRIPTS = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}ー〆"
# The common Chinese characters come first only because a range is quicker to test than a script.
_LETTER = rf"[\u4e00-\u9fff[[{_SCRIPTS}]&&[\p{{L}}\p{{M}}\p{{Nl}}]]]"
_CLAUSE_ENDS = [mark.encode() for mark in "，。、；：“”"]
_LONGEST_RUN = 2000  # ICU's time grows faster than a run's length
_STAND_IN = "\ufdd1"  # for a run. Unicode reserves it for a program's own use


@functools.cache
def _run_pattern() -> "regex.Pattern[str]":
    return regex.compile(rf"(?V1)({_LETTER}{{1,{_LONGEST_RUN}}}+\p{{M}}*+)")


def _icu() -> Any:
    try:
        import icu4py.breakers
    except ImportError:
        raise UsageError(missing_extra("the tokeniser icu", "icu")) from None
    return icu4py


def split_unspaced(text: str, split_others: Callable[[str], str]) -> str:
    """Put spaces between tokens: by ICU in the runs of such a script, and elsewhere as given."""
    text = text.replace(_STAND_IN, "\ufffd")
    parts = _run_pattern().split(text, concurrent=False)  # the runs are at the odd places
    if len(parts) > 1:
        words = _icu().breakers.WordBreaker("\n".join(parts[1::2]), "")
        parts[1::2] = " ".join(words).split(" \n ")
    parts[::2] = split_others(_STAND_IN.join(parts[::2])).split(_STAND_IN)
    return "".join(parts)


def with_clauses_apart(text: bytes) -> bytes:
    """The same tokens. Between spaces, a clause that recurs needs to be split only once."""
    for mark in _CLAUSE_ENDS:
        text = text.replace(mark, b" " + mark + b" ")
    return text


def has_unspaced_script(word: str) -> bool:
    return bool(_run_pattern().search(word))


def breaker_version(tokenizer: str) -> dict[str, str]:
    """For a model's record and its stage keys: ICU's dictionaries change between versions."""
    return {"icu": _icu().icu_version} if tokenizer == "icu" else {}


def check_breaker_version(recorded: Any) -> None:
    """`recorded` are a model's versions. Its stored vectors can be used without ICU."""
    if not (isinstance(recorded, dict) and "icu" in recorded):
        return
    with contextlib.suppress(UsageError):
        if recorded["icu"] != (installed := _icu().icu_version):
            warn(
                f"the model's text was split by ICU {recorded['icu']!s:.20}, but ICU {installed} "
                "is installed, so a few words of new text may be split differently"
            )
