"""Facts about the input. Nothing here changes it."""
