"""Answers to questions and rows that have no reference."""
