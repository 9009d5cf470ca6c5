"""General-purpose archives and compressed streams."""
