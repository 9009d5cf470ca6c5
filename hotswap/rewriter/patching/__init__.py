"""Turns one site into words: runs the rules, and adds the scratch, banks and waits that they need."""
