"""The tile-level intermediate form, and how to build and rewrite it."""
