"""Isolation for code that a model wrote. Start at `sandbox.py`; docs/reference/sandbox.md says what it stops.

`boot`, `jobs` and `program` also run inside a wrapper, perhaps on another Python, so they use only its own library.
"""
