"""The version. Asking `importlib.metadata` takes longer than a small rewrite."""

VERSION = "0.1.0"  # A test holds it to that in pyproject.toml.
