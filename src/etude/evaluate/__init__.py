"""Measuring: the check, evaluations, and the gate."""
