"""Calls a function in a warm child process, under a limit on CPU time and memory.

A thread cannot be stopped inside SQLite or a big-integer power, but a process can. This bounds the cost of Etude's own
code on a model's text. It is not a sandbox. `multiprocessing` is avoided because it either forks a process that has
threads or runs the user's main script again.
"""

import atexit
import os
import pickle
import signal
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar, cast

from etude.core.errors import AttemptError
from etude.core.interrupts import await_reply

T = TypeVar("T")

_MEMORY_BYTES = 1 << 30
_MOST_WORKERS = 8


class Workers:
    """Child processes, started as they are needed. Safe to share between threads."""

    def __init__(self) -> None:
        self._idle: list[_Worker] = []
        self._slots = threading.Semaphore(min(os.cpu_count() or 1, _MOST_WORKERS))
        atexit.register(self.close)

    def call(self, function: Callable[..., T], *arguments: object, seconds: float) -> T:
        """Return or raise what `function(*arguments)` does. The function's module is imported off the clock.

        Raises TimeoutError after `seconds` of CPU time, so a busy machine changes no verdict; MemoryError beyond a
        gigabyte, where the system enforces that; and AttemptError if the child dies of anything else.
        """
        request = pickle.dumps((function, arguments, seconds))
        with self._slots:
            worker = self._take()
            try:
                result, error = worker.exchange(request)
            except BaseException:
                worker.stop()
                raise
            self._idle.append(worker)
        if error is not None:
            raise error
        return cast(T, result)

    def close(self) -> None:
        """Stop the idle children. A later call starts new ones."""
        with suppress(IndexError):
            while True:
                self._idle.pop().stop()

    def _take(self) -> "_Worker":
        try:
            return self._idle.pop()
        except IndexError:
            return _Worker()


class _Worker:
    def __init__(self) -> None:
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-c", f"from {__name__} import _serve; _serve()"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env={**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
            start_new_session=True,  # Ctrl-C is the parent's to handle
        )

    def exchange(self, request: bytes) -> Any:
        requests, replies = self._process.stdin, self._process.stdout
        assert requests is not None
        assert replies is not None
        try:
            requests.write(request)
            requests.flush()
            await_reply(replies)
            return pickle.load(replies)
        except (EOFError, BrokenPipeError, pickle.UnpicklingError):
            status = self._process.wait()
        if status == -signal.SIGPROF:
            raise TimeoutError
        raise AttemptError(f"a grading process ended with status {status}")

    def stop(self) -> None:
        with suppress(BrokenPipeError), self._process:
            self._process.kill()


def _serve() -> None:
    """The child's life. It ends when the parent closes the pipe or dies."""
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # a library that prints must not write into the replies
    signal.signal(signal.SIGPROF, signal.SIG_DFL)  # which ends the process, whatever it is doing
    _limit_memory()
    with suppress(EOFError, BrokenPipeError), replies:
        while True:
            pickle.dump(_run(*pickle.load(sys.stdin.buffer)), replies)
            replies.flush()


def _run(
    function: Callable[..., T], arguments: tuple[object, ...], seconds: float
) -> tuple[T | None, Exception | None]:
    signal.setitimer(signal.ITIMER_PROF, seconds)
    try:
        return function(*arguments), None
    except Exception as error:
        return None, error.with_traceback(None)  # its frames may hold all the memory there is
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)


def _limit_memory() -> None:
    import resource

    import psutil

    limit = psutil.Process().memory_info().vms + _MEMORY_BYTES
    with suppress(ValueError, OSError):  # a lower limit is already set, or the system has none
        resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
