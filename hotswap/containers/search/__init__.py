"""The search for gfx1250 code in bytes that no format claims."""
