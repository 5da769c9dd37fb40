"""Write a folder that model2vec and sentence-transformers load.

They take the mean of a text's rows, at unit length. With what each word adds to a text as its
row, that is our weighted pooling.

Our text rules, in the form of Hugging Face's `tokenizers` library.
"""

import json
import re
import unicodedata
from collections.abc import Iterable
from typing import IO, Any

import numpy as np

from gramfold._engine.folder import Folder
from gramfold._model.lookup import WordLookup
from gramfold._text.tokenizers import (
    _PATTERNS,
    _PROSE_SPELLINGS,
    WHITE_SPACE,
    WITH_DICTIONARIES,
    TextRules,
)

NO_WORD = "[no word]"  # it holds a space, so no token can be it
_LATIN_LIGATURES = "Ĳĳﬀﬁﬂﬃﬄﬅﬆ"
# The library lower-cases letter by letter, and so misses that Greek has another sigma at the end.
_FINAL_SIGMA = r"(?<=\p{L})Σ(?!\p{L})"

FILES = ("model.safetensors", "tokenizer.json", "modules.json", "config.json")
_MODULES = {"StaticEmbedding": ".", "Normalize": "1_Normalize"}


def tokenizer_json(rules: TextRules, words: Iterable[str]) -> dict[str, Any]:
    """A word's id is its place in `words`, and every other token has the next one."""
    ids = {word: place for place, word in enumerate([*words, NO_WORD])}
    return {
        "version": "1.0",
        "truncation": None,
        "padding": None,
        "added_tokens": [],
        "normalizer": {"type": "Sequence", "normalizers": _normalizers(rules)},
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": _splitters(rules)},
        "post_processor": None,
        "decoder": None,
        "model": {"type": "WordLevel", "vocab": ids, "unk_token": NO_WORD},
    }


def _replacing(old: str, new: str, kind: str = "String") -> dict[str, Any]:
    return {"type": "Replace", "pattern": {kind: old}, "content": new}


def _normalizers(rules: TextRules) -> list[dict[str, Any]]:
    steps = []
    if rules.tokenizer in ("prose", *WITH_DICTIONARIES):
        ligatures = {each: unicodedata.normalize("NFKC", each) for each in _LATIN_LIGATURES}
        steps += [_replacing(*pair) for pair in (_PROSE_SPELLINGS | ligatures).items()]
    steps += [_replacing("\ufeff", ""), {"type": "NFC"}]
    if not rules.keep_case:
        steps += [_replacing("İ", "i"), _replacing(_FINAL_SIGMA, "ς", "Regex")]
        steps += [{"type": "Lowercase"}, {"type": "NFC"}]
    if rules.tokenizer not in ("whitespace", "chars"):
        steps.append(_replacing("\u2019", "'"))
    return steps


def _splitters(rules: TextRules) -> list[dict[str, Any]]:
    patterns = [f"[^{WHITE_SPACE}]+"]
    if rules.tokenizer != "whitespace":
        name = "prose" if rules.tokenizer == "icu" else rules.tokenizer
        patterns.append(_for_oniguruma(_PATTERNS[name]))
    keeping_matches = {"type": "Split", "behavior": "Removed", "invert": True}
    return [{**keeping_matches, "pattern": {"Regex": pattern}} for pattern in patterns]


def _for_oniguruma(pattern: str) -> str:
    """One of our patterns, in the syntax of the library's regular expressions."""
    pattern = pattern.removeprefix("(?V1)").replace("{0,4}+", "{0,4}")
    pattern = re.sub(r"--([^\]]+)\]", r"&&[^\1]]", pattern)  # a difference of sets
    return re.sub(r"\\u(\w{4})|\\U(\w{8})", lambda code: chr(int(code[1] or code[2], 16)), pattern)


def write_model2vec(words: WordLookup, folder: Folder) -> None:
    with folder.writing("model.safetensors") as stream:
        _write_rows(words, stream)
    with folder.writing("tokenizer.json") as stream:
        tokenizer = tokenizer_json(words.vocabulary.rules, words.vocabulary.words)
        stream.write(json.dumps(tokenizer).encode())
    modules = [
        {"idx": at, "name": str(at), "path": path, "type": f"sentence_transformers.models.{name}"}
        for at, (name, path) in enumerate(_MODULES.items())
    ]
    folder.write_json("modules.json", modules)
    settings = {"hidden_dim": words.dim, "normalize": True, "max_length": None}  # no text is cut
    folder.write_json("config.json", {"model_type": "model2vec", **settings})


def _write_rows(words: WordLookup, stream: IO[bytes]) -> None:
    """In the safetensors format: the length of a header, that header, and the values."""
    weighting = words.document_weighting
    shape = (
        len(weighting.weights) + 1,
        words.dim,
    )  # a last row of zeros stands for every unknown word
    entry = {"dtype": "F32", "shape": shape, "data_offsets": [0, 4 * shape[0] * shape[1]]}
    header = json.dumps({"embeddings": entry}).encode()
    header += b" " * (-len(header) % 8)
    stream.write(len(header).to_bytes(8, "little") + header)
    start = 0
    for block in words.table.blocks():
        rows = weighting.rows(block, weighting.weights[start : start + len(block)])
        stream.write(rows.astype("<f4").tobytes())
        start += len(block)
    stream.write(np.zeros(words.dim, "<f4").tobytes())


def advice_on(words: WordLookup, has_phrases: bool) -> str:
    tokenizer = words.vocabulary.rules.tokenizer
    losses = {
        "spelling, so unknown words are passed over": words.can_spell,
        "the terms": bool(words.terms),
        "the phrase layers": has_phrases,
        "ICU's word breaker, so put spaces between the words of a text first": tokenizer == "icu",
        "the rule that joined consonants of Indic scripts are one character": tokenizer == "chars",
    }
    lost = "; ".join(loss for loss, applies in losses.items() if applies)
    return lost and f"It lacks {lost}."
