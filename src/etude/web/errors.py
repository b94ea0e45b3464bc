"""The status of every error, and one kind of body for it, which both TypeSafe's and OpenAI's clients can read.

A response of server-sent events, as OpenAI's clients read them.
"""

import asyncio
import logging
from collections.abc import AsyncGenerator, AsyncIterator, Mapping, Sequence
from contextlib import aclosing
from dataclasses import dataclass
from typing import Any

from fastapi.exceptions import RequestValidationError
from pydantic_core import to_json
from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse, StreamingResponse
from starlette.types import Receive, Scope, Send

from etude.core.errors import EtudeError, InputError
from etude.decide.questions import TooLongError
from etude.models.endpoint import BusyError, UpstreamError
from etude.models.faults import RefusedError

_STATUSES: Sequence[tuple[type[EtudeError], int]] = (
    (TooLongError, 413),
    (BusyError, 429),
    (UpstreamError, 502),
    (RefusedError, 400),
    (InputError, 400),
    (EtudeError, 500),
)
"""The first that matches counts."""
_TYPES = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    500: "api_error",
    502: "api_error",
    503: "api_error",
}
_MOST_FAULTS = 20
_log = logging.getLogger("uvicorn.error")


@dataclass(frozen=True, slots=True)
class Refusal:
    status: int
    message: str
    faults: Sequence[object] = ()
    headers: Mapping[str, str] | None = None


def refusal(error: Exception) -> Refusal:
    if isinstance(error, RequestValidationError):
        faults = [_fault(fault) for fault in error.errors()[:_MOST_FAULTS]]
        return Refusal(422, "; ".join(f"{'.'.join(map(str, one['loc']))}: {one['msg']}" for one in faults), faults)
    if isinstance(error, HTTPException):
        return Refusal(error.status_code, error.detail, headers=error.headers)
    if not isinstance(error, EtudeError):
        _log.error("A request failed", exc_info=error)
        return Refusal(500, "the server failed. Its log says why")
    status = next(status for kind, status in _STATUSES if isinstance(error, kind))
    return Refusal(status, str(error), headers={"Retry-After": "1"} if status == 429 else None)


def error_response(error: Exception) -> JSONResponse:
    """`{"detail": {"error_type", "message"}, "error": {"type", "message"}}`. In a 422, `detail` lists the faults."""
    refused = refusal(error)
    kind, message = _TYPES.get(refused.status, "invalid_request_error"), _encodable(refused.message)
    detail = refused.faults or {"error_type": kind, "message": message}
    body = {"detail": detail, "error": {"type": kind, "message": message}}
    return JSONResponse(body, refused.status, refused.headers)


def _fault(fault: Mapping[str, Any]) -> dict[str, Any]:
    """Without the input, which may be huge, or not JSON."""
    place = [part if isinstance(part, int) else _encodable(part) for part in fault["loc"]]
    return {"loc": place, "msg": _encodable(fault["msg"].removeprefix("Value error, ")), "type": fault["type"]}


def _encodable(text: str) -> str:
    return text[:2000].encode(errors="replace").decode()


class EventStream(StreamingResponse):
    """An error before the first event gets its status. A later one is the last event, in place of `[DONE]`."""

    def __init__(self, events: AsyncGenerator[object]) -> None:
        headers = {"Cache-Control": "no-cache", "X-Accel-Buffering": "no"}  # the second is for nginx
        super().__init__((), headers=headers, media_type="text/event-stream")
        self._events = events

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async with aclosing(self._events):
            self.body_iterator = self._lines(await anext(self._events))
            await self.stream_response(send)

    async def _lines(self, first: object) -> AsyncIterator[bytes]:
        yield _event(to_json(first))
        try:
            async for event in self._events:
                yield _event(to_json(event))
                await asyncio.sleep(0)  # or a client's leaving goes unseen until all that is ready has been sent
        except Exception as error:
            yield _event(bytes(error_response(error).body))
        else:
            yield _event(b"[DONE]")


def _event(data: bytes) -> bytes:
    return b"data: %s\n\n" % data
