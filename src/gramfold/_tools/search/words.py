"""The word index: how a text becomes terms, and tantivy, which holds them and scores by BM25.

A text has two kinds of term. Its stems are its words, without accents and without stop words. Its
forms are what the stems lose: stop words as they are written, names with signs such as "c++", and
the other stem that a word has if it is typed without its accents.
"""

import functools
import operator
import os
import shutil
import string
import tempfile
import unicodedata
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import regex
import tantivy

from gramfold._base.errors import UsageError, suggestion
from gramfold._base.types import Array
from gramfold._engine.folder import Folder
from gramfold._text.tokenizers import TextRules, fitting_tokenizer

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
# Words on tantivy's lists that people search for.
_NO_STOP_WORDS = {
    "hungarian": "cikk cikkek cikkeket nagy új",
    "russian": "жизнь человек",
    "spanish": "estado estados",
}
_LEAST_STOP_SHARE = 0.2  # running text has 0.3 to 0.5 in its own language
_LEAST_STOP_WORDS = 5  # different ones: related languages share a few frequent words

_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}ー\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
_LETTER = rf"[\p{{L}}\p{{M}}\p{{N}}--[{_UNSPACED}]]"
_PIECE = regex.compile(
    rf"(?V1)(?P<unspaced>[{_UNSPACED}]++)|\p{{Extended_Pictographic}}|(?!\p{{M}}){_LETTER}++"
)
_CODE = regex.compile(rf"(?V1){_LETTER}++(?:[\-\u2010\u2011_./:]{_LETTER}++)*+")
_SIGNS_TO_SPACES = {ord(sign): " " for sign in string.punctuation if sign not in "-_./:"}
_IDLE_SIGNS_TO_SPACES = {code: " " for code in _SIGNS_TO_SPACES if chr(code) not in "#$&+@"}
_WITH_SIGNS = regex.compile(
    rf"(?V1)(?<!{_LETTER}|[./])(?:"
    rf"[.#$@](?=\p{{L}}){_LETTER}++"  # .NET, #MeToo
    rf"|{_LETTER}++[+#]++"  # C++, C#
    rf"|{_LETTER}{{1,3}}+[/&]{_LETTER}{{1,3}}+(?!{_LETTER})"  # A/B, AT&T
    ")"
)
# In capitals, or with a capital inside a sentence. "I" has one anyway, unless it ends the query.
_NAME = regex.compile(r"\b\p{Lu}{2,}\b|(?<=[\w,][ /-])(?!I\b.)\p{Lu}\w*")
_LAST_LETTER = regex.compile(r"(?<= )\p{Ll}$")  # as in "vitamin a"
_MOST_NAMES = 2  # a query with more of them is only written in capitals
# In other scripts, such as Devanagari, a mark is a letter that nobody leaves out.
_ACCENTS = regex.compile(r"(?<=[\p{Latin}\p{Greek}\p{Arabic}\p{Hebrew}\u0435])\p{Mn}+")
_UNACCENTED = "~"  # before the form that is a word's other stem
_DIGIT = regex.compile(r"\d")
_IDEOGRAPH = regex.compile(r"\p{Han}")
_INVISIBLE = regex.compile("[\xad\u200c-\u200f\u2060\ufeff]")
_LONGEST_STEM = 100  # characters; tantivy drops a term of more than 65,530 bytes
_REMEMBERED_RUNS = 2**18
_LONGEST_REMEMBERED = 40
_STEMS_OF, _FORMS_OF = operator.itemgetter(0), operator.itemgetter(1)

WRITER_BYTES = 100_000_000
STEMMER_VERSION = tantivy.__version__.partition(",")[0]  # type: ignore[attr-defined]
STEMS, FORMS = "stems", "forms"  # the fields of the word index
Filter = Sequence[Sequence[int]]  # a row passes if it has one key of each list
Scored = tuple[Array, Array]  # rows, and their scores
Phrase = tuple[str, ...]  # a field, and then one term or several in a row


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
    if fitting_tokenizer(sample) == "turkish":  # told by its letters
        return "turkish"
    words = [match[0] for match in _PIECE.finditer(sample.lower())]
    stopped = {}
    for language in _WITH_STOP_WORDS.values():
        kept = set(_stop_filter(language).analyze(" ".join(words)))
        stopped[language] = [word for word in words if word not in kept]
    best = max(stopped, key=lambda language: len(stopped[language]))
    is_frequent = len(stopped[best]) >= _LEAST_STOP_SHARE * len(words)
    return best if is_frequent and len(set(stopped[best])) >= _LEAST_STOP_WORDS else NO_LANGUAGE


def _analyzer(*filters: Any) -> Any:
    builder = tantivy.TextAnalyzerBuilder(tantivy.Tokenizer.whitespace())
    for each in filters:
        builder = builder.filter(each)
    return builder.build()


@functools.cache
def _stop_filter(language: str) -> Any:
    filters = [tantivy.Filter.stopword(language)] if language in _WITH_STOP_WORDS.values() else []
    if language == "english":
        filters.append(tantivy.Filter.custom_stopword(_MORE_ENGLISH_STOP_WORDS.split()))
    return _analyzer(*filters)


