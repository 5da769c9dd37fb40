"""The export for model2vec gives our weighted vectors, without gramfold."""

import numpy as np
import pytest
from helpers import SMALL, call, made_up_text
from hypothesis import given
from hypothesis import strategies as st
from model2vec import StaticModel
from tokenizers import Tokenizer

import gramfold

PROSE = [
    "Don’t e-mail Ann.Lee@example.org, see https://example.org/a_(b)?c=1. #Tag @you",
    "ΟΔΟΣ İstanbul cafe\u0301 ﬁne co\xadop l·l &amp; 3.5\xa0km snake_case",
    "👍🏽 👨‍👩‍👧 🇩🇪 1️⃣ ❤️ हिन्दी می‌خواهم 中",
    "L’état qu'il dell'anno Lehrer*innen Ärzt:in 1.000,5 ＸＹ１ ２．５ ﻛﺘﺎﺏ ﻻ IRMAK it's",
]
LINES = [*made_up_text(300).splitlines(), *PROSE]
TOKENIZERS = ["standard", "turkish", "icu", "prose", "treebank", "words", "whitespace", "chars"]


@pytest.mark.parametrize(
    ("tokenizer", "keep_case"),
    [*((each, False) for each in TOKENIZERS), ("standard", True), ("words", True)],
)
def test_model2vec_splits_and_pools_as_we_do(tokenizer, keep_case):
    settings = {"tokenizer": tokenizer, "keep_case": keep_case, "whiten": not keep_case}
    model = gramfold.build(LINES, "s.zarr", SMALL["ppmi"], dim=8, **settings)
    assert gramfold.export(model, "shipped", "model2vec") == len(model.words)
    texts = [*LINES, " ".join(LINES[:100]), "a1 " * 600 + "b2 " * 900, "A0\nB0", "", "a0 ☃"]
    if tokenizer == "chars":
        texts.remove(PROSE[2])  # its Hindi has joined consonants, which the export says it lacks
    theirs = StaticModel.from_pretrained("shipped").encode(texts)
    np.testing.assert_allclose(theirs, model.embed(texts, pool="weighted"), atol=1e-4)

    splitter, known = Tokenizer.from_file("shipped/tokenizer.json"), set(model.words)
    pieces = [*"".join(PROSE).replace("Σ", "").replace("中", ""), *" ".join(PROSE).split(), "\t"]

    @given(st.lists(st.sampled_from(pieces)).map("".join))
    def its_tokens_are_ours(text):
        text = text.replace("Σ", "").replace("中中", "中")
        ours = [token if token in known else "[no word]" for token in model.tokenize(text)]
        assert splitter.encode(text).tokens == ours

    if tokenizer != "chars":
        its_tokens_are_ours()


def test_text_without_spaces_is_cut_into_known_words():
    texts = [
        "我们喜欢北京的天气。",
        "他们在上海学习Python和历史。",
        "北京大学的学生喜欢历史",
        "ｶﾞｲﾄﾞを読む",
    ]
    model = gramfold.build([*LINES, *texts], "s.zarr", SMALL["ppmi"], tokenizer="standard", dim=8)
    result = call("export", "s.zarr", "-o", "shipped", "--format", "model2vec")
    assert "cut into the longest known words" in result.stdout
    theirs = StaticModel.from_pretrained("shipped").encode(texts)
    np.testing.assert_allclose(theirs, model.embed(texts, pool="weighted"), atol=1e-4)


def test_the_command_says_what_is_lost(store):
    result = call("export", store, "--model", "two", "-o", "shipped", "--format", "model2vec")
    assert "It lacks the phrase layers.\nLoad it with model2vec 0.10 or later" in result.stdout
    model = gramfold.load(store, "two")
    theirs = StaticModel.from_pretrained("shipped").encode(["a0 b1"])
    np.testing.assert_allclose(theirs, model.embed(["a0 b1"], pool="weighted"), atol=1e-5)
    assert "--attr LOWER" in call("export", store, "--model", "ppmi", "-o", "v.txt").stdout
