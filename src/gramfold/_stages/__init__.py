"""Resumable steps, each from stored inputs to stored outputs."""
