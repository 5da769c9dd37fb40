"""Studies of focality, and their reports."""
