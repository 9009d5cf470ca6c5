"""Which words are instructions that can run, and where each can go next. `flow` is the way in."""
