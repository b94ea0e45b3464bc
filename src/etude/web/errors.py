"""The status of every error, and one kind of body for it, which both TypeSafe's and OpenAI's clients can read."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse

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
