"""Orders the machine instructions and gives them physical registers."""
