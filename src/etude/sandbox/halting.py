"""Ctrl-C for threads that wait on a grading process. Python tells only the main thread, which then waits for them."""

import select
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO

from etude.core.errors import AttemptError

_LOOK_MILLISECONDS = 100

_halts: list[None] = []


@contextmanager
def halted() -> Iterator[None]:
    """Meanwhile every `await_reply` of this process gives up. Join the grading threads inside it."""
    _halts.append(None)
    try:
        yield
    finally:
        _halts.pop()


def await_reply(replies: IO[bytes]) -> None:
    """Until the pipe can be read or is closed. Raises AttemptError when halted; the caller then ends its child."""
    pipe = select.poll()
    pipe.register(replies, select.POLLIN)
    while not _halts:
        if pipe.poll(_LOOK_MILLISECONDS):
            return
    raise AttemptError("grading was interrupted")
