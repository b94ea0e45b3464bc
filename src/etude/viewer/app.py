"""The viewer's sections as one application, and its errors as pages."""

from pathlib import Path

from fastapi import APIRouter, FastAPI
from starlette.responses import Response

from etude.viewer.overview import State
from etude.viewer.rendering import asset, page
from etude.viewer.routes import attempts, mistakes, pairs, repairs, results
from etude.web.app import create_app
from etude.web.errors import refusal
from etude.web.guards import BrowserAccess


def viewer_app(folder: Path) -> FastAPI:
    """For loopback alone. Every route needs the token of its `state.access`. `state.prepare` saves pages time."""
    state, access = State(folder), BrowserAccess()
    assets = APIRouter()
    assets.get("/viewer.css", name="style")(lambda: Response(asset("viewer.css"), media_type="text/css"))
    assets.get("/viewer.js", name="script")(lambda: Response(asset("viewer.js"), media_type="text/javascript"))
    routers = [section.router(state) for section in (results, attempts, mistakes, pairs, repairs)]
    app = create_app([*routers, assets], access, refuse=_error_page)
    app.state.access, app.state.prepare = access, state.prepare
    return app


def _error_page(error: Exception) -> Response:
    refused = refusal(error)
    response = page("error.html", refused.status, refused=refused)
    response.headers.update(refused.headers or {})
    return response
