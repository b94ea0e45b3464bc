"""Who may call the server."""

import hmac
import ipaddress
import secrets
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

_OPEN_PATHS = ("/health",)
_CHALLENGE = {"WWW-Authenticate": "Bearer"}


@dataclass(frozen=True, slots=True)
class Access:
    """With keys, whoever has one. Without, programs on this machine, but no web page that a browser on it shows."""

    keys: Sequence[str] = field(default=(), repr=False)

    def check(self, request: Request) -> Response | None:
        """Raises HTTPException to refuse. A response is sent in place of the route's."""
        if not self.keys:
            _check_local(request.headers, "without an API key, Etude")
        elif request.scope["path"] not in _OPEN_PATHS and not _is_among(sent := _bearer(request.headers), self.keys):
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
        if not any(_is_among(sent, self.keys) for sent in (request.cookies.get(cookie, ""), _bearer(request.headers))):
            raise HTTPException(401, "open the address that `etude view` printed, with its token", _CHALLENGE)
        return None

    def _redeem(self, sent: str) -> bool:
        if _is_among(sent, self._single_use):
            self._single_use.remove(sent)
            return True
        return _is_among(sent, self.keys)


def is_loopback(host: str) -> bool:
    try:
        return host.lower() == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def _bearer(headers: Headers) -> str:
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
