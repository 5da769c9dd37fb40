"""The command line, and the cluster that it starts."""
