"""HTTP and the chat format, shared by `serve` and the viewer."""
