"""Ctrl-C for threads that wait on a grader. Python tells only the main thread, which then waits for them."""

import os
import select
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from typing import IO, TypeVar

from etude.core.errors import AttemptError

T = TypeVar("T")
R = TypeVar("R")

_LOOK_MILLISECONDS = 100

_halts: list[None] = []


@contextmanager
def halted() -> Iterator[None]:
    """Meanwhile every `await_reply` and `await_result` of this process gives up. Join the grading threads inside it."""
    _halts.append(None)
    try:
        yield
    finally:
        _halts.pop()


@contextmanager
def in_threads(work: Callable[[T], R], items: Iterable[T]) -> Iterator[Iterator[R]]:
    """The results in order, from a thread for each core. Leaving the block drops what has not begun."""
    threads = ThreadPoolExecutor(os.cpu_count())
    try:
        yield threads.map(work, items)
    except KeyboardInterrupt:
        with halted():
            threads.shutdown(cancel_futures=True)
        raise
    finally:
        threads.shutdown(cancel_futures=True)


def await_reply(replies: IO[bytes]) -> None:
    """Until the pipe can be read or is closed. Raises AttemptError when halted; the caller then ends its child."""
    pipe = select.poll()
    pipe.register(replies, select.POLLIN)
    while not _halts:
        if pipe.poll(_LOOK_MILLISECONDS):
            return
    raise AttemptError("grading was interrupted")


def await_result(work: Future[R]) -> R:
    """Raises AttemptError when halted; the caller then cancels the work."""
    while not _halts:
        if wait([work], _LOOK_MILLISECONDS / 1000).done:
            return work.result()
    raise AttemptError("grading was interrupted")
