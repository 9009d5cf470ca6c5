"""A small tile compiler: a kernel written in Python becomes a gfx1250 code object."""
