"""Write a folder that model2vec and sentence-transformers load.

They take the mean of a text's rows, at unit length. With what each word adds to a text as its
row, that is our weighted pooling. Our text rules are written in the form of Hugging Face's
`tokenizers` library.
"""

import json
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from typing import IO, Any

import numpy as np

from gramfold._engine.folder import Folder
from gramfold._model.lookup import WordLookup
from gramfold._text import tokenizers
from gramfold._text.tokenizers import FOR_PROSE, WHITE_SPACE, WITH_DICTIONARIES, TextRules

FILES = ("model.safetensors", "tokenizer.json", "modules.json", "config.json")
_ROWS = 2**13
_MODULES = {"StaticEmbedding": ".", "Normalize": "1_Normalize"}
_NO_WORD = "[no word]"  # it holds a space, so no token can be it
# The library lower-cases letter by letter, and so misses that Greek has another sigma at the end.
_FINAL_SIGMA = r"(?<=\p{L})Σ(?!\p{L})"
_VARIANT_FORMS = "Ĳĳ" + "".join(map(chr, range(0xFB00, 0xFFA0)))  # ligatures and other widths
_UNSPACED = tokenizers._UNSPACED_LETTER


def write_model2vec(words: WordLookup, folder: Folder) -> None:
    with folder.writing("model.safetensors") as stream:
        _write_rows(words, stream)
    with folder.writing("tokenizer.json") as stream:
        tokenizer = _tokenizer(words.vocabulary.rules, words.vocabulary.words.tolist())
        stream.write(json.dumps(tokenizer).encode())
    modules = [
        {"idx": at, "name": str(at), "path": path, "type": f"sentence_transformers.models.{name}"}
        for at, (name, path) in enumerate(_MODULES.items())
    ]
    folder.write_json("modules.json", modules)
    settings = {"hidden_dim": words.dim, "normalize": True, "max_length": None}  # no text is cut
    folder.write_json("config.json", {"model_type": "model2vec", **settings})


def advice_on(words: WordLookup, has_phrases: bool) -> str:
    rules, known = words.vocabulary.rules, words.vocabulary.words
    losses = {
        "spelling, so unknown words are passed over": words.can_spell,
        "the terms": words.terms,
        "the phrase layers": has_phrases,
        "ICU's word breaker, so text without spaces is cut into the longest known words": (
            rules.tokenizer in WITH_DICTIONARIES and any(map(tokenizers.has_unspaced_script, known))
        ),
        "the rule that joined consonants of Indic scripts are one character": (
            rules.tokenizer == "chars"
        ),
    }
    lost = "; ".join(loss for loss, applies in losses.items() if applies)
    version = "Load it with model2vec 0.10 or later; earlier ones cut long texts short."
    return f"It lacks {lost}.\n{version}" if lost else version


def _write_rows(words: WordLookup, stream: IO[bytes]) -> None:
    """In the safetensors format: the length of a header, that header, and the values."""
    rows = len(words.vocabulary) + 1
    entry = {"dtype": "F32", "shape": [rows, words.dim], "data_offsets": [0, 4 * rows * words.dim]}
    header = json.dumps({"embeddings": entry}).encode()
    header += b" " * (-len(header) % 8)
    stream.write(len(header).to_bytes(8, "little") + header)
    for start in range(0, rows - 1, _ROWS):
        added = words.text_rows(words.vocabulary.words[start : start + _ROWS].tolist())
        stream.write(added.astype("<f4").tobytes())
    stream.write(np.zeros(words.dim, "<f4").tobytes())  # for every unknown word


def _tokenizer(rules: TextRules, words: list[str]) -> dict[str, Any]:
    """A word's id is its place in `words`, and every other token has the next one."""
    ids = {word: place for place, word in enumerate([*words, _NO_WORD])}
    return {
        "version": "1.0",
        "added_tokens": [],
        "normalizer": {"type": "Sequence", "normalizers": _normalizers(rules, words)},
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": _splitters(rules, words)},
        "model": {"type": "WordLevel", "vocab": ids, "unk_token": _NO_WORD},
    }


def _replacing(old: str, new: str, kind: str = "String") -> dict[str, Any]:
    return {"type": "Replace", "pattern": {kind: old}, "content": new}


def _normalizers(rules: TextRules, words: list[str]) -> list[dict[str, Any]]:
    steps = []
    if rules.tokenizer in FOR_PROSE:
        steps += [_replacing(*pair) for pair in tokenizers._PROSE_SPELLINGS.items()]
    if rules.tokenizer in WITH_DICTIONARIES:
        steps.append(_replacing("(?<=[０-９])．(?=[０-９])", ".", "Regex"))
    # Each step is a pass over the text, so forms of letters that no word has get none.
    letters = set(unicodedata.normalize("NFD", "".join(words)))
    cased = TextRules(rules.tokenizer, True)
    for form in _VARIANT_FORMS:
        plain = unicodedata.normalize("NFKC", form)
        is_undone = cased.tokenize(form) == cased.tokenize(plain) != [form]
        its_letters = unicodedata.normalize("NFD", rules.normalize(plain).strip())
        if is_undone and letters.issuperset(its_letters):
            steps.append(_replacing(form, plain))
    steps += [_replacing("\ufeff", ""), {"type": "NFC"}]
    if not rules.keep_case:
        steps += [_replacing(each, rules.normalize(each)) for each in "Iİ"]
        steps += [_replacing(_FINAL_SIGMA, "ς", "Regex"), {"type": "Lowercase"}, {"type": "NFC"}]
    if rules.tokenizer not in ("whitespace", "chars"):
        steps.append(_replacing("\u2019", "'"))
    return steps


def _splitters(rules: TextRules, words: list[str]) -> list[dict[str, Any]]:
    def step(pattern: str, keeps_rest: bool = False) -> dict[str, Any]:
        behavior = "Isolated" if keeps_rest else "Removed"
        regex = {"Regex": _for_oniguruma(pattern)}
        return {"type": "Split", "pattern": regex, "behavior": behavior, "invert": not keeps_rest}

    steps = [step(f"[^{WHITE_SPACE}]+")]
    if rules.tokenizer in WITH_DICTIONARIES:
        unspaced = filter(tokenizers._pattern("run").fullmatch, words)
        steps.append(step(rf"{_UNSPACED}+\p{{M}}*", keeps_rest=True))
        if longest_word := _longest_of(unspaced):
            steps.append(step(longest_word, keeps_rest=True))
    if rules.tokenizer != "whitespace":
        steps.append(step(tokenizers._PATTERNS[rules.tokenizer]))
    return steps


def _longest_of(words: Iterable[str]) -> str:
    """A pattern for the longest of these words, which are all letters. It stands in for ICU."""
    endings = defaultdict(list)  # by the first letter, so that few alternatives are tried
    for word in sorted(words, key=len, reverse=True):
        endings[word[0]].append(word[1:])
    return "|".join(f"{first}(?:{'|'.join(rest)})" for first, rest in endings.items())


def _for_oniguruma(pattern: str) -> str:
    """One of our patterns, in the syntax of the library's regular expressions."""
    pattern = pattern.removeprefix("(?V1)").replace("{0,4}+", "{0,4}")
    pattern = re.sub(r"--([^\]]+)\]", r"&&[^\1]]", pattern)  # a difference of sets
    return re.sub(r"\\u(\w{4})|\\U(\w{8})", lambda code: chr(int(code[1] or code[2], 16)), pattern)
