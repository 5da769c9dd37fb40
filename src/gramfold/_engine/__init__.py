"""Runs the stages of a job once, in bounded memory, and resumes them. It knows nothing of words."""
