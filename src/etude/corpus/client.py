"""A client for the corpora of `etude serve`.

The requests are written once, as coroutines, and run on an event loop that the client keeps in a thread of its own.
So one client, and its connections, can serve any number of threads and of other event loops.
"""

import asyncio
import json
from collections.abc import Callable, Coroutine, Iterable, Iterator, Mapping
from concurrent.futures import CancelledError, Future
from functools import cache, wraps
from threading import Lock
from typing import Any, Concatenate, ParamSpec, Self, TypeVar
from urllib.parse import quote

import httpx2
from pydantic import TypeAdapter, ValidationError

from etude.core.errors import AttemptError, EtudeError, InputError
from etude.corpus.chunks import MAX_UPLOAD, Mode, NameTaken, NotFound, Results
from etude.corpus.settings import CorpusInfo
from etude.models.faults import complaint, hide_key
from etude.net.event_loops import LoopThread
from etude.net.retry import Backoff, TransientError, is_transient, with_retries

T = TypeVar("T")
P = ParamSpec("P")
Token = str | Callable[[], str | None] | None

_UPLOAD_BYTES = 2_000_000
_REFUSALS: dict[int, type[EtudeError]] = {
    400: InputError,
    404: NotFound,
    409: NameTaken,
    413: InputError,
    422: InputError,
}
_CLOSED = "the corpus client is closed"
_adapter: Callable[[Any], TypeAdapter[Any]] = cache(TypeAdapter)


class _Calls:
    """The requests of both clients. None changes anything when sent a second time, so all are retried.

    A corpus is named by its name or its id. A server that stays busy or unreachable raises AttemptError.
    """

    def __init__(self, url: str, token: Token, timeout: float, retries: int, backoff: Backoff) -> None:
        self._url = _base(url)
        self._token, self._timeout, self._retries, self._backoff = token, timeout, retries, backoff
        direct: dict[str, None] = {f"all://{host}": None for host in ("localhost", "127.0.0.1", "[::1]")}
        self._http = httpx2.AsyncClient(timeout=None, follow_redirects=False, mounts=direct)

    async def close(self) -> None:
        await self._http.aclose()

    async def corpora(self) -> list[CorpusInfo]:
        return (await self._call(dict[str, list[CorpusInfo]], "GET"))["corpora"]

    async def info(self, corpus: str) -> CorpusInfo:
        return await self._call(CorpusInfo, "GET", corpus)

    async def create(self, name: str, *, language: str = "english") -> CorpusInfo:
        return await self._call(CorpusInfo, "POST", body={"name": name, "language": language})

    async def delete(self, corpus: str) -> None:
        await self._call(object, "DELETE", corpus)

    async def upload(self, corpus: str, chunks: Iterable[Mapping[str, Any]]) -> list[str]:
        """Add chunks of `content` and `metadata`, in as many requests as it takes, and return their ids."""
        ids = []
        for batch in _batches(chunks):
            ids += (await self._call(dict[str, list[str]], "POST", corpus, "chunks", body={"chunks": batch}))["ids"]
        return ids

    async def delete_chunk(self, corpus: str, chunk_id: str) -> None:
        await self._call(object, "DELETE", corpus, "chunks", chunk_id)

    async def search(
        self,
        corpus: str,
        query: str,
        *,
        limit: int = 10,
        offset: int = 0,
        metadata: Mapping[str, Any] | None = None,
        filters: Mapping[str, Any] | None = None,
        mode: Mode | None = None,
    ) -> Results:
        body = {
            "query": query,
            "limit": limit,
            "offset": offset,
            "metadata": metadata,
            "filters": filters,
            "mode": mode,
        }
        return await self._call(Results, "POST", corpus, "search", body=body)

    async def _call(self, kind: type[T], method: str, *path: str, body: object = None) -> T:
        url = "/".join([self._url, "v1/corpora", *map(_segment, path)])
        content = None if body is None else _encoded(body)
        try:
            text = await with_retries(lambda: self._try(method, url, content), self._retries, self._backoff)
            answer: T = _adapter(kind).validate_json(text)
        except TransientError as error:
            raise AttemptError(f"no answer from {self._url} in {self._retries + 1} tries: {error}") from None
        except ValidationError:
            raise EtudeError(f"{self._url} does not answer as `etude serve` does. Check the address") from None
        return answer

    async def _try(self, method: str, url: str, content: bytes | None) -> str:
        token = await asyncio.to_thread(self._token) if callable(self._token) else self._token
        if token and not (token.isascii() and token.isprintable() and token == token.strip()):
            raise InputError("the token holds characters that no token has")
        headers = {"Content-Type": "application/json"} | ({"Authorization": f"Bearer {token}"} if token else {})
        try:
            async with asyncio.timeout(self._timeout):
                response = await self._http.request(method, url, content=content, headers=headers)
        except TimeoutError:
            raise TransientError(f"it took over {self._timeout:g} s") from None
        except httpx2.RequestError as error:
            raise TransientError(f"the connection failed ({error!r})") from None
        if not response.is_success:
            raise self._failure(response, hide_key(complaint(response.text), token or None)[:1000])
        return response.text

    def _failure(self, response: httpx2.Response, said: str) -> Exception:
        status = response.status_code
        if status in _REFUSALS:
            return _REFUSALS[status](said)
        if is_transient(status):
            return TransientError(f"status {status}: {said}", response.headers.get("retry-after"))
        advice = "Check the API key" if status in (401, 403) else "Check the address"
        return EtudeError(f"{self._url} answered with status {status}: {said}. {advice}")


