"""From a Python function to the intermediate form."""
