"""A comparison for people to read: its wording, its printed tables and its CSV files."""
