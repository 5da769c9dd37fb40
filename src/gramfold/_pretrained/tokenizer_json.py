"""Our text rules, in the form of Hugging Face's `tokenizers` library."""

import re
import unicodedata
from collections.abc import Iterable
from typing import Any

from gramfold._tokens.rules import _PATTERNS, _PROSE_SPELLINGS, WHITE_SPACE, TextRules

NO_WORD = "[no word]"  # it holds a space, so no token can be it
_LATIN_LIGATURES = "Ĳĳﬀﬁﬂﬃﬄﬅﬆ"
# The library lower-cases letter by letter, and so misses that Greek has another sigma at the end.
_FINAL_SIGMA = r"(?<=\p{L})Σ(?!\p{L})"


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
    if rules.tokenizer in ("prose", "icu"):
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
