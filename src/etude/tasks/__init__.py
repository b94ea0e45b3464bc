"""Tasks from users' files, and their splits."""
