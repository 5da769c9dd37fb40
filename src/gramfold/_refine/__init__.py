"""Refine a word layer by weighted least squares."""
