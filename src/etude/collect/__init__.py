"""Runs of attempts that resume, and that reuse what earlier runs made."""
