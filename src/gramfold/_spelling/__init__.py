"""Vectors from the letters of words."""
