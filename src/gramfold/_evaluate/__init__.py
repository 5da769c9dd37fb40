"""Word similarity and analogy tests."""
