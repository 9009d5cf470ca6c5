"""Leaves code where it is, and jumps out to each edit and back."""
