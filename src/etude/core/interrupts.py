"""Waiting in a way that Ctrl-C can end. Python tells only the main thread, which passes it on to the others here."""

import os
import select
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, wait
from contextlib import ExitStack, contextmanager, suppress
from queue import SimpleQueue
from threading import Thread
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
    # Not an executor: Ctrl-C in the middle of `submit` can leave one of its locks held, and its threads then hang.
    waiting, ended = deque(enumerate(items)), SimpleQueue[tuple[int, Callable[[], R]]]()
    total, count = len(waiting), count or os.cpu_count() or 1

    def worker() -> None:
        with suppress(IndexError):
            while True:
                at, item = waiting.popleft()
                outcome = Future[R]()
                try:
                    outcome.set_result(work(item))
                except BaseException as error:
                    outcome.set_exception(error)
                ended.put((at, outcome.result))

    def in_order() -> Iterator[R]:
        early: dict[int, Callable[[], R]] = {}
        for at in range(total):
            while at not in early:
                early.update([ended.get()])
            yield early.pop(at)()

    threads = [Thread(target=worker) for _ in range(min(count, total))]
    with ExitStack() as stack:
        try:
            for thread in threads:
                thread.start()
            yield in_order()
        except KeyboardInterrupt:
            waiting.clear()
            stack.enter_context(halted())
            raise
        finally:
            waiting.clear()
            for thread in filter(Thread.is_alive, threads):
                thread.join()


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
