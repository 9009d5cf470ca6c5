"""Loads an object, and runs the waves and workgroups of a launch."""
