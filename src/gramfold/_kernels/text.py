"""The text rules: the one function that turns text into tokens, for building and for queries."""

import functools
import unicodedata
from dataclasses import dataclass

import regex

# Unicode's White_Space property; str.split would also split on U+001C to U+001F.
WHITE_SPACE = (
    "\t\n\v\f\r \x85\xa0\u1680\u2000\u2001\u2002\u2003\u2004\u2005\u2006\u2007\u2008\u2009"
    "\u200a\u2028\u2029\u202f\u205f\u3000"
)
_WORD = r"[\p{L}\p{M}\p{N}]"
_VISIBLE = r"[^\p{Cc}\p{Cf} ]"
_PATTERNS = {
    "words": rf"{_WORD}++(?:[\u200c\u200d]*+['\-\u2010\u2011]?{_WORD}++)*+|{_VISIBLE}|\n",
    "chars": r"\X",
    "visible": _VISIBLE,
    "unspaced": r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]{8,}",
}


@functools.cache
def _pattern(name: str) -> "regex.Pattern[str]":
    return regex.compile(_PATTERNS[name])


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
        text = self.normalize(text)
        for space in WHITE_SPACE.replace("\n", "").replace(" ", ""):
            text = text.replace(space, " ")
        if self.tokenizer == "words":
            return " ".join(_pattern("words").findall(text.replace("\u2019", "'")))
        if self.tokenizer == "chars":
            # A tab, unlike a space, never joins the mark after it into one grapheme.
            graphemes = _pattern("chars").findall(text.replace(" ", "\t"))
            visible = _pattern("visible").search
            return " ".join(each for each in graphemes if each == "\n" or visible(each))
        return text

    def tokenize(self, line: str) -> list[str]:
        return [token for token in self.spaced(line.replace("\n", " ")).split(" ") if token]


def unspaced_characters(text: str) -> int:
    """How many characters stand in long runs of a script that is written without spaces."""
    return sum(map(len, _pattern("unspaced").findall(text)))
