"""The tokenisers on raw text: prose, scripts without spaces, elisions, German and Turkish."""

import functools
import re
import tempfile
import warnings
from collections import Counter
from pathlib import Path

import icu4py
import numpy as np
import pytest
import reference
from helpers import call
from hypothesis import given, settings
from hypothesis import strategies as st
from icu4py.breakers import WordBreaker

import gramfold

RAW = [
    "学生在学校学习历史。",
    "老师在学校研究历史。",
    "银行给企业提供贷款。",
    "企业向银行申请贷款。",
] * 6
PROSE = {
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
SCRIPTS = {
    "学生在银行，ＧＤＰ增长３．５%": "学生 在 银行 ， gdp 增长 3.5 %",
    "请看https://a.org/x银行e-mail": "请看 https://a.org/x 银行 e-mail",
    "ｺﾝﾋﾟｭｰﾀｰを使う人々": "コンピューター を 使う 人々",
    "ภาษาไทยง่าย": "ภาษา ไทย ง่าย",
    "ພາສາລາວ ខ្ញុំ\u200bចង់": "ພາສາ ລາວ ខ្ញុំ ចង់",
    "3,5 oder 1.000,50, am 3. Mai": "3,5 oder 1.000,50 , am 3 . mai",
    "Bürger*innen Lehrer:in Arbeiter/-innen": "bürger*innen lehrer:in arbeiter/-innen",
    "Thema:Inflation und/oder Maßnahme": "thema : inflation und / oder maßnahme",
}
ELISIONS = {
    "L’état, d'État qu'il n'y jusqu'à": "l' état , d' état qu' il n' y jusqu' à",
    "c'est-à-dire l'homme (l'œuvre)": "c' est-à-dire l' homme ( l' œuvre )",
    "dell'arte un'altra dov'è all'80%": "dell' arte un' altra dov' è all' 80 %",
    "aujourd'hui quelqu'un main-d'œuvre": "aujourd'hui quelqu'un main-d'œuvre",
}
ENGLISH = "don't it's i'd i'm we'll they're all's bell's d's o'clock o'er y'all ma'am c'mon qur'an"
PARTS = [*"aBIl1_#@.-'&;:/( \t\xa0\xad\ufe0f\u200d\u0301ﬁﷺ❤🏽🇫й", "http://", "&amp;", "&nbsp;"]
PARTS += [*"学生银行𠀀ーのภาษ่é,。，“\u200b\ufdd1", "l'a", "３．"]


@functools.cache
def tokenizer(name):
    with tempfile.TemporaryDirectory() as store:
        return gramfold.build(["a b c", "b a c a"], store, "ppmi", dim=1, tokenizer=name).tokenize


@pytest.mark.parametrize(
    ("name", "examples"),
    [
        ("prose", PROSE),
        ("icu", PROSE | SCRIPTS | {"l'état": "l'état"}),
        ("standard", PROSE | SCRIPTS | ELISIONS | {ENGLISH: ENGLISH}),
        ("turkish", SCRIPTS | {"IŞIK İzmir'e I\u0307z": "ışık izmir'e iz"}),
    ],
)
def test_tokens(name, examples):
    for text, tokens in examples.items():
        if name != "turkish" or "Inflation" not in text:
            assert tokenizer(name)(text) == tokens.split(" ")


@given(st.text("abZé1й中ि.,!'’-() \t"))
def test_prose_splits_ordinary_text_as_words_does(text):
    assert tokenizer("prose")(text) == reference.tokenize(text, "words")


@pytest.mark.parametrize("name", ["prose", "standard", "turkish"])
@settings(max_examples=3)
@given(st.randoms(use_true_random=True))
def test_a_build_splits_text_as_a_query_does_and_never_across_white_space(name, random):
    lines = ["".join(random.choices(PARTS, k=random.randrange(15))) for _ in range(300)]
    tokens = [token for line in lines for token in tokenizer(name)(line)]
    assert tokens == [t for line in lines for run in line.split() for t in tokenizer(name)(run)]
    with tempfile.TemporaryDirectory() as store:
        model = gramfold.build(lines, store, "ppmi", dim=1, tokenizer=name)
        assert dict(zip(model.words, model.word_counts, strict=True)) == Counter(tokens)


def test_real_chinese_is_split_as_icu_alone_would(data):
    text = (data / "languages/zh_pud.txt").read_text("utf-8")[:5000]
    for clause in re.findall(r"[\u4e00-\u9fff]+", text):
        assert tokenizer("standard")(clause) == list(WordBreaker(clause, "zh"))


@pytest.mark.parametrize("recipe", ["ppmi", "1layer", "refined"])
def test_raw_chinese_needs_no_flag(recipe):
    with warnings.catch_warnings():
        warnings.filterwarnings("error", ".*tokenizer")
        assert {"学生", "银行"} <= set(gramfold.build(RAW * 9, "m.zarr", recipe, dim=3).words)


def test_a_model_takes_raw_text_everywhere(store, monkeypatch):
    model = gramfold.build(RAW, "m.zarr", "ppmi", dim=3)
    assert model.info()["versions"]["icu"] == icu4py.icu_version
    gramfold.export(model, "m.gramfold")
    portable = gramfold.load("m.gramfold")
    split = portable.embed([["银行", "贷款"]], "weighted")
    np.testing.assert_array_equal(portable.embed(["银行贷款"], "weighted"), split)
    assert "贷款" in portable.search("银行贷款", RAW, 1)[0][-1]
    monkeypatch.setattr(icu4py, "icu_version", "1.0")
    with pytest.warns(UserWarning, match=r"but ICU 1\.0 is installed"):
        gramfold.load("m.gramfold")
    with warnings.catch_warnings(action="error"):
        gramfold.load(store, "ppmi")  # ICU had no part in its words


def test_words_that_someone_has_parted_stay_as_they_are():
    lines = ["学生 在 中国人民大学 学习 历史", "老师 在 中国人民大学 研究 历史"]
    assert "中国人民大学" in gramfold.build(lines, "m.zarr", "ppmi", dim=2)


def test_a_tokeniser_that_needs_spaces_gets_advice():
    advice = "`tokenizer='standard'`"
    Path("a.txt").write_text("\n".join(RAW), "utf-8")
    planned = call("build", "a.txt", "-o", "m.zarr", "--tokenizer=words", "--dry-run")
    assert "--tokenizer standard" in planned.stderr
    with pytest.warns(UserWarning, match=advice):
        model = gramfold.build(iter(RAW), "m.zarr", "ppmi", tokenizer="words")
    with pytest.warns(UserWarning, match=advice):
        assert len(model.embed(iter(RAW), "weighted")) == len(RAW)
    with pytest.raises(gramfold.GramfoldError, match="its script has no spaces"):
        model.neighbors("银行贷款")


def test_turkish_is_recognised_and_keeps_its_two_kinds_of_i():
    lines = ["Irmak IŞIK verdi", "ırmak ışık aldı", "İzmir ırmak", "izmir ışık"]
    model = gramfold.build(iter(lines), "m.zarr", "ppmi", dim=2)
    assert set(model.words) == {"ırmak", "ışık", "izmir", "verdi", "aldı"}
    for typed in ("IRMAK", ["Irmak"]):
        np.testing.assert_array_equal(model.transform([typed])[0], model["ırmak"])
    assert gramfold.build(lines, "m.zarr", "ppmi", dim=2).info() == model.info()
    assert "ılık" in gramfold.update("m.zarr", ["ILIK su"], overwrite=True)
    english = ["In Diyarbakır I think it is dry in spring", "It is in this city I live"]
    assert {"i", "in", "it"} <= set(gramfold.build(english, "e.zarr", "ppmi", dim=2).words)


def test_sharp_s_and_double_s_find_each_other():
    lines = ["die Maßnahme hat Maße", "die Masse der Strasse"] * 5
    model = gramfold.build(lines, "m.zarr", "ppmi", dim=2)
    for typed, word in {"MASSNAHME": "maßnahme", "Straße": "strasse", "Masse": "masse"}.items():
        np.testing.assert_array_equal(model.transform([typed]), model.transform([[word]]))
    assert not np.array_equal(model.transform(["Masse"]), model.transform(["Maße"]))