class Stemmer:
    """The terms of any text. Stored indexes hold them, so a change needs a new format.

    `rules` are the model's, and split the scripts that have no spaces. Without `has_forms`, there
    are only stems, and they keep their accents.
    """

    def __init__(self, language: str, rules: TextRules, has_forms: bool = True) -> None:
        self._language, self._has_forms = language, has_forms
        self._rules = replace(rules, keep_case=False)
        self._without_stop_words = _stop_filter(language).analyze
        self._never_stopped = _NO_STOP_WORDS.get(language, "").split() if has_forms else []
        filters = [] if language == NO_LANGUAGE else [tantivy.Filter.stemmer(language)]
        self._stemmed = _analyzer(*filters).analyze
        self._in_ascii = _analyzer(tantivy.Filter.ascii_fold()).analyze
        self._of_run = _Remembered(self._terms_of_run)

    def terms(self, text: str) -> tuple[str, str]:
        """The text's stems and its forms, each with spaces between them."""
        runs = self._terms_of_runs(text)
        return " ".join(map(_STEMS_OF, runs)), " ".join(map(_FORMS_OF, runs))

    def stems(self, text: str) -> list[str]:
        return " ".join(map(_STEMS_OF, self._terms_of_runs(text))).split()

    def query(self, text: str) -> list[Phrase]:
        """The terms that a query seeks. Beside other words, a stop word must look like a name."""
        stems = self.stems(text)
        sought: list[Phrase] = [(STEMS, stem) for stem in stems]
        if not self._has_forms:
            return sought
        text = _LAST_LETTER.sub(lambda letter: letter[0].upper(), text.strip())
        is_short = len(text.split()) <= _MOST_NAMES  # and so no sentence, as in "Will Smith"
        names = _NAME.findall(f"a {text}" if is_short else text)
        forms = self.terms(text)[1].split()
        if sum(form in names for form in forms) > _MOST_NAMES:
            names = []
        for form in forms:
            if form.startswith(_UNACCENTED):  # a text may lack the query's accents
                sought.append((STEMS, form.removeprefix(_UNACCENTED)))
            elif form in names or not form.isalpha() or not stems:
                sought.append((FORMS, form))
        return [*sought, *((FORMS, _UNACCENTED + stem) for stem in stems)]

    def matches(self, text: str, query: str) -> Iterator[tuple[int, int]]:
        """Where the words of a query start and end in a text."""
        wanted = {term for _, term in self.query(query)}
        for piece in _PIECE.finditer(text):
            matching = wanted.intersection(" ".join(self._of_run[piece[0]]).split())
            if matching and piece["unspaced"]:
                any_word = "|".join(map(regex.escape, sorted(matching, key=len, reverse=True)))
                found = regex.finditer(any_word, text, pos=piece.start(), endpos=piece.end())
                yield from (match.span() for match in found)
            elif matching:
                yield piece.span()

    def _terms_of_runs(self, text: str) -> list[tuple[str, str]]:
        if text.isascii():  # the same terms, from far fewer different runs
            text = text.translate(_IDLE_SIGNS_TO_SPACES).replace(". ", " ")
        return list(map(self._of_run.__getitem__, text.split()))

    def _terms_of_run(self, run: str) -> tuple[str, str]:
        """The stems and the forms of some text without white space."""
        if run.isascii() and run.isalpha():
            return self._terms_of_word(run)
        run = unicodedata.normalize("NFKC", _INVISIBLE.sub("", run))
        parts = run.translate(_SIGNS_TO_SPACES).split()
        terms = [each for part in parts for each in self._terms_between_signs(part)]
        terms += [("", self._lower(name)) for name in _WITH_SIGNS.findall(run)]
        return " ".join(map(_STEMS_OF, terms)), " ".join(map(_FORMS_OF, terms))

    def _terms_between_signs(self, run: str) -> Iterator[tuple[str, str]]:
        for piece in _PIECE.finditer(run):
            if piece["unspaced"]:
                yield " ".join(self._unspaced_words(piece[0])), ""
            else:
                yield self._terms_of_word(piece[0])
        if _DIGIT.search(run):  # a code such as "A-113" is kept whole too: its parts are common
            codes = (code for code in _CODE.findall(run) if _DIGIT.search(code))
            yield " ".join(self._lower(code) for code in codes if not _PIECE.fullmatch(code)), ""

    def _terms_of_word(self, written: str) -> tuple[str, str]:
        word = self._lower(written)
        if not self._without_stop_words(word) and word not in self._never_stopped:
            return "", word if written == word else f"{word} {written}"
        stem, bare = self._stem(word), self._unaccented(word)
        # Stemmers know some endings only with their accents.
        other = stem if bare == word else self._stem(bare)
        return stem, "" if other == stem else _UNACCENTED + other

    def _lower(self, word: str) -> str:
        if self._language == "turkish" and self._has_forms:
            word = word.replace("I", "ı")
        return self._rules.normalize(word)[:_LONGEST_STEM]

    def _stem(self, word: str) -> str:
        return self._unaccented("".join(self._stemmed(word)) or word)

    def _unaccented(self, word: str) -> str:
        if word.isascii() or not self._has_forms:
            return word
        bare = _ACCENTS.sub("", unicodedata.normalize("NFD", word))
        return "".join(self._in_ascii(unicodedata.normalize("NFC", bare)))  # for ø, ł, ß and ı

    def _unspaced_words(self, text: str) -> list[str]:
        words = [word[:_LONGEST_STEM] for word in self._rules.tokenize(text)]
        # A name may be split one way in a text and another way in a query. Its characters match.
        return [*words, *_IDEOGRAPH.findall("".join(word for word in words if len(word) > 1))]


