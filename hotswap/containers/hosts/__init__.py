"""Programs, libraries and objects for the host that carry GPU code."""
