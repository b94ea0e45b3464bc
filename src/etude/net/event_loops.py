"""Event loops for code that is not asynchronous: those that live in a thread, and one that runs a piece of work."""

import asyncio
import os
from collections.abc import Awaitable, Callable, Coroutine
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing
from inspect import isawaitable
from threading import Lock, Thread
from typing import TYPE_CHECKING, Any, TypeVar

from etude.core.interrupts import await_result, halted

if TYPE_CHECKING:
    from anyio.from_thread import BlockingPortal

T = TypeVar("T")

_starting = Lock()
_portals: dict[int, Future["BlockingPortal"]] = {}
"""By process, since a thread does not survive a fork."""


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


def users_loop() -> "BlockingPortal":
    """The one loop of all coroutines that users wrote, so that they can share a client. It lasts as long as Etude."""
    from anyio.from_thread import BlockingPortal

    async def serve(opened: Future[BlockingPortal]) -> None:
        async with BlockingPortal() as portal:
            opened.set_result(portal)
            await portal.sleep_until_stopped()

    with _starting:
        if os.getpid() not in _portals:
            opened = _portals[os.getpid()] = Future()
            Thread(target=asyncio.run, args=(serve(opened),), name="etude-users", daemon=True).start()
    return _portals[os.getpid()].result()


def begun(work: Awaitable[T]) -> Future[T]:
    """On the users' loop."""

    async def wait() -> T:
        try:
            return await work
        except SystemExit as error:  # it would end the loop
            raise RuntimeError(f"SystemExit: {error}") from error

    return users_loop().start_task_soon(wait)


def awaited(result: T | Awaitable[T]) -> T:
    """What a user's function gave, whether that was `def` or `async def`. Raises AttemptError at Ctrl-C."""
    return await_result(begun(result)) if isawaitable(result) else result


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
