"""The stages that only an update needs."""
