"""An app on a port."""

import socket

import uvicorn
from starlette.types import ASGIApp

from etude.core.errors import EtudeError, InputError
from etude.rollout.waiting import complete
from etude.web.access import Access, is_loopback

_BACKLOG = 2048
_GRACE_SECONDS = 10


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

    def stop(self) -> None:
        if self._server:
            self._server.should_exit = True
