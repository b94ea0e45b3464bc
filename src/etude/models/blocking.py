"""A model for callers that block."""

import threading
import weakref
from collections.abc import Awaitable, Callable
from contextlib import ExitStack
from typing import TypeVar

from anyio.from_thread import BlockingPortal, start_blocking_portal

from etude.core.interrupts import await_result
from etude.core.policy import Policy
from etude.core.sampling import Model
from etude.models.provider import ModelProvider

T = TypeVar("T")


class BlockingModel:
    """Opens on first use, and again after `close`, in an event loop of its own: many threads share its batches."""

    def __init__(self, provider: ModelProvider, policy: Policy) -> None:
        self._provider, self._policy = provider, policy
        self._lock = threading.Lock()
        self._close: Callable[[], object] = lambda: None
        self._opened: tuple[BlockingPortal, Model] | None = None

    @property
    def model(self) -> Model:
        """Only the work given to `run` may sample from it."""
        return self._open()[1]

    def run(self, work: Callable[[], Awaitable[T]]) -> T:
        """Ctrl-C cancels the work."""
        return await_result(self._open()[0].start_task_soon(work))

    def close(self) -> None:
        with self._lock:
            self._opened = None
            self._close()

    def _open(self) -> tuple[BlockingPortal, Model]:
        with self._lock, ExitStack() as stack:
            if self._opened is None:
                portal = stack.enter_context(start_blocking_portal())
                model = stack.enter_context(portal.wrap_async_context_manager(self._provider.open(self._policy)))
                # At the latest on exit, while the loop's thread still runs: a worker never closes its environment.
                self._opened, self._close = (portal, model), weakref.finalize(self, stack.pop_all().close)
            return self._opened
