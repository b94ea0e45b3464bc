"""Learning in words: edits to a SKILL.md."""
