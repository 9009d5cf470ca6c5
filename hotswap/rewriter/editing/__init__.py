"""Works on the whole stream of instructions, after the patches and before any address is given out."""
