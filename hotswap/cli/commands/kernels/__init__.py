"""Commands that compile and run kernels."""
