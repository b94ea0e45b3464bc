"""A model behind an OpenAI-compatible chat server. No token ids or log-probabilities."""

import asyncio
import json
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import aclosing
from functools import cache, partial
from typing import Any, Self, TypeVar

import aiohttp
import httpx2
import openai

from etude.core.budget import Meter
from etude.core.errors import AttemptError, EtudeError, InputError
from etude.core.messages import Message
from etude.core.progress import Progress
from etude.core.sampling import Completion, Decoding
from etude.core.tools import ToolSpec
from etude.models.chunks import Chunks
from etude.models.faults import status_error
from etude.models.keys import hide_key, read_key
from etude.models.live import Listen, Live
from etude.models.settings import ModelSettings
from etude.models.transport import DIRECT, LONGEST_ERROR, Body
from etude.models.wire import check_extra_body, read_completion, request_bodies
from etude.net.retry import Backoff, TransientError, with_retries

T = TypeVar("T")

_CONNECT_SECONDS = 15


class ServerModel:
    """Use it in an `async with` block. Every sample is one request with its own seed, so none can be missing.

    `meter` counts each request before it is sent, a retry like any other.
    """

    def __init__(
        self, settings: ModelSettings, progress: Progress, backoff: Backoff | None = None, meter: Meter | None = None
    ) -> None:
        if settings.base_url is None:
            raise InputError(f"set base_url to call {settings.name} on a server")
        check_extra_body(settings.extra_body)
        self._settings = settings
        self._progress = progress
        self._backoff = backoff or Backoff()
        self._meter = meter or Meter()
        self._key = read_key(settings.api_key_env)
        self._routes = _Routes(settings.base_url, self._key)
        self._slots = asyncio.Semaphore(settings.concurrency)
        self._has_answered = False
        self._has_warned = False

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._routes.close()

    @property
    def capacity(self) -> int:
        # Twice the slots, so that a request is waiting for each while other attempts are graded and stored.
        return self._meter.budget.in_flight(2 * self._settings.concurrency)

    async def sample(
        self, messages: Sequence[Message], tools: Sequence[ToolSpec], decoding: Decoding, seeds: Sequence[int]
    ) -> list[Completion]:
        """As `Model.sample`. The first failure cancels the requests for the other seeds."""
        bodies = request_bodies(self._settings.name, messages, tools, decoding, seeds, self._settings.extra_body)
        listen = decoding.listen if isinstance(decoding, Live) and decoding.stream else None
        requests = [asyncio.create_task(self._persist(partial(self._try, body, listen))) for body in bodies]
        try:
            completions = await asyncio.gather(*requests)
        finally:
            for request in requests:
                request.cancel()
        if completions:
            self._warn_if_cut(messages, completions[0].prompt_tokens)
        return completions

    async def _persist(self, call: Callable[[], Awaitable[T]]) -> T:
        """Every failure leaves through here, as an error that is fit to be stored."""
        settings = self._settings
        try:
            # A request keeps its slot between tries, so a server that is overloaded gets fewer.
            async with self._slots:
                return await with_retries(call, settings.max_retries, self._backoff)
        except _UnreachableError as error:
            failure = EtudeError(f"lost the server at {settings.base_url}; start it and run again to resume: {error}")
        except TransientError as error:
            failure = AttemptError(f"no reply from the server with max_retries = {settings.max_retries}; {error}")
        except EtudeError as error:
            failure = error
        raise type(failure)(_shorten(hide_key(str(failure), self._key)))

    async def _try(self, body: Mapping[str, Any], listen: Listen | None) -> Completion:
        chunks = Chunks(listen) if listen else None
        try:
            response = await self._chat(body, chunks)
            if not response.is_success:
                retry_after = response.headers.get("retry-after")
                raise status_error(response.status_code, response.text, retry_after, self._settings)
            completion = read_completion(chunks.whole() if chunks and _streams(response) else response.text, body)
        except TransientError as error:
            if chunks and chunks.passed_on:
                raise AttemptError(f"the server failed in the middle of its reply; {error}") from None
            raise
        self._meter.replied(completion.prompt_tokens, completion.completion_tokens)
        return completion

    async def _chat(self, body: Mapping[str, Any], chunks: Chunks | None) -> httpx2.Response:
        return await self._post("chat/completions", body, chunks)

    async def _post(self, route: str, body: Mapping[str, Any], chunks: Chunks | None = None) -> httpx2.Response:
        settings = self._settings
        self._meter.spend()
        try:
            response = await self._routes.post(route, body, settings.timeout, chunks)
        except _UnreachableError as error:
            self._meter.refund()
            if self._has_answered:
                raise  # It may be restarting.
            raise EtudeError(f"cannot reach {settings.base_url}; start the server, or fix base_url: {error}") from None
        self._has_answered = True
        return response

    def _warn_if_cut(self, messages: Sequence[Message], prompt_tokens: int | None) -> None:
        if self._has_warned or prompt_tokens is None:
            return
        # A low estimate, for any tokenizer: a token seldom spans two words, or more than eight letters.
        words = [word for message in messages for word in message.answer.split()]
        fewest = max(len(words), sum(map(len, words)) // 8)
        if fewest >= 100 and prompt_tokens < 0.8 * fewest:
            self._has_warned = True
            self._progress.warn(
                f"The server at {self._settings.base_url} seems to cut prompts: it counted {prompt_tokens} tokens in "
                f"one of at least {fewest}. Raise its context length, or shorten the prompts."
            )


class _UnreachableError(TransientError):
    """No connection could be made."""


class _Routes:
    """Posts to a server's routes, with the SDK's HTTP client and without `AsyncOpenAI`.

    That class sends whatever the OPENAI_* variables hold, and nearly doubles the CPU time of a request.
    """

    def __init__(self, base_url: str, key: str | None) -> None:
        base = _checked_url(base_url)
        self._url = cache(lambda route: base.copy_with(path=f"{base.path.rstrip('/')}/{route}"))
        self._headers = httpx2.Headers({"Accept": "application/json", "Content-Type": "application/json"})
        if key:
            self._headers["Authorization"] = f"Bearer {key}"
        self._client = openai.DefaultAioHttpClient(
            limits=httpx2.Limits(max_connections=0),  # To aiohttp, no limit.
            timeout=httpx2.Timeout(None, connect=_CONNECT_SECONDS),
            follow_redirects=False,  # Prompts go to no host that the user did not name.
            mounts=DIRECT,
        )

    async def post(
        self, route: str, body: Mapping[str, Any], seconds: float, chunks: Chunks | None = None
    ) -> httpx2.Response:
        """The response, whatever its status; a stream goes to `chunks`. Raises TransientError where there is none."""
        request = httpx2.Request("POST", self._url(route), headers=self._headers, content=json.dumps(body).encode())
        try:
            async with asyncio.timeout(seconds), aclosing(await self._client.send(request, stream=True)) as response:
                if chunks and _streams(response):
                    async for event in httpx2.EventSource(response):
                        chunks.add(event.data)
                    return response
                received = Body(response)
                async for piece in response.aiter_bytes():
                    received.add(piece)
                return received.response()
        except (httpx2.RequestError, aiohttp.ClientError) as error:
            raise _connection_error(error) from None
        except TimeoutError:
            raise TransientError(f"it took over {seconds:g} s; raise timeout, or lower concurrency") from None

    async def close(self) -> None:
        await self._client.aclose()


def _streams(response: httpx2.Response) -> bool:
    """Some servers answer whole although they were asked to stream."""
    return response.is_success and "text/event-stream" in response.headers.get("content-type", "")


def _checked_url(base_url: str) -> httpx2.URL:
    try:
        url = httpx2.URL(base_url)
    except httpx2.InvalidURL as error:
        raise InputError(f"base_url is not a valid address: {error}") from None
    if url.userinfo:
        raise InputError("base_url must not hold a user or a key; name a variable with the key in api_key_env")
    return url


def _connection_error(error: Exception) -> TransientError:
    """The SDK calls a dropped connection a time-out, so aiohttp's own error decides."""
    cause = error if isinstance(error, aiohttp.ClientError) else error.__cause__ or error
    match cause:
        case aiohttp.ClientConnectorError(os_error=ConnectionRefusedError()):
            return _UnreachableError("connection refused")
        case aiohttp.ClientConnectorError() | aiohttp.ConnectionTimeoutError() | aiohttp.InvalidURL():
            return _UnreachableError(str(cause))
    return TransientError(f"the connection broke: {cause}")


def _shorten(text: str) -> str:
    line = " ".join(text.encode(errors="replace").decode().split())
    return line if len(line) <= LONGEST_ERROR else f"{line[:LONGEST_ERROR]}..."
