"""Event loops for code that is not asynchronous: one that lives in a thread, and one that runs a piece of work."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing
from threading import Thread
from typing import Any, TypeVar

from etude.core.interrupts import halted

T = TypeVar("T")


class LoopThread(Thread):
    """Lets one asynchronous client serve any thread and any other loop.

    It runs from the start. Once stopped, it cancels the work in progress and then awaits `close`.
    """

    def __init__(self, name: str, close: Callable[[], Awaitable[object]]) -> None:
        super().__init__(name=name, daemon=True)
        self._close, self._loop, self._stopping = close, asyncio.new_event_loop(), asyncio.Event()
        self.start()

    def submit(self, work: Coroutine[Any, Any, T]) -> Future[T]:
        return asyncio.run_coroutine_threadsafe(work, self._loop)

    def stop(self) -> None:
        """Call it once. It does not wait, so a finalizer in any thread may call it."""
        self._loop.call_soon_threadsafe(self._stopping.set)

    def run(self) -> None:
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.run(self._until_stopped())

    async def _until_stopped(self) -> None:
        await self._stopping.wait()
        in_progress = asyncio.all_tasks() - {asyncio.current_task()}
        for work in in_progress:
            work.cancel()
        await asyncio.gather(*in_progress, return_exceptions=True)
        await self._close()


def complete(work: Coroutine[Any, Any, T]) -> T:
    """Like `asyncio.run`, but also in a notebook, which has a loop already. Ctrl-C ends the grading in progress too."""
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
