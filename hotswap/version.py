"""The version, for the build too. Asking `importlib.metadata` takes longer than a small rewrite."""

VERSION = "0.1.0"
