"""Layers whose rows are n-grams."""
