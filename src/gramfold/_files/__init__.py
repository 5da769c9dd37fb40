"""Places on any system or behind any URL, and how files appear there whole."""
