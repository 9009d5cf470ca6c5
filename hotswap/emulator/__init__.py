"""Runs gfx1250 kernels on the CPU, as stepping B0 or A0."""
