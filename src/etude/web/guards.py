"""What happens to every request, whichever router answers it."""

import asyncio
import uuid
from collections.abc import Callable
from dataclasses import dataclass

from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from etude.web.access import Access
from etude.web.bodies import read_body


@dataclass(frozen=True, slots=True)
class Guards:
    """Gives a request its id, checks access, reads the body, and turns whatever is raised into an error response.

    When the client goes away before the response is whole, the route is cancelled.
    """

    app: ASGIApp
    access: Access
    max_body: int
    refuse: Callable[[Exception], Response]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        request, reply = Request(scope, receive), _Reply(send)
        try:
            if response := self.access.check(request):
                return await response(scope, receive, reply)
            body = await read_body(request, self.max_body)
            await self._route(_with_plain_body(scope, body), body, receive, reply)
        except ClientDisconnect:
            pass
        except asyncio.CancelledError:  # by uvicorn as it stops, which would log this as a crash
            if not reply.started:
                await self.refuse(HTTPException(503, "the server is stopping. Try again later"))(scope, receive, reply)
        except Exception as error:
            if reply.started:
                raise
            await self.refuse(error)(scope, receive, reply)
        return None

    async def _route(self, scope: Scope, body: bytes, receive: Receive, reply: "_Reply") -> None:
        messages = asyncio.Queue[Message]()
        messages.put_nowait({"type": "http.request", "body": body})
        # Once the body is read, all that can still be received is the client's leaving.
        route, gone = asyncio.ensure_future(self.app(scope, messages.get, reply)), asyncio.ensure_future(receive())
        try:
            await asyncio.wait([route, gone], return_when=asyncio.FIRST_COMPLETED)
            if route.done() or reply.finished:
                await route
        finally:
            route.cancel()
            gone.cancel()


class _Reply:
    def __init__(self, send: Send) -> None:
        self._send = send
        self.started = self.finished = False

    async def __call__(self, message: Message) -> None:
        if message["type"] == "http.response.start":
            self.started, headers = True, MutableHeaders(scope=message)
            headers["x-request-id"] = headers["x-typesafe-request-id"] = f"req_{uuid.uuid4().hex}"
            headers["x-content-type-options"] = "nosniff"
        else:
            self.finished = not message.get("more_body")
        await self._send(message)


def _with_plain_body(scope: Scope, body: bytes) -> Scope:
    framing = (b"content-encoding", b"content-length", b"transfer-encoding")
    headers = [header for header in scope["headers"] if header[0] not in framing]
    return {**scope, "headers": [*headers, (b"content-length", str(len(body)).encode())]}
