"""Vectors for any strings, from their character n-grams. Queries use this, so it needs no numba.

An n-gram is known by its key: starting from 0, each of its code points c in turn makes the key
(key + c + 1) · _MULTIPLIER modulo 2⁶⁴. Stores hold these keys, so the rule must never change.
"""

import functools
from collections.abc import Sequence

import numpy as np

from gramfold._base.types import Array, Sparse
from gramfold._engine.stage import Stage
from gramfold._linalg.projection import normalize_rows
from gramfold._model.stack import Group, StoredLayer

_SHORTEST, _LONGEST = 3, 6
# From here on a character is mostly a syllable or a word (Han, kana, Hangul, emoji), so an n-gram
# that holds one may be shorter.
_FIRST_SYLLABIC = 0x2E80
_START, _END = 0x110000, 0x110001  # the marks around a word lie beyond Unicode: no text has them
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
_KEPT_AT_EACH_END = 32  # characters of a longer token, which bounds its cost
_NGRAMS_AT_ONCE = 2**13  # whose vectors are copied: 15 MB at 300 dimensions
BATCH = 2**13  # strings whose n-grams are listed at once: at most 50 MB


class NgramSpeller:
    """Gives strings unit vectors beside those of some word layers, or zeros."""

    def __init__(self, layers: Sequence[StoredLayer[Stage | Group]]) -> None:
        first = max(at for at, layer in enumerate(layers) if "spelling" in layer.stages)
        spelling = layers[first].stages["spelling"]
        self._keys, self._vectors = spelling.array("keys")[:], spelling.array("ngram_vectors")[:]
        # Up to the lengths of its rows, all that follows spelling is linear.
        turns: list[Array] = []
        for index, layer in enumerate(layers[first:]):
            if index:
                turns.append(layer.projection().matrix(np.float64))
            if not layer.blend and (rotation := layer.rotation) is not None:
                turns.append(rotation)
        self._turn = functools.reduce(np.matmul, turns).astype(np.float32) if turns else None

    def __call__(self, strings: Sequence[str]) -> Array:
        holds = ngram_matrix(strings, self._keys)
        needed = np.unique(holds.indices)
        sums = np.zeros((len(strings), self._vectors.shape[1]), np.float32)
        for start in range(0, len(needed), _NGRAMS_AT_ONCE):
            some = needed[start : start + _NGRAMS_AT_ONCE]
            sums += holds[:, some] @ self._vectors[some].astype(np.float32)
        return normalize_rows(sums if self._turn is None else sums @ self._turn)


def ngram_matrix(strings: Sequence[str], keys: Array) -> Sparse:
    """n × g: a string that holds m of the n-grams in `keys` has 1/√m in each of their columns."""
    import scipy.sparse

    blocks = [scipy.sparse.csr_matrix((0, len(keys)), dtype=np.float32)]
    for start in range(0, len(strings), BATCH):
        batch = strings[start : start + BATCH]
        owners, found = ngram_keys(batch)
        columns = np.searchsorted(keys, found)
        is_known = columns < len(keys)
        is_known[is_known] = keys[columns[is_known]] == found[is_known]
        owners, columns = owners[is_known], columns[is_known]
        values = (np.bincount(owners)[owners] ** -0.5).astype(np.float32)
        blocks.append(scipy.sparse.csr_matrix((values, (owners, columns)), (len(batch), len(keys))))
    return scipy.sparse.vstack(blocks, format="csr")


def ngram_keys(strings: Sequence[str]) -> tuple[Array, Array]:
    """Each string's distinct n-grams, as the string's index and the key."""
    codes, owners = _marked_code_points(strings)
    is_syllabic = (codes >= _FIRST_SYLLABIC) & (codes < _START)
    # At each length, entry i describes the n-gram that starts at codes[i].
    keys, has_syllable = np.zeros(len(codes), np.uint64), np.zeros(len(codes), bool)
    found_owners, found_keys = [], []
    for length in range(1, _LONGEST + 1):
        last = slice(length - 1, None)
        starts = len(codes[last])
        keys = (keys[:starts] + codes[last] + np.uint64(1)) * _MULTIPLIER
        has_syllable = has_syllable[:starts] | is_syllabic[last]
        is_wanted = (owners[:starts] == owners[last]) & (has_syllable | (length >= _SHORTEST))
        found_owners.append(owners[:starts][is_wanted])
        found_keys.append(keys[is_wanted])
    owners, keys = np.concatenate(found_owners), np.concatenate(found_keys)
    # Keys lie far apart, so this brings equal pairs together, far sooner than a stable sort would.
    order = np.argsort(keys + owners.astype(np.uint64))
    owners, keys = owners[order], keys[order]
    is_first = np.ones(len(keys), bool)
    is_first[1:] = (keys[1:] != keys[:-1]) | (owners[1:] != owners[:-1])
    return owners[is_first], keys[is_first]


def _marked_code_points(strings: Sequence[str]) -> tuple[Array, Array]:
    """The strings end to end, each between its two marks, and the string that each place is in."""
    kept = _KEPT_AT_EACH_END
    clipped = [each if len(each) <= 2 * kept else each[:kept] + each[-kept:] for each in strings]
    text = "".join(f"<{each}>" for each in clipped).encode("utf-32-le", "surrogatepass")
    codes = np.frombuffer(text, "<u4").astype(np.uint64)
    lengths = np.array([len(each) + 2 for each in clipped], np.int64)
    ends = np.cumsum(lengths)
    codes[ends - lengths], codes[ends - 1] = _START, _END
    return codes, np.repeat(np.arange(len(clipped), dtype=np.int32), lengths)
