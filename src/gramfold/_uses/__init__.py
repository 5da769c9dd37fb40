"""Vectors from the words around a use."""
