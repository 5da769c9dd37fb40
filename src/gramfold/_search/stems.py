"""Turn text into stems: the units that the word index holds, and that a query is matched by."""

import functools
import string
import unicodedata
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import regex

from gramfold._errors import UsageError, suggestion
from gramfold._search.library import tantivy
from gramfold._tokens.rules import TextRules

NO_LANGUAGE = "none"
_WITH_STOP_WORDS = {
    "da": "danish",
    "nl": "dutch",
    "en": "english",
    "fi": "finnish",
    "fr": "french",
    "de": "german",
    "hu": "hungarian",
    "it": "italian",
    "no": "norwegian",
    "pt": "portuguese",
    "ru": "russian",
    "es": "spanish",
    "sv": "swedish",
}
_WITH_STEMS = {
    **_WITH_STOP_WORDS,
    "ar": "arabic",
    "el": "greek",
    "ro": "romanian",
    "ta": "tamil",
    "tr": "turkish",
}
_UNSPACED_LANGUAGES = {
    "zh": "chinese",
    "ja": "japanese",
    "th": "thai",
    "lo": "lao",
    "km": "khmer",
    "my": "burmese",
}
# tantivy's English list has 33 words, and lacks most of those that questions are made of.
_MORE_ENGLISH_STOP_WORDS = """
    about after against all also although am among another any anyone anything because been before
    being between both can cannot could d did do does doing done during each either else etc even
    ever every from further had has have having he her here hers herself him himself his how
    however i its itself just ll m many may me might more most much must my myself neither nor now
    often once only onto other others our ours ourselves out over own per re s same shall she
    should since so some someone something still t than theirs them themselves therefore those
    though through thus too under until up upon ve very via we well were what whatever when where
    whether which while who whom whose why within without would yet you your yours yourself
"""
_LEAST_STOP_SHARE = 0.2  # running text has 0.3 to 0.5 in its own language
_LEAST_STOP_WORDS = 5  # different ones: related languages share a few frequent words

_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}ー\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
_LETTER = rf"[\p{{L}}\p{{M}}\p{{N}}--[{_UNSPACED}]]"
_PIECE = regex.compile(
    rf"(?V1)(?P<unspaced>[{_UNSPACED}]++)|\p{{Extended_Pictographic}}|(?!\p{{M}}){_LETTER}++"
)
_CODE = regex.compile(rf"(?V1){_LETTER}++(?:[\-\u2010\u2011_./:]{_LETTER}++)*+")
_SIGNS_TO_SPACES = {ord(sign): " " for sign in string.punctuation if sign not in "-_./:"}
_DIGIT = regex.compile(r"\d")
_IDEOGRAPH = regex.compile(r"\p{Han}")
_INVISIBLE = regex.compile("[\xad\u200c-\u200f\u2060]")
_LONGEST_STEM = 100  # characters; tantivy drops a term of more than 65,530 bytes
_REMEMBERED_RUNS = 2**18
_LONGEST_REMEMBERED = 40


def language_named(name: str) -> str:
    """The language of an English name or a two-letter code, in any letter case."""
    known = _WITH_STEMS | _UNSPACED_LANGUAGES
    language = known.get(lower := str(name).strip().lower(), lower)
    if language in (*_UNSPACED_LANGUAGES.values(), NO_LANGUAGE):
        return NO_LANGUAGE
    if language not in known.values():
        raise UsageError(
            f"there are no stems for the language {name!r}{suggestion(lower, known.values())}; "
            f"give '{NO_LANGUAGE}' to match whole words, or one of "
            f"{', '.join(sorted(_WITH_STEMS.values()))}"
        )
    return language


def language_of(sample: str) -> str:
    """The language whose stop words make up most of this text, if they are a fair share of it."""
    words = [match[0] for match in _PIECE.finditer(sample.lower())]
    stopped = {}
    for language in _WITH_STOP_WORDS.values():
        kept = set(_stop_filter(language).analyze(" ".join(words)))
        stopped[language] = [word for word in words if word not in kept]
    best = max(stopped, key=lambda language: len(stopped[language]))
    is_frequent = len(stopped[best]) >= _LEAST_STOP_SHARE * len(words)
    return best if is_frequent and len(set(stopped[best])) >= _LEAST_STOP_WORDS else NO_LANGUAGE


