"""The `prose` tokeniser."""

import pytest
import reference
from hypothesis import given
from hypothesis import strategies as st

from gramfold._text.kernels import split_block
from gramfold._text.tokenizers import TextRules

PROSE = TextRules("prose")
EXAMPLES = {
    "A win\xaddow, an oﬃce; ﻻ": "a window , an office ; لا",
    "cafe\xad\u0301": "café",
    "los_angeles _very_ don’t well-known": "los_angeles _ very _ don't well-known",
    "(@_a_b, @me@host.example) #Día_1#b #1 C#": "( @_a_b , @me@host.example ) #día_1 #b # 1 c #",
    "to a.b+c@d.example.": "to a.b+c@d.example .",
    "(https://a.example/b_(c)?d=1&amp;e=2#f), www.a.example.": (
        "( https://a.example/b_(c)?d=1&e=2#f ) , www.a.example ."
    ),
    "so☀\ufe0fon👋🏿👋 👨\u200d👩\u200d👧🇩🇪🇮🇹": "so ☀\ufe0f on 👋🏿 👋 👨\u200d👩\u200d👧 🇩🇪 🇮🇹",
    "1\ufe0f\u20e3go \ufe0fon": "1\ufe0f\u20e3 go on",
    "salt &amp; oil &lt;3": "salt & oil < 3",
    "हिन्दी। می\u200cروم col·lecció צה״ל #भारत": "हिन्दी । می\u200cروم col·lecció צה״ל #भारत",
}
PARTS = [*"aB1_#@.-'&;:/( \t\xa0\xad\ufe0f\u200d\u0301ﬁﷺ❤🏽🇫й中", "http://", "&amp;", "&nbsp;"]


@pytest.mark.parametrize("text", EXAMPLES)
def test_examples(text):
    tokens = EXAMPLES[text].split(" ")
    assert PROSE.tokenize(text) == tokens
    assert PROSE.tokenize(" ".join(tokens)) == tokens


@given(st.text("abZé1й中ि.,!'’-() \t"))
def test_ordinary_text_is_split_as_by_words(text):
    assert PROSE.tokenize(text) == reference.tokenize(text, "words")


@given(st.lists(st.sampled_from(PARTS)).map("".join))
def test_no_rule_looks_across_white_space(text):
    ids, found = split_block(text.encode(), PROSE)
    words = found.decode().split("\n")
    by_run = [token for run in text.split() for token in PROSE.tokenize(run)]
    assert [words[each] for each in ids] == by_run == PROSE.tokenize(text)
