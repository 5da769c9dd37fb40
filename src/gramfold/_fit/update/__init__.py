"""Add text to a stored model, and keep its axes. Start with `job.py`."""
