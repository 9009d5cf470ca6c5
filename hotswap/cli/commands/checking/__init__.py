"""Commands that check and inspect a rewrite."""
