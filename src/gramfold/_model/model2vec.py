"""Write a folder that model2vec and sentence-transformers load.

They take the mean of a text's rows, at unit length. With weight · (vector − the corpus's centre)
as each word's row, that is our weighted pooling.
"""

import json
from typing import IO

import numpy as np

from gramfold._files.folder import Folder
from gramfold._model.lookup import WordLookup
from gramfold._model.search import row_blocks
from gramfold._pretrained.tokenizer_json import tokenizer_json

FILES = ("model.safetensors", "tokenizer.json", "modules.json", "config.json")
_MODULES = {"StaticEmbedding": ".", "Normalize": "1_Normalize"}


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
    weights, centre = words.document_weighting
    shape = len(weights) + 1, words.dim  # a last row of zeros stands for every unknown word
    entry = {"dtype": "F32", "shape": shape, "data_offsets": [0, 4 * shape[0] * shape[1]]}
    header = json.dumps({"embeddings": entry}).encode()
    header += b" " * (-len(header) % 8)
    stream.write(len(header).to_bytes(8, "little") + header)
    for start, block in row_blocks(words.table.stored):
        rows = weights[start : start + len(block), None] * (block - centre)
        stream.write(rows.astype("<f4").tobytes())
    stream.write(np.zeros(words.dim, "<f4").tobytes())


def what_is_lost(words: WordLookup, has_phrases: bool) -> list[str]:
    tokenizer = words.vocabulary.rules.tokenizer
    losses = {
        "spelling, so unknown words are passed over": words.can_spell,
        "the terms": bool(words.terms),
        "the phrase layers": has_phrases,
        "ICU's word breaker, so put spaces between the words of a text first": tokenizer == "icu",
        "the rule that joined consonants of Indic scripts are one character": tokenizer == "chars",
    }
    return [loss for loss, applies in losses.items() if applies]
