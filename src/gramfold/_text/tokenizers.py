"""Case variants: the words of a vocabulary that differ only in letter case.

The text rules: the one function that turns text into tokens, for building and for queries.

Words in the scripts that are written without spaces, from the dictionaries of ICU.

The marks in a stream of word ids.
"""

import contextlib
import functools
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import regex

from gramfold._base.errors import UsageError, missing_extra, warn
from gramfold._base.types import Array

LINE_END = -1
UNKNOWN = -2  # a word outside the vocabulary; it keeps its place in the line
INNER_BREAK = -3  # a line end inside a record, such as a quoted newline in a CSV cell

_SCRIPTS = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}ー〆"
# The common Chinese characters come first only because a range is quicker to test than a script.
_UNSPACED_LETTER = rf"[\u4e00-\u9fff[[{_SCRIPTS}]&&[\p{{L}}\p{{M}}\p{{Nl}}]]]"
_CLAUSE_ENDS = [mark.encode() for mark in "，。、；：“”"]
_LONGEST_RUN = 2000  # ICU's time grows faster than a run's length
_STAND_IN = "\ufdd1"  # for a run. Unicode reserves it for a program's own use

# Unicode's White_Space property; str.split would also split on U+001C to U+001F.
WHITE_SPACE = (
    "\t\n\v\f\r \x85\xa0\u1680\u2000\u2001\u2002\u2003\u2004\u2005\u2006\u2007\u2008\u2009"
    "\u200a\u2028\u2029\u202f\u205f\u3000"
)
# The reader puts this before each token that a file gives ready-made. No text holds the pair:
# Unicode reserves the first for a program's own use, and the second is a byte-order mark.
READY_MADE = "\ufdd0\ufeff"
_WORD = r"[\p{L}\p{M}\p{N}]"
_VISIBLE = r"[^\p{Cc}\p{Cf} ]"

# The parts of `prose`. U+FE0E and U+FE0F only choose how the symbol before them is drawn.
_LETTER = r"[\p{L}\p{M}\p{N}--\ufe0e\ufe0f\u20e3]"
_JOINER = r"(?:['\-\u2010\u2011\u05f3\u05f4]|_++|(?<=[lL])·)"
_PROSE_WORD = rf"{_LETTER}++(?:[\u200c\u200d]*+{_JOINER}?{_LETTER}++)*+"
_AT_HOST = r"@[a-zA-Z0-9\-]++(?:\.[a-zA-Z0-9\-]++)++"
_URL_END = rf"(?:{_LETTER}|[/=_#%&+~@$\-]|\([\w%,.'\-]*+\))"
_PICTURE = r"\p{Extended_Pictographic}[\ufe0e\ufe0f\p{Emoji_Modifier}\U000e0020-\U000e007f]*+"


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


def _prose_pattern(word: str) -> str:
    tokens = (
        r"\n",
        rf"(?:(?i:https?|ftp)://|(?i:www)\.)(?:[.,;:!?*']*+{_URL_END})++",  # without a final stop
        r"[0-9#*]\ufe0f?\u20e3|ℹ\ufe0f",  # the emoji that begin like a word or a hashtag
        rf"{word}(?:(?:[.+]{_PROSE_WORD}){{0,4}}+{_AT_HOST})?",  # a word, or an e-mail address
        rf"#(?=[\d_]*+\p{{L}})(?:{_LETTER}|[_\u200c])++",
        rf"@(?:{_LETTER}|_)++(?:{_AT_HOST})?",
        rf"{_PICTURE}(?:\u200d{_PICTURE})*+|\p{{Regional_Indicator}}{{2}}",
        r"[^\p{Cc}\p{Cf} \ufe0e\ufe0f]",
    )
    return "(?V1)" + "|".join(tokens)


# `icu` also keeps 3,5 and 1.000 whole, and German's Bürger*innen, Bürger:in and Bürger/-innen.
_ICU_JOINER = r"(?<=\d)[.,](?=\d)|(?<=\p{L})(?:[*:]|/-?)(?=(?i:in(?:nen\p{L}*+)?)\b)"
_ICU_WORD = rf"{_PROSE_WORD}(?:(?:{_ICU_JOINER}){_PROSE_WORD})*+"
_PROSE_SPELLINGS = {
    **dict.fromkeys("\xad\u2060\u200e\u200f", ""),  # soft hyphen, word joiner, direction marks
    "&lt;": "<",
    "&gt;": ">",
    "&quot;": '"',
    "&#39;": "'",
    "&nbsp;": " ",
    "&amp;": "&",
}
_PATTERNS = {
    "words": rf"{_WORD}++(?:[\u200c\u200d]*+['\-\u2010\u2011]?{_WORD}++)*+|{_VISIBLE}|\n",
    "prose": _prose_pattern(_PROSE_WORD),
    "icu": _prose_pattern(_ICU_WORD),
    "other widths": r"[０-９Ａ-Ｚａ-ｚ\uff66-\uff9f]+|(?<=[０-９])．(?=[０-９])",
    "ligatures": r"[\u0132\u0133\ufb00-\ufdff\ufe70-\ufefc]+",  # with Arabic's joined forms
    "ready-made": rf"{READY_MADE}([^{WHITE_SPACE}]*)",
    "chars": r"\X",
    "visible": _VISIBLE,
    "unspaced": r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]{8,}",
}


