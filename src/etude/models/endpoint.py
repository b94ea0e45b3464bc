"""Calling a model's server over HTTP: the limits on any response, and a JSON client for callers that block."""

import json
import weakref
from collections.abc import Mapping
from functools import partial
from typing import Any

import httpx2

from etude.core.errors import AttemptError, EtudeError, InputError
from etude.core.interrupts import await_result
from etude.core.sampling import Meter
from etude.models.faults import complaint, hide_key, read_key
from etude.net.event_loops import LoopThread
from etude.net.retry import Backoff, TransientError, is_transient, with_retries

MAX_RESPONSE = 32_000_000
"""Bytes once inflated, or characters of a streamed reply: many times the longest that a model writes."""
LONGEST_ERROR = 700
DIRECT: dict[str, None] = {f"all://{host}": None for host in ("localhost", "127.0.0.1", "[::1]")}
"""A client's `mounts`, by which this machine is never called through a proxy."""

_READ_HEADERS = (b"content-type", b"retry-after", b"retry-after-ms")


class BusyError(EtudeError):
    """The queue is full. The same request may succeed later."""


class UpstreamError(EtudeError):
    """The server behind a model failed, or answered with nonsense."""


class _OverloadedError(TransientError):
    pass


class Endpoint:
    """A URL that takes and answers JSON. Requests run on a loop thread, as Ctrl-C cannot end one that blocks."""

    def __init__(self, url: str, key_variable: str | None, timeout: float, retries: int) -> None:
        self._url, self._retries, self._key = url, retries, read_key(key_variable)
        self.meter = Meter()
        """Counts each request before it is sent."""
        self._client = httpx2.AsyncClient(
            headers={"Authorization": f"Bearer {self._key}"} if self._key else {},
            timeout=timeout,
            follow_redirects=False,  # States go to no host that the user did not name.
            mounts=DIRECT,
        )
        self._thread = LoopThread("etude-endpoint", self._client.aclose)
        weakref.finalize(self, self._thread.stop)

    def post(self, body: Mapping[str, Any]) -> Any:
        """A refusal of this body is an InputError."""
        tries = with_retries(partial(self._try, body), self._retries, Backoff(first=0.5, cap=8))
        try:
            return await_result(self._thread.submit(tries))
        except TransientError as error:
            kind = BusyError if isinstance(error, _OverloadedError) else UpstreamError
            raise kind(self._said(error)) from None

    def nonsense(self, what: str) -> UpstreamError:
        return UpstreamError(self._said(f"its answer {what}"))

    async def _try(self, body: Mapping[str, Any]) -> Any:
        self.meter.spend()
        try:
            response = await self._fetch(body)
        except AttemptError as error:
            raise UpstreamError(self._said(error)) from None
        except httpx2.RequestError as error:
            if isinstance(error, httpx2.ConnectError | httpx2.ConnectTimeout):
                self.meter.refund()
            raise TransientError(f"no answer ({type(error).__name__}: {error})") from None
        if not response.is_success:
            status = response.status_code
            said = f"status {status}: {complaint(response.text)}"
            if is_transient(status):
                kind = _OverloadedError if status in (429, 529) else TransientError
                raise kind(said, retry_after(response))
            raise (InputError if status in (400, 413, 422) else UpstreamError)(self._said(said))
        try:
            return json.loads(response.content)
        except (ValueError, RecursionError):
            raise self.nonsense("is not JSON") from None

    async def _fetch(self, body: Mapping[str, Any]) -> httpx2.Response:
        async with self._client.stream("POST", self._url, json=body) as response:
            received = Body(response)
            async for piece in response.aiter_bytes():
                received.add(piece)
        return received.response()

    def _said(self, what: object) -> str:
        return hide_key(f"the server at {self._url}: {what}", self._key)[:LONGEST_ERROR]


def check_size(size: int) -> None:
    if size > MAX_RESPONSE:
        raise AttemptError(f"the answer is larger than {MAX_RESPONSE // 10**6} MB. Check the server and its address")


class Body:
    """Gathers a response as it arrives, and raises as soon as it is over the limit."""

    def __init__(self, response: httpx2.Response) -> None:
        self._response, self._content = response, bytearray()

    def add(self, piece: bytes) -> None:
        self._content += piece
        check_size(len(self._content))

    def response(self) -> httpx2.Response:
        headers = [pair for pair in self._response.headers.raw if pair[0].lower() in _READ_HEADERS]
        return httpx2.Response(self._response.status_code, headers=headers, content=bytes(self._content))


def retry_after(response: httpx2.Response) -> str | None:
    """The wait that the server asks for, in the form of `Retry-After`. The finer `retry-after-ms` comes first."""
    milliseconds = response.headers.get("retry-after-ms", "")
    if milliseconds.replace(".", "", 1).isdecimal():
        return f"{float(milliseconds) / 1000:.3f}"
    asked: str | None = response.headers.get("retry-after")
    return asked
