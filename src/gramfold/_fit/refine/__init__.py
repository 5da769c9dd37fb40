"""Refine a word layer by weighted least squares. Start with `stage.py`."""
