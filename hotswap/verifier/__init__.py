"""Checks one object against another. It trusts no marker, and shares no analysis with the rewriter."""
