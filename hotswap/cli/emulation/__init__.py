"""What `run` and `compare` share: finding a kernel, making its arguments and reading its results."""
