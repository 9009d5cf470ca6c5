"""Finds the memory instructions that may meet a low-precision WMMA before it has finished on A0."""
