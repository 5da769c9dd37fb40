"""The export for model2vec gives our weighted vectors, without gramfold."""

import json

import numpy as np
import pytest
from helpers import SMALL, call, made_up_text
from hypothesis import given
from hypothesis import strategies as st
from model2vec import StaticModel
from tokenizers import Tokenizer

import gramfold
from gramfold._text.tokenizers import TextRules
from gramfold._tools.model2vec import tokenizer_json

PROSE = [
    "Don’t e-mail Ann.Lee@example.org, see https://example.org/a_(b)?c=1. #Tag @you",
    "ΟΔΟΣ İstanbul cafe\u0301 ﬁne co\xadop l·l &amp; 3.5\xa0km snake_case",
    "👍🏽 👨‍👩‍👧 🇩🇪 1️⃣ ❤️ हिन्दी می‌خواهم 中文",
]
LINES = [*made_up_text(300).splitlines(), *PROSE]


@pytest.mark.parametrize("tokenizer", ["prose", "words", "whitespace", "chars"])
def test_model2vec_encodes_as_we_pool(tokenizer):
    model = gramfold.build(LINES, "s.zarr", SMALL["ppmi"], tokenizer=tokenizer, dim=8)
    assert gramfold.export(model, "shipped", "model2vec") == len(model.words)
    texts = [*LINES, " ".join(LINES[:100]), "A0\nB0", "", "a0 ☃"]
    if tokenizer == "chars":
        texts.remove(PROSE[2])  # its Hindi has joined consonants, which the export says it lacks
    theirs = StaticModel.from_pretrained("shipped").encode(texts)
    np.testing.assert_allclose(theirs, model.embed(texts, pool="weighted"), atol=1e-4)


@pytest.mark.parametrize("keep_case", [False, True])
@pytest.mark.parametrize("tokenizer", ["prose", "words", "whitespace"])
@given(pieces=st.lists(st.sampled_from([*"".join(PROSE), *" ".join(PROSE).split(), "\t"])))
def test_its_tokens_are_ours(tokenizer, keep_case, pieces):
    rules, text = TextRules(tokenizer, keep_case), "".join(pieces).replace("Σ", "")
    ours = rules.tokenize(text)
    theirs = Tokenizer.from_str(json.dumps(tokenizer_json(rules, dict.fromkeys(ours))))
    assert theirs.encode(text).tokens == ours


def test_the_command_says_what_is_lost(store):
    result = call("export", store, "--model", "two", "-o", "shipped", "--format", "model2vec")
    assert "It lacks the phrase layers" in result.stdout
    model = gramfold.load(store, "two")
    theirs = StaticModel.from_pretrained("shipped").encode(["a0 b1"])
    np.testing.assert_allclose(theirs, model.embed(["a0 b1"], pool="weighted"), atol=1e-5)
    assert "--attr LOWER" in call("export", store, "--model", "ppmi", "-o", "v.txt").stdout
