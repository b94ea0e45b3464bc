"""What every request passes, whichever router answers it: the check of its caller, and the limits on its body."""

import asyncio
import hmac
import ipaddress
import secrets
import sys
import uuid
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import TypeVar
from urllib.parse import urlsplit

from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel, ValidationError
from starlette.datastructures import Headers, MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

M = TypeVar("M", bound=BaseModel)
MAX_BODY = 4_000_000
"""Bytes, as sent and once inflated."""

_OPEN_PATHS = ("/health",)
_CHALLENGE = {"WWW-Authenticate": "Bearer"}
_MAX_FRAMES = 64


@dataclass(frozen=True, slots=True)
class Access:
    """With keys, whoever has one. Without, programs on this machine, but no web page that a browser on it shows."""

    keys: Sequence[str] = field(default=(), repr=False)

    def check(self, request: Request) -> Response | None:
        """Raises HTTPException to refuse. A response is sent in place of the route's."""
        if not self.keys:
            _check_local(request.headers, "without an API key, Etude")
        elif request.scope["path"] not in _OPEN_PATHS and not _is_among(sent := bearer(request.headers), self.keys):
            message = "the API key is wrong" if sent else "send the API key as `Authorization: Bearer KEY`"
            raise HTTPException(401, message, _CHALLENGE)
        return None


@dataclass(frozen=True, slots=True)
class BrowserAccess(Access):
    """Whoever is on this machine and has the token, which is new each time. A browser trades it for a cookie."""

    keys: Sequence[str] = field(default_factory=lambda: (secrets.token_urlsafe(),), repr=False)
    _single_use: list[str] = field(default_factory=list, repr=False)

    @property
    def token(self) -> str:
        return self.keys[0]

    def link(self, url: str) -> str:
        return f"{url}/?token={self.token}"

    def single_use_link(self, url: str) -> str:
        """For a browser's command line, which every user of the machine can read."""
        self._single_use.append(token := secrets.token_urlsafe())
        return f"{url}/?token={token}"

    def check(self, request: Request) -> Response | None:
        _check_local(request.headers, "the viewer")
        # A browser keeps one set of cookies for all the ports of a host.
        cookie = f"etude-{urlsplit('//' + request.headers['host']).port or 80}"
        if self._redeem(request.query_params.get("token", "")):
            # The token leaves the address before a page is shown, so no Referer holds it.
            response = RedirectResponse("/", 303, {"cache-control": "no-store", "referrer-policy": "no-referrer"})
            response.set_cookie(cookie, self.token, httponly=True, samesite="lax")
            return response
        if not any(_is_among(sent, self.keys) for sent in (request.cookies.get(cookie, ""), bearer(request.headers))):
            raise HTTPException(401, "open the address that `etude view` printed, with its token", _CHALLENGE)
        return None

    def _redeem(self, sent: str) -> bool:
        if _is_among(sent, self._single_use):
            self._single_use.remove(sent)
            return True
        return _is_among(sent, self.keys)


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
            body = await _read_body(request, self.max_body)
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


def is_loopback(host: str) -> bool:
    try:
        return host.lower() == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


async def parsed(request: Request, kind: type[M]) -> M:
    """The body as JSON, whatever type it declares. Lone surrogates and deep nesting are refused with the rest."""
    if request.headers.get("content-type", "").lower().startswith("multipart/"):
        raise HTTPException(415, "this server reads text only, so it takes no images or other parts. Send JSON")
    try:
        return kind.model_validate_json(await request.body())
    except ValidationError as error:
        faults = error.errors(include_url=False, include_input=False)
        raise RequestValidationError([{**fault, "loc": ("body", *fault["loc"])} for fault in faults]) from None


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


def bearer(headers: Headers) -> str:
    scheme, _, key = headers.get("authorization", "").partition(" ")
    return key.strip().encode("latin-1").decode(errors="replace") if scheme.lower() == "bearer" else ""


def _is_among(sent: str, keys: Iterable[str]) -> bool:
    """In a time that does not tell how much of a key was right."""
    return any(hmac.compare_digest(sent.encode(errors="replace"), key.encode()) for key in keys)


def _check_local(headers: Headers, who: str) -> None:
    """A page can post to loopback, which its Origin shows, or point its own name there, which the Host shows."""
    host, origin = headers.get("host", ""), headers.get("origin")
    try:
        address = urlsplit(f"//{host}")
        local = is_loopback(address.hostname or "") and address.port != 0  # raises where the port is no number
    except ValueError:
        local = False
    if not local:
        raise HTTPException(403, f"{who} answers only requests to localhost")
    if origin not in (None, f"http://{host}"):
        raise HTTPException(403, f"{who} answers no page of another site")


async def _read_body(request: Request, limit: int) -> bytes:
    encoding = request.headers.get("content-encoding", "identity").strip().lower()
    if encoding not in ("identity", "zstd"):
        raise HTTPException(415, "send the body as it is, or compressed with zstd", {"Accept-Encoding": "zstd"})
    if int(request.headers.get("content-length", 0)) > limit:
        raise _too_large(limit)
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > limit:
            raise _too_large(limit)
    return _inflated(bytes(body), limit) if encoding == "zstd" else bytes(body)


def _inflated(data: bytes, limit: int) -> bytes:
    body = b""
    for _ in range(_MAX_FRAMES):
        frame = zstd.ZstdDecompressor()
        try:
            body += frame.decompress(data, limit + 1 - len(body))
        except zstd.ZstdError as error:
            raise HTTPException(400, f"the body is not valid zstd: {error}") from None
        if len(body) > limit:
            raise _too_large(limit)
        if not frame.eof:
            raise HTTPException(400, "the zstd body is cut off")
        if not (data := frame.unused_data):
            return body
    raise HTTPException(400, f"the zstd body has more than {_MAX_FRAMES} frames")


def _too_large(limit: int) -> HTTPException:
    return HTTPException(413, f"the body is larger than {limit:,} bytes. Send less in each request")


def _with_plain_body(scope: Scope, body: bytes) -> Scope:
    framing = (b"content-encoding", b"content-length", b"transfer-encoding")
    headers = [header for header in scope["headers"] if header[0] not in framing]
    return {**scope, "headers": [*headers, (b"content-length", str(len(body)).encode())]}
