"""Joins the containers and the rules to the rewriter and the verifier. `hotswap` exports its calls."""
