"""The ways to learn."""
