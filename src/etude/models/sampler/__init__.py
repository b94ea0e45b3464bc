"""Token-level sampling from a Hugging Face model in this process.

An engine fills in samples, a step at a time (`batch`). The `shared` engine runs the common architectures itself
(`transformer`, `cache`), and the `plain` one runs any other through `generate`. Both choose tokens with `pick`.
"""
