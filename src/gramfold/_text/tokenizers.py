"""The text rules: the one function that turns text into tokens, for building and for queries.

A stored model names its tokeniser, so a tokeniser's rules never change. Better rules get a new
name. No rule looks across white space.
"""

import functools
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import regex

from gramfold._base.errors import warn
from gramfold._base.types import Array

# The marks in a stream of word ids.
LINE_END = -1
UNKNOWN = -2  # a word outside the vocabulary; it keeps its place in the line
INNER_BREAK = -3  # a line end inside a record, such as a quoted newline in a CSV cell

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
_PROSE_SPELLINGS = {
    **dict.fromkeys("\xad\u2060\u200e\u200f", ""),  # soft hyphen, word joiner, direction marks
    "&lt;": "<",
    "&gt;": ">",
    "&quot;": '"',
    "&#39;": "'",
    "&nbsp;": " ",
    "&amp;": "&",
}

# `icu` also keeps 3,5 and 1.000 whole, and German's Bürger*innen, Bürger:in and Bürger/-innen.
_ICU_JOINER = r"(?<=\d)[.,](?=\d)|(?<=\p{L})(?:[*:]|/-?)(?=(?i:in(?:nen\p{L}*+)?)\b)"
_ICU_WORD = rf"{_PROSE_WORD}(?:(?:{_ICU_JOINER}){_PROSE_WORD})*+"

# `standard` also parts the elided words of French, Italian and Catalan. They stand before a vowel,
# an h or a number, whereas English has a consonant there (all's) or another start (o'er).
_ELIDED = (
    "[cdjlmnstv]|(?:jus|lors|puis|quoi)?qu|(?:a|co|da|de|ne|su|be|que)ll|(?:a|da|de|ne|su)?gl"
    "|(?:alc|ciasc|ness)?un|quest|tutt|sant|buon|mezz|senz|(?:ne)?anch|quant|com|cos|dov|ch"
    "|(?:ve|tre|quara|cinqua|sessa|setta|otta|nova|ce)nt"
)
_ELISION = rf"(?=[a-zA-Z]{{1,9}}')(?i:(?:{_ELIDED})'(?=[aeiouyhàâäæéèêëíìîïóòôöœúùûü0-9]))"

# `treebank` parts English contractions as the Penn Treebank does, and many published vectors.
_CLITIC = rf"(?i:n't|'(?:s|re|ve|ll|d|m))(?!{_LETTER})"
_CLITIC_OR_HOST = rf"(?<=[\p{{L}}\p{{N}}]){_CLITIC}|{_LETTER}(?:-?{_LETTER})*?(?={_CLITIC})"

# The scripts that are written without spaces. ICU's dictionaries find their words.
_SCRIPTS = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
# The common Chinese characters come first only because a range is quicker to test than a script.
_UNSPACED_LETTER = rf"[\u4e00-\u9fff[[{_SCRIPTS}ー〆]&&[\p{{L}}\p{{M}}\p{{Nl}}]]]"
_LONGEST_RUN = 2000  # ICU's time grows faster than a run's length
_STAND_IN = "\ufdd1"  # for a run. Unicode reserves it for a program's own use


def _prose_pattern(word: str, *first: str) -> str:
    tokens = (
        r"\n",
        *first,
        rf"(?:(?i:https?|ftp)://|(?i:www)\.)(?:[.,;:!?*']*+{_URL_END})++",  # without a final stop
        r"[0-9#*]\ufe0f?\u20e3|ℹ\ufe0f",  # the emoji that begin like a word or a hashtag
        rf"{word}(?:(?:[.+]{_PROSE_WORD}){{0,4}}+{_AT_HOST})?",  # a word, or an e-mail address
        rf"#(?=[\d_]*+\p{{L}})(?:{_LETTER}|[_\u200c])++",
        rf"@(?:{_LETTER}|_)++(?:{_AT_HOST})?",
        rf"{_PICTURE}(?:\u200d{_PICTURE})*+|\p{{Regional_Indicator}}{{2}}",
        r"[^\p{Cc}\p{Cf} \ufe0e\ufe0f]",
    )
    return "(?V1)" + "|".join(tokens)


_PATTERNS = {
    "words": rf"{_WORD}++(?:[\u200c\u200d]*+['\-\u2010\u2011]?{_WORD}++)*+|{_VISIBLE}|\n",
    "prose": _prose_pattern(_PROSE_WORD),
    "icu": _prose_pattern(_ICU_WORD),
    "standard": _prose_pattern(_ICU_WORD, _ELISION),
    "turkish": _prose_pattern(_ICU_WORD),
    "treebank": _prose_pattern(_PROSE_WORD, _CLITIC_OR_HOST),
    "chars": r"\X",
    "other widths": r"[０-９Ａ-Ｚａ-ｚ\uff66-\uff9f]+|(?<=[０-９])．(?=[０-９])",
    "ligatures": r"[\u0132\u0133\ufb00-\ufdff\ufe70-\ufefc]+",  # with Arabic's joined forms
    "ready-made": rf"{READY_MADE}([^{WHITE_SPACE}]*)",
    "visible": _VISIBLE,
    "run": rf"(?V1)({_UNSPACED_LETTER}{{1,{_LONGEST_RUN}}}+\p{{M}}*+)",
    "long run": rf"[{_SCRIPTS}]{{8,}}",
}
WITH_DICTIONARIES = ("standard", "turkish", "icu")  # the tokenisers that call ICU
FOR_PROSE = ("prose", "treebank", *WITH_DICTIONARIES)  # those that undo typesetting


@functools.cache
def _pattern(name: str) -> "regex.Pattern[str]":
    return regex.compile(_PATTERNS[name])


