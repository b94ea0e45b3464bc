"""Routers behind the shared guards, and the port that serves them."""

import asyncio
import socket
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from contextlib import asynccontextmanager, contextmanager

import uvicorn
from fastapi import APIRouter, FastAPI
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.responses import Response
from starlette.types import ASGIApp

from etude.core.errors import EtudeError, InputError
from etude.net.event_loops import complete
from etude.web.errors import error_response
from etude.web.guards import MAX_BODY, Access, Guards, is_loopback

_BACKLOG = 2048
_GRACE_SECONDS = 10


def create_app(
    routers: Iterable[APIRouter],
    access: Access | None = None,
    max_body: int = MAX_BODY,
    refuse: Callable[[Exception], Response] = error_response,
) -> FastAPI:
    """A route may raise EtudeError, InputError or HTTPException: `refuse` makes the response of it."""
    app = FastAPI(
        openapi_url=None,  # the pages about the schema load scripts from other hosts
        redirect_slashes=False,
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
    )
    app.add_middleware(Guards, access=access or Access(), max_body=max_body, refuse=refuse)
    for kind in (HTTPException, RequestValidationError):
        app.add_exception_handler(kind, lambda _, error: refuse(error))
    for router in routers:
        app.include_router(router)
    return app


class Listener:
    """Holds its port from the start, so that a client can connect as soon as it knows the address."""

    def __init__(self, host: str, port: int, access: Access) -> None:
        if not access.keys and not is_loopback(host):
            raise InputError(f"other machines could reach {host!r}, so it needs an API key. Set --api-key-env")
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        try:
            self._socket = socket.create_server((host, port), family=family, backlog=_BACKLOG)
        except OSError as error:
            raise EtudeError(f"cannot listen on {host}, port {port}: {error.strerror}. Choose another") from None
        # Connections inherit this. Without it a body waits 40 ms for the client to acknowledge the headers.
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.url = f"http://{f'[{host}]' if ':' in host else host}:{self._socket.getsockname()[1]}"
        self._server: uvicorn.Server | None = None

    def serve(self, app: ASGIApp) -> None:
        """Blocks until `stop` is called or, in the main thread, until Ctrl-C or SIGTERM."""
        config = uvicorn.Config(app, log_level="warning", ws="none", timeout_graceful_shutdown=_GRACE_SECONDS)
        self._server = uvicorn.Server(config)
        with self._socket:
            complete(self._server.serve([self._socket]))

    @asynccontextmanager
    async def serving(self, app: ASGIApp) -> AsyncIterator[None]:
        """On the caller's loop, for as long as the block lasts. Requests that are still open then are dropped."""
        config = uvicorn.Config(app, log_config=None, log_level="error", ws="none", lifespan="off", access_log=False)
        server = _Embedded(config)
        with self._socket:
            serving = asyncio.create_task(server.serve([self._socket]))
            try:
                yield
            finally:
                server.should_exit = server.force_exit = True
                await serving

    def stop(self) -> None:
        if self._server:
            self._server.should_exit = True


class _Embedded(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """Ctrl-C is for the work around it."""
        yield
