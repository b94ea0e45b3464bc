"""The viewer's routes, and its errors as pages."""

from pathlib import Path

from fastapi import APIRouter, FastAPI
from starlette.responses import Response

from etude.project.viewing.state import State
from etude.web.access import BrowserAccess
from etude.web.app import create_app
from etude.web.errors import refusal
from etude.web.viewer import findings, review
from etude.web.viewer.rendering import asset, page


def viewer_app(folder: Path) -> FastAPI:
    """For loopback alone. Every route needs the token of its `state.access`."""
    state, access = State(folder), BrowserAccess()
    assets = APIRouter()
    assets.get("/viewer.css", name="style")(lambda: Response(asset("viewer.css"), media_type="text/css"))
    assets.get("/viewer.js", name="script")(lambda: Response(asset("viewer.js"), media_type="text/javascript"))
    routers = (findings.router, findings.skills_router, review.pairs_router, review.repairs_router)
    app = create_app([*(router(state) for router in routers), assets], access, refuse=_error_page)
    app.state.access = access
    return app


def _error_page(error: Exception) -> Response:
    refused = refusal(error)
    response = page("error.html", refused.status, refused=refused)
    response.headers.update(refused.headers or {})
    return response
