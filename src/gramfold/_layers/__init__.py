"""What all layers share: the word table, their inputs, and the stages of an SVD."""
