"""A URL that takes JSON and answers with JSON, for callers that block.

Requests run on an event loop in a thread of its own, since one that blocks a thread cannot be ended by Ctrl-C.
"""

import json
import weakref
from collections.abc import Mapping
from functools import partial
from typing import Any

import httpx2

from etude.core.budget import Meter
from etude.core.errors import AttemptError, EtudeError, InputError
from etude.core.halting import await_result
from etude.models.batcher import BusyError
from etude.models.faults import complaint
from etude.models.keys import hide_key, read_key
from etude.models.transport import DIRECT, LONGEST_ERROR, Body
from etude.net.loop_thread import LoopThread
from etude.net.retry import Backoff, TransientError, is_transient, with_retries


class UpstreamError(EtudeError):
    """The server behind a model failed, or answered with nonsense."""


class _OverloadedError(TransientError):
    pass


class Endpoint:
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
                raise kind(said, response.headers.get("retry-after"))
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
