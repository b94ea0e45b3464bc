"""Processes that read logs. Ctrl-C is the parent's to report, and a parent that is killed leaves none behind."""

import os
import signal
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from contextlib import contextmanager
from multiprocessing import get_context, parent_process
from typing import Any, TypeVar

from etude.core.errors import EtudeError

T = TypeVar("T")

_interrupted = threading.Event()


@contextmanager
def mapped(work: Callable[..., T], jobs: int | None, *columns: list[Any]) -> Iterator[Iterator[T]]:
    """Like `map`, in up to `jobs` processes, by default one for each core."""
    if (count := min(jobs or _cores(), len(columns[0]))) == 1:
        yield map(work, *columns)
        return
    pool = ProcessPoolExecutor(count, get_context("spawn"), _follow_parent)
    try:
        _hold_interrupts(True)  # workers inherit this, so that Ctrl-C prints no traceback while they start
        try:
            results = pool.map(work, *columns)
        finally:
            _hold_interrupts(False)
        yield results
    except BrokenExecutor:
        raise EtudeError(
            "a process that read the logs died, perhaps for lack of memory. Try again with fewer --jobs"
        ) from None
    finally:
        pool.shutdown(cancel_futures=True)


def stop_if_interrupted() -> None:
    """Long work calls it now and then, since the parent waits for its workers."""
    if _interrupted.is_set():
        raise KeyboardInterrupt


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _hold_interrupts(hold: bool) -> None:
    if hasattr(signal, "pthread_sigmask"):
        signal.pthread_sigmask(signal.SIG_BLOCK if hold else signal.SIG_UNBLOCK, {signal.SIGINT})


def _follow_parent() -> None:
    def wait() -> None:
        if parent := parent_process():
            parent.join()
            os._exit(1)

    signal.signal(signal.SIGINT, lambda *_: _interrupted.set())
    _hold_interrupts(False)
    threading.Thread(target=wait, daemon=True).start()
