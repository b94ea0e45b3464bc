from tests.deciders import tiny  # noqa: F401
