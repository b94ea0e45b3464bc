"""Short answers, compared with the reference in one of several ways."""
