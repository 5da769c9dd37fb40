"""The word index: tantivy holds each row's stems, and scores rows by BM25.

Turn text into stems: the units that the word index holds, and that a query is matched by.

tantivy, which the `search` extra installs.
"""

import contextlib
import functools
import os
import shutil
import string
import tempfile
import unicodedata
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import regex

from gramfold._base.errors import UsageError, missing_extra, suggestion
from gramfold._base.types import Array
from gramfold._engine.folder import Folder
from gramfold._text.tokenizers import TextRules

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

WRITER_BYTES = 100_000_000
Phrase = tuple[str, ...]  # one stem, or several in a row


def tantivy() -> Any:
    """The module, imported only on use: `from gramfold import *` must work without the extra."""
    try:
        import tantivy as module
    except ModuleNotFoundError:
        raise UsageError(missing_extra("an index", "search")) from None
    return module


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


def _schema() -> Any:
    builder = tantivy().SchemaBuilder()
    builder.add_text_field("stems", tokenizer_name="whitespace")
    builder.add_unsigned_field("row", indexed=True, fast=True)
    builder.add_unsigned_field("key", indexed=True)
    return builder.build()


class WordWriter:
    def __init__(self, writer: Any, schema: Any) -> None:
        self._writer, self._schema = writer, schema
        self._new_document = tantivy().Document

    def add(self, row: int, keys: Sequence[int], stems: str) -> None:
        document = self._new_document()
        document.add_text("stems", stems)
        document.add_unsigned("row", row)
        for key in keys:
            document.add_unsigned("key", key)
        self._writer.add_document(document)

    def remove(self, rows: list[int]) -> None:
        if rows:
            query = tantivy().Query.term_set_query(self._schema, "row", rows)
            self._writer.delete_documents_by_query(query)


@contextlib.contextmanager
def writing_words(folder: Folder) -> Iterator[WordWriter]:
    """One commit to the word index in this folder, which may be new."""
    os.makedirs(folder.system_path, exist_ok=True)
    try:
        index = tantivy().Index(_schema(), folder.system_path)
        index.config_reader("manual")  # or a thread would watch the folder, and hold its files
        writer = index.writer(WRITER_BYTES, num_threads=1)
        try:
            yield WordWriter(writer, index.schema)
            writer.commit()
        finally:
            writer.wait_merging_threads()
    except ValueError as error:  # tantivy's only exception, for a full disk too
        raise OSError(f"cannot write the word index in {folder} ({error})") from error


class WordIndex:
    def __init__(self, folder: Folder) -> None:
        open_index = tantivy().Index.open
        try:
            index = open_index(folder.system_path)
        except ValueError:  # even a reader writes a lock file, which a read-only folder refuses
            copy = tempfile.mkdtemp(prefix="gramfold-")
            weakref.finalize(self, shutil.rmtree, copy, ignore_errors=True)
            copy_words(folder, Folder(copy))
            index = open_index(copy)
        index.config_reader("manual")
        self._searcher, self._schema = index.searcher(), index.schema

    def best(self, weights: Mapping[Phrase, float], count: int) -> tuple[Array, Array]:
        """The rows with the highest weighted sums of these phrases' BM25 scores, and the sums."""
        queries, optional = tantivy().Query, tantivy().Occur.Should
        parts = [
            (optional, queries.boost_query(self._query_for(phrase), weight))
            for phrase, weight in weights.items()
        ]
        hits = self._searcher.search(queries.boolean_query(parts), count, count=False).hits
        return np.array(self._rows_of(hits), np.int64), np.array([score for score, _ in hits])

    def rows_with(self, key: int) -> list[int]:
        query = tantivy().Query.term_query(self._schema, "key", key, "basic")
        return self._rows_of(self._searcher.search(query, count=False).hits)

    def texts_with(self, stem: str) -> int:
        return int(self._searcher.doc_freq("stems", stem))

    def _query_for(self, phrase: Phrase) -> Any:
        if len(phrase) == 1:
            return tantivy().Query.term_query(self._schema, "stems", phrase[0], "freq")
        return tantivy().Query.phrase_query(self._schema, "stems", list(phrase))

    def _rows_of(self, hits: list[tuple[float, Any]]) -> list[int]:
        return list(self._searcher.fast_field_values("row", [address for _, address in hits]))


def copy_words(source: Folder, target: Folder) -> None:
    """Copy a word index without its locks, and without its files' permissions."""
    os.makedirs(target.system_path, exist_ok=True)
    for name in os.listdir(source.system_path):
        if not name.endswith(".lock"):
            shutil.copyfile((source / name).system_path, (target / name).system_path)
