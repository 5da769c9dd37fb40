"""Any file in, clean records out. `records.py` has the one way in."""