def _analyzer(*filters: Any) -> Any:
    builder = tantivy().TextAnalyzerBuilder(tantivy().Tokenizer.whitespace())
    for each in filters:
        builder = builder.filter(each)
    return builder.build()


@functools.cache
def _stop_filter(language: str) -> Any:
    filters = [tantivy().Filter.stopword(language)] if language in _WITH_STOP_WORDS.values() else []
    if language == "english":
        filters.append(tantivy().Filter.custom_stopword(_MORE_ENGLISH_STOP_WORDS.split()))
    return _analyzer(*filters)


class Stemmer:
    """The stems of any text, without its stop words.

    `rules` are the model's, and split the scripts that have no spaces. Stored indexes hold these
    stems, so a change to them needs a new format version.
    """

    def __init__(self, language: str, rules: TextRules) -> None:
        self.settings = [language, rules.tokenizer]
        self._rules = replace(rules, keep_case=False)
        self._without_stop_words = _stop_filter(language).analyze
        filters = [] if language == NO_LANGUAGE else [tantivy().Filter.stemmer(language)]
        self._stemmed = _analyzer(*filters).analyze
        self._of_run = _Remembered(self._stems_of_run)

    def spaced(self, text: str) -> str:
        """The text's stems, with spaces between them."""
        if text.isascii():  # the same stems, from far fewer different runs
            text = text.lower().translate(_SIGNS_TO_SPACES).replace(". ", " ")
        return " ".join(map(self._of_run.__getitem__, text.split()))

    def stems(self, text: str) -> list[str]:
        return self.spaced(text).split()

    def matches(self, text: str, wanted: set[str]) -> Iterator[tuple[int, int]]:
        """Where the words with these stems start and end."""
        for piece in _PIECE.finditer(text):
            matching = wanted.intersection(self.stems(piece[0]))
            if matching and piece["unspaced"]:
                any_word = "|".join(map(regex.escape, sorted(matching, key=len, reverse=True)))
                found = regex.finditer(any_word, text, pos=piece.start(), endpos=piece.end())
                yield from (match.span() for match in found)
            elif matching:
                yield piece.span()

    def _stems_of_run(self, run: str) -> str:
        """The stems of some text without white space."""
        run = run.lower() if run.isascii() else self._normalized(run)
        if run.isascii() and run.isalpha():
            return self._stem(run)
        parts = run.translate(_SIGNS_TO_SPACES).split()
        return " ".join(stem for part in parts for stem in self._stems_between_signs(part))

    def _stems_between_signs(self, run: str) -> list[str]:
        stems = []
        for piece in _PIECE.finditer(run):
            stems += self._unspaced_words(piece[0]) if piece["unspaced"] else [self._stem(piece[0])]
        if _DIGIT.search(run):  # a code such as "A-113" is kept whole too: its parts are common
            codes = (code for code in _CODE.findall(run) if _DIGIT.search(code))
            stems += [code[:_LONGEST_STEM] for code in codes if not _PIECE.fullmatch(code)]
        return stems

    def _normalized(self, run: str) -> str:
        return self._rules.normalize(unicodedata.normalize("NFKC", _INVISIBLE.sub("", run)))

    def _stem(self, word: str) -> str:
        word = word[:_LONGEST_STEM]
        if not self._without_stop_words(word):
            return ""
        return "".join(self._stemmed(word)) or word

    def _unspaced_words(self, text: str) -> list[str]:
        words = [word[:_LONGEST_STEM] for word in self._rules.tokenize(text)]
        # A name may be split one way in a text and another way in a query. Its characters match.
        return [*words, *_IDEOGRAPH.findall("".join(word for word in words if len(word) > 1))]


class _Remembered(dict[str, str]):
    """A function's results. A hit costs a third of what it does in `functools.lru_cache`."""

    def __init__(self, function: Callable[[str], str]) -> None:
        self._function = function

    def __missing__(self, run: str) -> str:
        result = self._function(run)
        if len(self) >= _REMEMBERED_RUNS:
            self.clear()
        if len(run) <= _LONGEST_REMEMBERED:
            self[run] = result
        return result
