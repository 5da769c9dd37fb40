"""From a corpus and a recipe to a stored model. `pipeline.py` lists the steps.

Each step has a module or a folder. It may use every part but `_tools` and `_cli`.
"""