@dataclass(frozen=True)
class TextRules:
    tokenizer: str = "words"
    keep_case: bool = False
    ready_made: bool = False  # the text comes as tokens, which are normalised but never split

    def for_token_lists(self) -> "TextRules":
        return replace(self, ready_made=True)

    @property
    def splitter(self) -> str:
        """The tokeniser that says where a token ends."""
        return "whitespace" if self.ready_made else self.tokenizer

    def normalize(self, text: str) -> str:
        text = unicodedata.normalize("NFC", text.replace("\ufeff", ""))
        if self.keep_case:
            return text
        if self.tokenizer == "turkish":
            text = text.replace("I", "ı")
        # Some marks compose only with the lower-case letter, hence NFC once more.
        return unicodedata.normalize("NFC", text.replace("İ", "i").lower())

    def tokenize(self, line: str) -> list[str]:
        return [token for token in self.spaced(line.replace("\n", " ")).split(" ") if token]

    def spaced(self, text: str) -> str:
        """The same lines (ended by LF), normalised, with spaces between their tokens."""
        if READY_MADE not in text:
            return self._split(text)
        parts = _pattern("ready-made").split(text)  # the tokens stand at the odd places
        parts[::2] = [part if part in ("", " ", "\n") else self._split(part) for part in parts[::2]]
        parts[1::2] = map(self.normalize, parts[1::2])
        return " ".join(parts)

    def _split(self, text: str) -> str:
        if self.splitter in FOR_PROSE:
            text = _without_typesetting(text)
        needs_dictionaries = self.splitter in WITH_DICTIONARIES and not text.isascii()
        text = self.normalize(_folded("other widths", text) if needs_dictionaries else text)
        for space in WHITE_SPACE.replace("\n", "").replace(" ", ""):
            text = text.replace(space, " ")
        if needs_dictionaries:
            return _split_unspaced(text, self._split_by_pattern)
        if self.splitter == "chars":
            # A tab, unlike a space, never joins the mark after it into one grapheme.
            graphemes = _pattern("chars").findall(text.replace(" ", "\t"))
            visible = _pattern("visible").search
            return " ".join(each for each in graphemes if each == "\n" or visible(each))
        return text if self.splitter == "whitespace" else self._split_by_pattern(text)

    def _split_by_pattern(self, text: str) -> str:
        pattern = _pattern(self.tokenizer)
        return " ".join(pattern.findall(text.replace("\u2019", "'"), concurrent=False))

    def spacing_advice(self, word: str) -> str:
        """A clause for the message about an unknown word, if it may be several words."""
        if not needs_spaces(self.tokenizer) or len(word) < 3 or not has_unspaced_script(word):
            return ""
        return (
            "; its script has no spaces, so segment it into words, or build the model with "
            "`tokenizer='standard'`"
        )


def _without_typesetting(text: str) -> str:
    """Undo what typesetters and web pages do to a word, so that it has one spelling."""
    for written, plain in _PROSE_SPELLINGS.items():
        text = text.replace(written, plain)
    return text if text.isascii() else _folded("ligatures", text)


def _folded(pattern: str, text: str) -> str:
    return str(_pattern(pattern).sub(lambda run: unicodedata.normalize("NFKC", run[0]), text))


def _split_unspaced(text: str, split_others: Callable[[str], str]) -> str:
    """Put spaces between tokens: by ICU in the runs of such a script, and elsewhere as given."""
    text = text.replace(_STAND_IN, "\ufffd")
    parts = _pattern("run").split(text, concurrent=False)  # the runs are at the odd places
    if len(parts) > 1:
        from icu4py.breakers import WordBreaker

        parts[1::2] = " ".join(WordBreaker("\n".join(parts[1::2]), "")).split(" \n ")
    parts[::2] = split_others(_STAND_IN.join(parts[::2])).split(_STAND_IN)
    return "".join(parts)


def needs_spaces(tokenizer: str) -> bool:
    """Whether this tokeniser makes one word of a clause of Chinese."""
    return tokenizer not in ("chars", *WITH_DICTIONARIES)


def has_unspaced_script(text: str) -> bool:
    return bool(_pattern("run").search(text))


def unspaced_characters(text: str) -> int:
    """How many characters stand in long runs of a script that is written without spaces."""
    return sum(map(len, _pattern("long run").findall(text)))


def is_unspaced(sample: str) -> bool:
    """Whether so much of a text lacks spaces that it must be segmented."""
    return unspaced_characters(sample) > len(sample) / 4


def fitting_tokenizer(sample: str) -> str:
    """The default tokeniser for a text: `standard`, unless that would misread it."""
    # Turkish has about one ı or İ for every two i. Elsewhere they stand only in a few names.
    if sample.count("ı") + sample.count("İ") > sample.count("i") / 3:
        return "turkish"
    parts = _pattern("run").split(sample)
    letters, gaps = sum(map(len, parts[1::2])), parts[2:-1:2].count(" ")
    # Someone has put spaces between the words already. The dictionaries would cut some again.
    is_segmented = letters > len(sample) / 4 and gaps > letters / 6
    return "prose" if is_segmented else "standard"


def breaker_version(tokenizer: str) -> dict[str, str]:
    """For a model's record and its stage keys: ICU's dictionaries change between versions."""
    if tokenizer not in WITH_DICTIONARIES:
        return {}
    import icu4py

    return {"icu": icu4py.icu_version}


def check_breaker_version(versions: Any) -> None:
    """Warn if a model with these `versions` was built with other dictionaries."""
    recorded = versions.get("icu") if isinstance(versions, dict) else None
    if recorded and recorded != (installed := breaker_version("icu")["icu"]):
        warn(
            f"the model's text was split by ICU {recorded!s:.20}, but ICU {installed} is "
            "installed, so a few words of new text may be split differently"
        )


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
