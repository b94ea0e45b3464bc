"""The viewer's routes, a module for each section."""
