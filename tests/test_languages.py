"""Raw Chinese, Japanese and Thai, and German as it is written."""

import re
import sys

import icu4py
import numpy as np
import pytest
from helpers import call
from hypothesis import given, settings
from hypothesis import strategies as st
from icu4py.breakers import WordBreaker
from test_reading import write

import gramfold
from gramfold._base.errors import GramfoldWarning, UsageError
from gramfold._text.kernels import split_block
from gramfold._text.tokenizers import TextRules

ICU = TextRules("icu")
RAW = [
    "学生在学校学习历史。",
    "老师在学校研究历史。",
    "银行给企业提供贷款。",
    "企业向银行申请贷款。",
] * 6


@pytest.mark.parametrize(
    ("text", "tokens"),
    [
        ("学生在银行，ＧＤＰ增长３．５%", "学生 在 银行 ， gdp 增长 3.5 %"),
        ("请看https://a.org/x银行e-mail", "请看 https://a.org/x 银行 e-mail"),
        ("ｺﾝﾋﾟｭｰﾀｰを使う人々", "コンピューター を 使う 人々"),
        ("ภาษาไทยง่าย", "ภาษา ไทย ง่าย"),
        ("ພາສາລາວ ខ្ញុំ\u200bចង់", "ພາສາ ລາວ ខ្ញុំ ចង់"),
        ("3,5 oder 1.000,50, am 3. Mai", "3,5 oder 1.000,50 , am 3 . mai"),
        ("Bürger*innen Lehrer:in Arbeiter/-innen", "bürger*innen lehrer:in arbeiter/-innen"),
        ("Thema:Inflation und/oder Maßnahme", "thema : inflation und / oder maßnahme"),
    ],
)
def test_tokens(text, tokens):
    assert ICU.tokenize(text) == tokens.split()


@settings(max_examples=60)
@given(st.lists(st.text("学生银行𠀀ーのภาษ่aé3,。，“\u0301# \u200b\ufdd1", max_size=12), max_size=6))
def test_a_block_is_split_as_each_of_its_lines_is(lines):
    ids, words = split_block("".join(f"{line}\n" for line in lines).encode(), ICU)
    words = words.decode().split("\n")
    found = [words[each] if each >= 0 else "\n" for each in ids]
    assert found == [token for line in lines for token in [*ICU.tokenize(line), "\n"]]


def test_real_chinese_is_split_as_icu_alone_would(data):

    text = next((data / "languages").glob("[cz]h*")).read_text("utf-8")[:5000]
    for clause in re.findall(r"[\u4e00-\u9fff]+", text):
        assert ICU.tokenize(clause) == list(WordBreaker(clause, "zh"))


def test_a_model_takes_raw_text_everywhere(monkeypatch):
    model = gramfold.build(RAW, "m.zarr", "ppmi", dim=3, tokenizer="icu")
    assert model.info()["versions"]["icu"] == icu4py.icu_version
    gramfold.export(model, "m.gramfold")
    portable = gramfold.load("m.gramfold")
    assert "学生" in portable
    split = portable.embed([["银行", "贷款"]], "weighted")
    np.testing.assert_array_equal(portable.embed(["银行贷款"], "weighted"), split)
    assert "贷款" in portable.search("银行贷款", RAW, 1)[0][-1]
    monkeypatch.setattr(icu4py, "icu_version", "1.0")
    with pytest.warns(GramfoldWarning, match=r"but ICU 1\.0 is installed"):
        gramfold.load("m.gramfold")
    monkeypatch.setitem(sys.modules, "icu4py.breakers", None)
    assert portable.neighbors("学生")
    with pytest.raises(UsageError, match="'icu' extra"):
        gramfold.build(RAW, "other.zarr", tokenizer="icu")


def test_raw_text_gets_advice_before_any_work(store):
    planned = call("build", write("a.txt", "\n".join(RAW)), "-o", "m.zarr", "--dry-run")
    assert "--tokenizer icu" in planned.stderr
    with pytest.warns(GramfoldWarning, match="`tokenizer='icu'`"), pytest.raises(UsageError):
        gramfold.build(iter(RAW), "m.zarr", "refined", min_count=99)
    model = gramfold.load(store, "ppmi")
    with pytest.warns(GramfoldWarning, match="`tokenizer='icu'`"):
        assert len(model.embed(iter(RAW), "weighted")) == len(RAW)
    with pytest.raises(UsageError, match="its script has no spaces"):
        model.neighbors("银行贷款")


def test_sharp_s_and_double_s_find_each_other():
    lines = ["die Maßnahme hat Maße", "die Masse der Strasse"] * 5
    model = gramfold.build(lines, "m.zarr", "ppmi", dim=2)
    for typed, word in {"MASSNAHME": "maßnahme", "Straße": "strasse", "Masse": "masse"}.items():
        np.testing.assert_array_equal(model.transform([typed]), model.transform([[word]]))
    assert not np.array_equal(model.transform(["Masse"]), model.transform(["Maße"]))
