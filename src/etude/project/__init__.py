"""`etude.toml`, and the wiring of what it describes."""
