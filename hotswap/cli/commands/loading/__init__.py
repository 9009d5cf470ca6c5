"""Commands for rewriting at load time."""
