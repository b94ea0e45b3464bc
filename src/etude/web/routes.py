"""OpenAI's two routes to a model, chat completions and Responses, whole or streamed: for `serve` and for agents."""

import asyncio
import json
from collections import OrderedDict
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterator
from contextlib import AbstractContextManager, aclosing, nullcontext
from dataclasses import replace
from typing import Protocol

from fastapi import APIRouter, Request
from pydantic_core import to_json
from starlette.exceptions import HTTPException
from starlette.responses import Response, StreamingResponse
from starlette.types import Receive, Scope, Send

from etude.core.errors import InputError
from etude.web.chat import Answer, Chat, ChatBody, ChatResponse, Json, Piece
from etude.web.errors import error_response
from etude.web.guards import bearer, parsed
from etude.web.responses import ResponsesBody, ResponsesResponse

EPISODE = "X-Etude-Episode"
LONGEST_EPISODE = 200

_REMEMBERED = 1024


class Answerer(Protocol):
    async def answer(self, chat: Chat, tell: Callable[[Piece], None] | None = None) -> Answer:
        """`tell` is called on the caller's loop, with all the text before this returns. Cancelling drops the work."""


class _Format(Protocol):
    def whole(self, answer: Answer) -> Json: ...

    def chunks(self, piece: Piece) -> Iterator[Json]: ...

    def last_chunks(self, answer: Answer) -> Iterator[Json]: ...

    def event(self, chunk: Json | None) -> bytes: ...

    def failure(self, body: Json) -> Json: ...


def model_routes(
    answerer_for: Callable[[Request], Answerer],
    reading: Callable[[Request], AbstractContextManager[object]] = nullcontext,
) -> APIRouter:
    """A request is read within `reading`, which so learns of those that are refused before they get to be answered."""
    routes, histories = APIRouter(), OrderedDict[tuple[str, str], list[Json]]()

    @routes.post("/v1/chat/completions")
    async def complete(request: Request) -> Response:
        answerer = answerer_for(request)
        with reading(request):
            body = await parsed(request, ChatBody)
            chat = _in_episode(body.chat(), request)
        usage = bool(body.stream_options and body.stream_options.include_usage)
        return await _respond(answerer, chat, ChatResponse(chat, usage=usage), bool(body.stream))

    @routes.post("/v1/responses")
    async def respond(request: Request) -> Response:
        answerer, key = answerer_for(request), bearer(request.headers)
        with reading(request):
            body = await parsed(request, ResponsesBody)
            if (previous := body.previous_response_id) and (key, previous) not in histories:
                raise HTTPException(404, f"only the last {_REMEMBERED} responses are remembered. Send the whole input")
            items = [*(histories[key, previous] if previous else ()), *body.items]
            chat = _in_episode(body.chat(items), request)

        def remember(output: list[Json]) -> None:
            if body.store is not False:
                histories[key, chat.id] = [*items, *output]
                if len(histories) > _REMEMBERED:
                    histories.popitem(last=False)

        return await _respond(answerer, chat, ResponsesResponse(chat, body, remember), bool(body.stream))

    return routes


def _in_episode(chat: Chat, request: Request) -> Chat:
    if len(episode := request.headers.get(EPISODE, "").strip()) > LONGEST_EPISODE:
        raise InputError(f"{EPISODE} has over {LONGEST_EPISODE} characters")
    return replace(chat, episode=episode.encode("latin-1").decode(errors="replace") or None)


async def _respond(answerer: Answerer, chat: Chat, format: _Format, stream: bool) -> Response:
    if stream:
        return _EventStream(_chunks(answerer, chat, format), format)
    return Response(to_json(format.whole(await answerer.answer(chat))), media_type="application/json")


async def _chunks(answerer: Answerer, chat: Chat, format: _Format) -> AsyncGenerator[Json]:
    pieces = asyncio.Queue[Piece | None]()
    answer = asyncio.create_task(answerer.answer(chat, pieces.put_nowait))
    answer.add_done_callback(lambda _: pieces.put_nowait(None))
    try:
        while piece := await pieces.get():
            for chunk in format.chunks(piece):
                yield chunk
        for chunk in format.last_chunks(answer.result()):
            yield chunk
    finally:
        answer.cancel()


class _EventStream(StreamingResponse):
    """Server-sent events. An error before the first gets its status, and a later one takes the place of the end."""

    def __init__(self, chunks: AsyncGenerator[Json], format: _Format) -> None:
        headers = {"Cache-Control": "no-cache", "X-Accel-Buffering": "no"}  # the second is for nginx
        super().__init__((), headers=headers, media_type="text/event-stream")
        self._chunks, self._format = chunks, format

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async with aclosing(self._chunks):
            self.body_iterator = self._events(await anext(self._chunks))
            await self.stream_response(send)

    async def _events(self, first: Json) -> AsyncIterator[bytes]:
        event = self._format.event
        yield event(first)
        try:
            async for chunk in self._chunks:
                yield event(chunk)
                await asyncio.sleep(0)  # or a client's leaving goes unseen until all that is ready has been sent
        except Exception as error:
            yield event(self._format.failure(json.loads(bytes(error_response(error).body))))
        else:
            yield event(None)
