"""Read-only queries of a finished model. They need no cluster."""
