"""Follows every path, to settle whether words that a load may read can also run. `walk` is the way in."""
