"""The verifier's own analyses of one object. None is shared with the rewriter."""
