"""One module a command, in a folder for each use."""
