"""Who may call the server."""

import hmac
import ipaddress
from collections.abc import Sequence
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException

_OPEN_PATHS = ("/health",)


@dataclass(frozen=True, slots=True)
class Access:
    """With keys, whoever has one. Without, programs on this machine, but no web page that a browser on it shows."""

    keys: Sequence[str] = field(default=(), repr=False)

    def check(self, path: str, headers: Headers) -> None:
        if not self.keys:
            _check_local(headers)
        elif path not in _OPEN_PATHS:
            self._check_key(headers)

    def _check_key(self, headers: Headers) -> None:
        scheme, _, key = headers.get("authorization", "").partition(" ")
        sent = key.strip().encode("latin-1") if scheme.lower() == "bearer" else b""
        if not any(hmac.compare_digest(sent, known.encode()) for known in self.keys):
            message = "the API key is wrong" if sent else "send the API key as `Authorization: Bearer KEY`"
            raise HTTPException(401, message, {"WWW-Authenticate": "Bearer"})


def is_loopback(host: str) -> bool:
    try:
        return host.lower() == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def _check_local(headers: Headers) -> None:
    """A page can post to loopback, which its Origin shows, or point its own name there, which the Host shows."""
    host, origin = headers.get("host", ""), headers.get("origin")
    try:
        local = is_loopback(urlsplit(f"//{host}").hostname or "")
    except ValueError:
        local = False
    if not local:
        raise HTTPException(403, "without an API key, Etude answers only requests to localhost")
    if origin not in (None, f"http://{host}"):
        raise HTTPException(403, "without an API key, Etude answers no page of another site")