class _Client:
    def __init__(
        self, url: str, token: Token = None, *, timeout: float = 60, retries: int = 4, backoff: Backoff | None = None
    ) -> None:
        """`url` is the server's, with or without `/v1`. A `token` that is a function is called for every request."""
        self._calls = _Calls(url, token, timeout, retries, backoff or Backoff())
        self._closed, self._lock = False, Lock()
        self._thread = LoopThread("etude-corpus-client", self._calls.close)

    def _submit(self, call: Callable[[_Calls], Coroutine[Any, Any, T]]) -> Future[T]:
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


def _blocking(call: Callable[Concatenate[_Calls, P], Coroutine[Any, Any, T]]) -> Callable[Concatenate[_Client, P], T]:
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
    call: Callable[Concatenate[_Calls, P], Coroutine[Any, Any, T]],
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

    corpora = _blocking(_Calls.corpora)
    info = _blocking(_Calls.info)
    create = _blocking(_Calls.create)
    delete = _blocking(_Calls.delete)
    upload = _blocking(_Calls.upload)
    delete_chunk = _blocking(_Calls.delete_chunk)
    search = _blocking(_Calls.search)

    def close(self) -> None:
        self._close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class AsyncCorpusClient(_Client):
    """`CorpusClient`, with methods to await."""

    corpora = _awaitable(_Calls.corpora)
    info = _awaitable(_Calls.info)
    create = _awaitable(_Calls.create)
    delete = _awaitable(_Calls.delete)
    upload = _awaitable(_Calls.upload)
    delete_chunk = _awaitable(_Calls.delete_chunk)
    search = _awaitable(_Calls.search)

    async def close(self) -> None:
        await asyncio.to_thread(self._close)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()


def _encoded(body: object) -> bytes:
    try:
        return json.dumps(body, allow_nan=False).encode()
    except (RecursionError, TypeError, ValueError) as error:
        raise InputError(f"a request holds only JSON values: {error}") from None


def _batches(chunks: Iterable[Mapping[str, Any]]) -> Iterator[list[dict[str, Any]]]:
    """Each is within the server's limits on one request."""
    batch: list[dict[str, Any]] = []
    size = 0
    for chunk in map(dict, chunks):
        own = len(_encoded(chunk))
        if batch and (size + own > _UPLOAD_BYTES or len(batch) == MAX_UPLOAD):
            yield batch
            batch, size = [], 0
        batch.append(chunk)
        size += own
    if batch:
        yield batch


def _base(url: str) -> str:
    try:
        parsed = httpx2.URL(url)
    except httpx2.InvalidURL:
        parsed = httpx2.URL()
    if parsed.scheme not in ("http", "https") or not parsed.host or parsed.userinfo or parsed.query:
        raise InputError("a corpus server's address looks like http://127.0.0.1:8000, with no key in it")
    return url.rstrip("/").removesuffix("/v1")


def _segment(name: str) -> str:
    """Servers decode a slash before they route, and clients resolve dots, so such a name would reach another route."""
    if not name.strip(".") or "/" in name:
        raise NotFound(f"{name!r} is not the name or id of a corpus or a chunk")
    return quote(name, safe="")
