"""The only code that gives out addresses."""
