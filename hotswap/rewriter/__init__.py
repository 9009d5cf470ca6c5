"""Finds what an object needs, patches it and places the new code. `pipeline` joins the steps."""
