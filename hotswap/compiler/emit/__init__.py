"""From allocated instructions to a code object: waits, hazards, the ABI and the frame."""
