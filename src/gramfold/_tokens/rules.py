"""The text rules: the one function that turns text into tokens, for building and for queries."""

import functools
import unicodedata
from dataclasses import dataclass

import regex

from gramfold._tokens.icu import has_unspaced_script, split_unspaced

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
            "--tokenizer icu"
        )

    def tokenize(self, line: str) -> list[str]:
        return [token for token in self.spaced(line.replace("\n", " ")).split(" ") if token]


def unspaced_characters(text: str) -> int:
    """How many characters stand in long runs of a script that is written without spaces."""
    return sum(map(len, _pattern("unspaced").findall(text)))


def is_unspaced(sample: str) -> bool:
    """Whether so much of a text lacks spaces that it must be segmented."""
    return unspaced_characters(sample) > len(sample) / 4
