"""What makes a run fault although each instruction has a meaning: errata and missing waits."""
