"""How the use of words differs between groups of text. `job.py` names the steps."""
