"""`cost --html`: one page that needs no other file. Only its table needs the script."""
