"""Other people's vectors: reading them, and starting a model from them."""
