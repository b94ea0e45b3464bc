"""`improve`, detached from the terminal, on a snapshot of the project."""
