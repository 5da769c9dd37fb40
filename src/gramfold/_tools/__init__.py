"""What is done with a model: compare, search, evaluate, export, reports and the vectorizer.

It may use every part but `_cli`.
"""
