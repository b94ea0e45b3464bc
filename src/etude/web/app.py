"""Routers behind the shared guards."""

from collections.abc import Callable, Iterable

from fastapi import APIRouter, FastAPI
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.responses import Response

from etude.web.access import Access
from etude.web.bodies import MAX_BODY
from etude.web.errors import error_response
from etude.web.guards import Guards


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
