import os
import sys

import psutil
import pytest

from etude.core.errors import AttemptError
from etude.envs.workers import Workers


@pytest.fixture
def workers():
    workers = Workers()
    yield workers
    workers.close()


def test_one_child_serves_many_calls_until_closed(workers):
    child = workers.call(os.getpid, seconds=5)
    assert workers.call(os.write, 1, b"noise", seconds=5) == 5
    with pytest.raises(ValueError, match="invalid literal"):
        workers.call(int, "x", seconds=5)
    assert workers.call(os.getpid, seconds=5) == child != os.getpid()
    workers.close()
    assert not psutil.pid_exists(child)


@pytest.mark.slow
def test_a_timeout_and_a_crash_are_told_apart_and_survived(workers):
    with pytest.raises(TimeoutError):
        workers.call(pow, 9, 9**9, seconds=0.05)
    with pytest.raises(AttemptError, match="status 3"):
        workers.call(os._exit, 3, seconds=5)
    assert workers.call(pow, 2, 3, seconds=5) == 8


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the limit")
def test_memory_is_limited(workers):
    with pytest.raises(MemoryError):
        workers.call(bytes, 2 << 30, seconds=5)
