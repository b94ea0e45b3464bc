"""A write that the system really refuses, for any library."""

import resource
from contextlib import contextmanager
from unittest.mock import patch


@contextmanager
def disk_full_beyond(size):
    """The system refuses to let any file of this process grow past that many bytes."""
    usual = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, usual[1]))
    try:
        with patch("sys.dont_write_bytecode", True):  # or an import would leave half a .pyc behind
            yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, usual)
