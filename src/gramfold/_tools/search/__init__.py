"""A saved index of texts, and search in it by words and by meaning. Start with `index.py`."""
