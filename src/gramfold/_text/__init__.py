"""From files to tokens: readers, tokenisers, stored segments and the vocabulary.

It stores its stages through `_engine` and compiles through `_linalg`. It knows nothing of models.
"""
