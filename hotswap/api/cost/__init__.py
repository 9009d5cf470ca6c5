"""What a rewrite costs each kernel, by the cycle model. Every figure is an estimate."""
