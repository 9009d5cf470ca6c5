"""Commands that rewrite files."""