@functools.cache
def _pattern(name: str) -> "regex.Pattern[str]":
    return regex.compile(_PATTERNS[name])


def _without_typesetting(text: str) -> str:
    """Undo what typesetters and web pages do to a word, so that it has one spelling."""
    for written, plain in _PROSE_SPELLINGS.items():
        text = text.replace(written, plain)
    return _folded("ligatures", text)


def _folded(pattern: str, text: str) -> str:
    return str(_pattern(pattern).sub(lambda run: unicodedata.normalize("NFKC", run[0]), text))


@dataclass(frozen=True)
class TextRules:
    tokenizer: str = "words"
    keep_case: bool = False

    def for_token_lists(self) -> "TextRules":
        """Ready-made tokens are normalised, but never split."""
        return TextRules("whitespace", self.keep_case)

    def normalize(self, text: str) -> str:
        text = unicodedata.normalize("NFC", text.replace("\ufeff", ""))
        if self.keep_case:
            return text
        # Some marks compose only with the lower-case letter, hence NFC once more.
        return unicodedata.normalize("NFC", text.replace("İ", "i").lower())

    def spaced(self, text: str) -> str:
        """The same lines (ended by LF), normalised, with spaces between their tokens."""
        if READY_MADE not in text:
            return self._split(text)
        parts = _pattern("ready-made").split(text)  # the tokens stand at the odd places
        parts[::2] = [part if part in ("", " ", "\n") else self._split(part) for part in parts[::2]]
        parts[1::2] = map(self.normalize, parts[1::2])
        return " ".join(parts)

    def _split(self, text: str) -> str:
        if self.tokenizer in ("prose", "icu"):
            text = _without_typesetting(text)
        text = self.normalize(_folded("other widths", text) if self.tokenizer == "icu" else text)
        for space in WHITE_SPACE.replace("\n", "").replace(" ", ""):
            text = text.replace(space, " ")
        if self.tokenizer == "icu":
            return split_unspaced(text, self._split_by_pattern)
        if self.tokenizer in ("words", "prose"):
            return self._split_by_pattern(text)
        if self.tokenizer == "chars":
            # A tab, unlike a space, never joins the mark after it into one grapheme.
            graphemes = _pattern("chars").findall(text.replace(" ", "\t"))
            visible = _pattern("visible").search
            return " ".join(each for each in graphemes if each == "\n" or visible(each))
        return text

    def _split_by_pattern(self, text: str) -> str:
        return " ".join(_pattern(self.tokenizer).findall(text.replace("\u2019", "'")))

    def spacing_advice(self, word: str) -> str:
        """A clause for the message about an unknown word, if it may be several words."""
        if self.tokenizer in ("icu", "chars") or len(word) < 3 or not has_unspaced_script(word):
            return ""
        return (
            "; its script has no spaces, so segment it into words, or build the model with "
            "`tokenizer='icu'`"
        )

    def tokenize(self, line: str) -> list[str]:
        return [token for token in self.spaced(line.replace("\n", " ")).split(" ") if token]


def unspaced_characters(text: str) -> int:
    """How many characters stand in long runs of a script that is written without spaces."""
    return sum(map(len, _pattern("unspaced").findall(text)))


def is_unspaced(sample: str) -> bool:
    """Whether so much of a text lacks spaces that it must be segmented."""
    return unspaced_characters(sample) > len(sample) / 4


lower_case = TextRules(keep_case=False).normalize


class CaseVariants:
    """The most frequent variant of a word is its head, and stands for all of them."""

    def __init__(self, words: Sequence[str]) -> None:
        """`words` is the vocabulary, most frequent first."""
        self._head_by_form: dict[str, int] = {}
        heads = (self._head_by_form.setdefault(lower_case(w), at) for at, w in enumerate(words))
        self.heads = np.fromiter(heads, np.int32, len(words))

    def heads_of(self, words: Sequence[str]) -> Array:
        """The rank of each word's head, or UNKNOWN if the vocabulary has no variant of it."""
        return np.array([self._head_by_form.get(lower_case(w), UNKNOWN) for w in words], np.int32)


def variants_of(heads: Array, wanted: Array) -> Iterator[tuple[Array, Array]]:
    """The ranks of all variants of the `wanted` heads, and each one's place in `wanted`.

    Both `wanted` and the ranks ascend. Each round that is yielded has a head at most once.
    """
    ranks = np.flatnonzero(np.isin(heads, wanted))
    while len(ranks):
        first = np.sort(np.unique(heads[ranks], return_index=True)[1])
        yield ranks[first], np.searchsorted(wanted, heads[ranks[first]])
        ranks = np.delete(ranks, first)
