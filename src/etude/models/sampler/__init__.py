"""Token-level sampling from a Hugging Face model in this process.

A sampler fills in samples, a step at a time (`batch`). The `shared` sampler runs the common architectures itself
(`transformer`, `cache`), and the `plain` one runs any other through `generate`. Both choose tokens with `pick`.
"""
