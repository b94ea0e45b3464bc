"""An event loop in a thread of its own, on which one asynchronous client serves any thread and any other loop."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from concurrent.futures import Future
from threading import Thread
from typing import Any, TypeVar

T = TypeVar("T")


class LoopThread(Thread):
    """Runs from the start. Once stopped, it cancels the work in progress and then awaits `close`."""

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
