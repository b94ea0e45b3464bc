"""A response of server-sent events, as OpenAI's clients read them."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing

from pydantic_core import to_json
from starlette.responses import StreamingResponse
from starlette.types import Receive, Scope, Send

from etude.web.errors import error_response


class EventStream(StreamingResponse):
    """An error before the first event gets its status. A later one is the last event, in place of `[DONE]`."""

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
