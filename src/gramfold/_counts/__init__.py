"""Count words in their contexts."""
