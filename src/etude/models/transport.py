"""What the two clients of model servers share."""

import httpx2

from etude.core.errors import AttemptError

MAX_RESPONSE = 32_000_000
"""Bytes once inflated, or characters of a streamed reply: many times the longest that a model writes."""
LONGEST_ERROR = 700
DIRECT: dict[str, None] = {f"all://{host}": None for host in ("localhost", "127.0.0.1", "[::1]")}
"""A client's `mounts`, by which this machine is never called through a proxy."""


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
        headers = [pair for pair in self._response.headers.raw if pair[0].lower() in (b"content-type", b"retry-after")]
        return httpx2.Response(self._response.status_code, headers=headers, content=bytes(self._content))
