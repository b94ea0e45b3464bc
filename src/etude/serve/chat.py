"""The routes of the current policy: chat completions, and feedback on them."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing

from fastapi import APIRouter, Request
from pydantic_core import to_json
from starlette.exceptions import HTTPException
from starlette.responses import Response, StreamingResponse
from starlette.types import Receive, Scope, Send

from etude.serve.recorder import Feedback, NotRecordedError
from etude.serve.service import Service
from etude.web.chat import AGENT, POLICY, Chat, ChatBody, ChatResponse, Piece
from etude.web.errors import error_response
from etude.web.guards import parsed

MODELS = (POLICY, AGENT)


def router(service: Service | None) -> APIRouter:
    """Without a service, the routes say why there is none."""
    routes = APIRouter()

    def required() -> Service:
        if service is None:
            raise HTTPException(404, "this server has no policy. Start it in a folder with an etude.toml")
        return service

    @routes.post("/v1/chat/completions")
    async def complete(request: Request) -> Response:
        answering, body = required(), await parsed(request, ChatBody)
        chat = body.chat()
        if body.stream:
            usage = bool(body.stream_options and body.stream_options.include_usage)
            return _EventStream(_chunks(answering, chat, usage))
        return Response(to_json(ChatResponse(chat).whole(await answering.answer(chat))), media_type="application/json")

    @routes.post("/v1/feedback")
    async def feedback(request: Request) -> Response:
        try:
            rated = await required().rate(await parsed(request, Feedback))
        except NotRecordedError as error:
            raise HTTPException(404, str(error)) from None
        return Response(to_json(rated), media_type="application/json")

    return routes


async def _chunks(service: Service, chat: Chat, usage: bool) -> AsyncGenerator[object]:
    response, pieces = ChatResponse(chat), asyncio.Queue[Piece | None]()
    answer = asyncio.create_task(service.answer(chat, pieces.put_nowait))
    answer.add_done_callback(lambda _: pieces.put_nowait(None))
    try:
        while piece := await pieces.get():
            for chunk in response.chunks(piece):
                yield chunk
        for chunk in response.last_chunks(answer.result(), usage=usage):
            yield chunk
    finally:
        answer.cancel()


class _EventStream(StreamingResponse):
    """Server-sent events. An error before the first gets its status, and a later one takes the place of `[DONE]`."""

    def __init__(self, events: AsyncGenerator[object]) -> None:
        headers = {"Cache-Control": "no-cache", "X-Accel-Buffering": "no"}  # the second is for nginx
        super().__init__((), headers=headers, media_type="text/event-stream")
        self._events = events

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async with aclosing(self._events):
            self.body_iterator = self._lines(await anext(self._events))
            await self.stream_response(send)

    async def _lines(self, first: object) -> AsyncIterator[bytes]:
        yield _event(to_json(first))
        try:
            async for event in self._events:
                yield _event(to_json(event))
                await asyncio.sleep(0)  # or a client's leaving goes unseen until all that is ready has been sent
        except Exception as error:
            yield _event(bytes(error_response(error).body))
        else:
            yield _event(b"[DONE]")


def _event(data: bytes) -> bytes:
    return b"data: %s\n\n" % data
