"""The routes of the current policy: its replies, and feedback on them."""

from fastapi import APIRouter, Request
from pydantic_core import to_json
from starlette.exceptions import HTTPException
from starlette.responses import Response

from etude.serve.recorder import Feedback, NotRecordedError
from etude.serve.service import Service
from etude.web.chat import AGENT, POLICY
from etude.web.guards import parsed
from etude.web.routes import model_routes

MODELS = (POLICY, AGENT)


def router(service: Service | None) -> APIRouter:
    """Without a service, the routes say why there is none."""

    def required(_: Request) -> Service:
        if service is None:
            raise HTTPException(404, "this server has no policy. Start it in a folder with an etude.toml")
        return service

    routes = model_routes(required)

    @routes.post("/v1/feedback")
    async def feedback(request: Request) -> Response:
        try:
            rated = await required(request).rate(await parsed(request, Feedback))
        except NotRecordedError as error:
            raise HTTPException(404, str(error)) from None
        return Response(to_json(rated), media_type="application/json")

    return routes
