"""Ctrl-C for threads that wait on a grader or a server. Python tells only the main thread, which waits for them.

Waiting for a child process's reply, in a way that Ctrl-C can end.
"""

import os
import select
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from typing import IO, TypeVar

from etude.core.errors import AttemptError

T = TypeVar("T")
R = TypeVar("R")

_LOOK_SECONDS = 0.1
_halts: list[None] = []


@contextmanager
def halted() -> Iterator[None]:
    """Meanwhile every `await_ready` and `await_result` of this process gives up. Join the waiting threads inside it."""
    _halts.append(None)
    try:
        yield
    finally:
        _halts.pop()


@contextmanager
def in_threads(work: Callable[[T], R], items: Iterable[T], count: int | None = None) -> Iterator[Iterator[R]]:
    """The results in order, from `count` threads or one for each core. Leaving the block drops what has not begun."""
    threads = ThreadPoolExecutor(count or os.cpu_count())
    try:
        yield threads.map(work, items)
    except KeyboardInterrupt:
        with halted():
            threads.shutdown(cancel_futures=True)
        raise
    finally:
        threads.shutdown(cancel_futures=True)


def await_ready(ready_within: Callable[[float], object]) -> None:
    """Until the function, which may wait for that many seconds, returns something. Raises AttemptError when halted."""
    while not _halts:
        if ready_within(_LOOK_SECONDS):
            return
    raise AttemptError("the work was interrupted")


def await_result(work: Future[R]) -> R:
    """Raises AttemptError when halted. However the wait ends, what is left of the work is cancelled."""
    try:
        await_ready(lambda seconds: wait([work], seconds).done)
        return work.result()
    finally:
        work.cancel()


def await_reply(replies: IO[bytes]) -> None:
    """Until the pipe can be read or is closed. Raises AttemptError when halted; the caller then ends its child."""
    pipe = select.poll()
    pipe.register(replies, select.POLLIN)
    await_ready(lambda seconds: pipe.poll(seconds * 1000))
