"""Directory trees: whole installations, in which code is found by content."""