class _Remembered(dict[str, tuple[str, str]]):
    """A function's results. A hit costs a third of what it does in `functools.lru_cache`."""

    def __init__(self, function: Callable[[str], tuple[str, str]]) -> None:
        self._function = function

    def __missing__(self, run: str) -> tuple[str, str]:
        result = self._function(run)
        if len(self) >= _REMEMBERED_RUNS:
            self.clear()
        if len(run) <= _LONGEST_REMEMBERED:
            self[run] = result
        return result


def add_words(folder: Folder, rows: Iterable[tuple[int, Sequence[int], str, str]]) -> None:
    """One commit to a word index, which may be new. A row has a number, keys, stems and forms."""
    schema = tantivy.SchemaBuilder()
    schema.add_text_field(STEMS, tokenizer_name="whitespace")
    schema.add_text_field(FORMS, tokenizer_name="whitespace", index_option="freq")
    schema.add_unsigned_field("row", fast=True)
    schema.add_unsigned_field("key", indexed=True)
    os.makedirs(folder.system_path, exist_ok=True)
    try:
        index = tantivy.Index(schema.build(), folder.system_path)
        index.config_reader("manual")  # or a thread would watch the folder, and hold its files
        writer = index.writer(WRITER_BYTES, num_threads=1)
        try:
            for row, keys, stems, forms in rows:
                document = tantivy.Document()
                document.add_text(STEMS, stems)
                document.add_text(FORMS, forms)
                document.add_unsigned("row", row)
                for key in keys:
                    document.add_unsigned("key", key)
                writer.add_document(document)
            writer.commit()
        finally:
            writer.wait_merging_threads()
    except ValueError as error:  # tantivy's only exception, for a full disk too
        raise OSError(f"cannot write the word index in {folder} ({error})") from error


class WordIndex:
    def __init__(self, folder: Folder) -> None:
        try:
            index = tantivy.Index.open(folder.system_path)
        except ValueError:  # even a reader writes a lock file, which a read-only folder refuses
            copy = tempfile.mkdtemp(prefix="gramfold-")
            weakref.finalize(self, shutil.rmtree, copy, ignore_errors=True)
            copy_words(folder, Folder(copy))
            index = tantivy.Index.open(copy)
        index.config_reader("manual")
        self._searcher, self._schema = index.searcher(), index.schema

    def best(self, weights: Mapping[Phrase, float], count: int, keys: Filter) -> Scored:
        """The rows with the highest weighted sums of these phrases' BM25 scores."""
        parts = [
            (tantivy.Occur.Should, tantivy.Query.boost_query(self._query_for(*phrase), weight))
            for phrase, weight in weights.items()
        ]
        return self._hits(tantivy.Query.boolean_query(parts), count, keys)

    def rows_with(self, keys: Filter) -> Array:
        most = sum(map(self.count, keys[0]))
        return self._hits(tantivy.Query.all_query(), most, keys)[0] if most else np.empty(0, int)

    def count(self, key: int) -> int:
        return self._searcher.doc_freq("key", key)

    def texts_with(self, stem: str) -> int:
        return self._searcher.doc_freq(STEMS, stem)

    def _query_for(self, field: str, *terms: str) -> tantivy.Query:
        if len(terms) == 1:
            return tantivy.Query.term_query(self._schema, field, terms[0], "freq")
        return tantivy.Query.phrase_query(self._schema, field, list(terms))

    def _hits(self, query: tantivy.Query, count: int, keys: Filter) -> Scored:
        for any_of in keys:
            passing = tantivy.Query.term_set_query(self._schema, "key", any_of)
            query = query.and_must_match(tantivy.Query.const_score_query(passing, 0))
        hits = self._searcher.search(query, count, count=False).hits
        rows = self._searcher.fast_field_values("row", [address for _, address in hits])
        return np.array(rows, np.int64), np.array([score for score, _ in hits])


def copy_words(source: Folder, target: Folder) -> None:
    """Copy a word index without its locks, and without its files' permissions."""
    os.makedirs(target.system_path, exist_ok=True)
    for name in os.listdir(source.system_path):
        if not name.endswith(".lock"):
            shutil.copyfile((source / name).system_path, (target / name).system_path)
