"""The main job: rounds of a method, the gate, and promotion."""
