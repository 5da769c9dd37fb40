"""Vectors for terms of several words."""
