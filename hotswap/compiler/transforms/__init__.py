"""Optimisations of the intermediate form."""
