"""The viewer's pages, and the report."""
