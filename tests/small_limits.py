"""Lower the sizes at which a model is cut into blocks, streamed or spilled to disk.

Small test data then takes the paths that large data does. This is the one place where the tests of
models name the package's insides.
"""

_LIMITS = {
    "streamed rows": {"lookup._SMALL_BYTES": 0, "lookup._MEMORY_SHARE": 0},
    "rows held at the second query": {"lookup._SMALL_BYTES": 0},
    "row blocks": {"lookup._BLOCK_VALUES": 700},
    "score groups": {"lookup._GROUPS": 6},
    "embedding": {"pooling._BLOCK_VALUES": 40, "embedding._IN_MEMORY_BYTES": 0},
    "portable chunks": {"portable._CHUNK_BYTES": 20_000},
    "portable check": {"portable._CHECKED_AT_ONCE": 0},
    "vector files": {
        "vector_files._BLOCK_VALUES": 18,
        "vector_files._NPY_BLOCK_BYTES": 100,
    },
}


def lower(monkeypatch, *limits):
    for limit in limits:
        for name, value in _LIMITS[limit].items():
            monkeypatch.setattr(f"gramfold._model.{name}", value)
    if "embedding" in limits:
        monkeypatch.setattr("gramfold._text.readers.containers.CHUNK_BYTES", 11)
