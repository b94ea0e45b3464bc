"""Running attempts to their end from code that is not asynchronous. Ctrl-C also ends the grading in progress."""

import asyncio
from collections.abc import Coroutine
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from typing import Any, TypeVar

from etude.core.halting import halted

T = TypeVar("T")


def complete(work: Coroutine[Any, Any, T]) -> T:
    """Like `asyncio.run`, which refuses a thread that has a loop already, as a notebook's does."""
    return _in_another_thread(work) if _has_loop() else _in_this_thread(work)


def _has_loop() -> bool:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True


def _in_this_thread(work: Coroutine[Any, Any, T]) -> T:
    with ExitStack() as until_joined, asyncio.Runner() as runner:
        try:
            return runner.run(work)
        except KeyboardInterrupt:
            until_joined.enter_context(halted())
            raise


def _in_another_thread(work: Coroutine[Any, Any, T]) -> T:
    with closing(asyncio.new_event_loop()) as loop, ThreadPoolExecutor(1) as thread:
        task = loop.create_task(work)
        try:
            return thread.submit(loop.run_until_complete, task).result()
        except KeyboardInterrupt:
            loop.call_soon_threadsafe(task.cancel)
            with halted():
                thread.submit(loop.run_until_complete, loop.shutdown_default_executor()).result()
            raise
        finally:
            loop.call_soon_threadsafe(task.cancel)
