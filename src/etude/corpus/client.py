"""A client for the corpora of `etude serve`.

The requests are written once, as coroutines, and run on an event loop that the client keeps in a thread of its own.
So one client, and its connections, can serve any number of threads and of other event loops.
"""

import asyncio
from collections.abc import Callable, Coroutine
from concurrent.futures import CancelledError, Future
from functools import wraps
from threading import Lock
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

from etude.core.errors import EtudeError
from etude.corpus.calls import Calls, Token
from etude.net.loop_thread import LoopThread
from etude.net.retry import Backoff

P = ParamSpec("P")
T = TypeVar("T")

_CLOSED = "the corpus client is closed"


class _Client:
    def __init__(
        self, url: str, token: Token = None, *, timeout: float = 60, retries: int = 4, backoff: Backoff | None = None
    ) -> None:
        """`url` is the server's, with or without `/v1`. A `token` that is a function is called for every request."""
        self._calls = Calls(url, token, timeout, retries, backoff or Backoff())
        self._closed, self._lock = False, Lock()
        self._thread = LoopThread("etude-corpus-client", self._calls.close)

    def _submit(self, call: Callable[[Calls], Coroutine[Any, Any, T]]) -> Future[T]:
        with self._lock:
            if self._closed:
                raise EtudeError(_CLOSED)
            return self._thread.submit(call(self._calls))

    def _close(self) -> None:
        with self._lock:
            if not self._closed:
                self._closed = True
                self._thread.stop()
        self._thread.join()


def _blocking(call: Callable[Concatenate[Calls, P], Coroutine[Any, Any, T]]) -> Callable[Concatenate[_Client, P], T]:
    @wraps(call)
    def method(client: _Client, /, *args: P.args, **kwargs: P.kwargs) -> T:
        future = client._submit(lambda calls: call(calls, *args, **kwargs))
        try:
            return future.result()
        except CancelledError:
            raise EtudeError(_CLOSED) from None
        finally:
            future.cancel()  # after Ctrl-C

    return method


def _awaitable(
    call: Callable[Concatenate[Calls, P], Coroutine[Any, Any, T]],
) -> Callable[Concatenate[_Client, P], Coroutine[Any, Any, T]]:
    @wraps(call)
    async def method(client: _Client, /, *args: P.args, **kwargs: P.kwargs) -> T:
        try:
            return await asyncio.wrap_future(client._submit(lambda calls: call(calls, *args, **kwargs)))
        except asyncio.CancelledError:
            if (caller := asyncio.current_task()) and caller.cancelling():
                raise
            raise EtudeError(_CLOSED) from None

    return method


class CorpusClient(_Client):
    """Closing it ends the requests in flight with an EtudeError."""

    corpora = _blocking(Calls.corpora)
    info = _blocking(Calls.info)
    create = _blocking(Calls.create)
    delete = _blocking(Calls.delete)
    upload = _blocking(Calls.upload)
    delete_chunk = _blocking(Calls.delete_chunk)
    search = _blocking(Calls.search)

    def close(self) -> None:
        self._close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class AsyncCorpusClient(_Client):
    """`CorpusClient`, with methods to await."""

    corpora = _awaitable(Calls.corpora)
    info = _awaitable(Calls.info)
    create = _awaitable(Calls.create)
    delete = _awaitable(Calls.delete)
    upload = _awaitable(Calls.upload)
    delete_chunk = _awaitable(Calls.delete_chunk)
    search = _awaitable(Calls.search)

    async def close(self) -> None:
        await asyncio.to_thread(self._close)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()
