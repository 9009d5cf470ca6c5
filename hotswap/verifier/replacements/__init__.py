"""Whether new instructions do what the one that they replace did."""
