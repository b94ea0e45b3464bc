"""What the viewer and the report show. It comes from the store alone, so it needs no tasks, settings or model."""
