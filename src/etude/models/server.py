"""A model behind an OpenAI-compatible chat server, and the project's adapters on vLLM. No token ids or logprobs."""

import asyncio
import json
import secrets
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import aclosing, suppress
from functools import cache, partial
from pathlib import Path, PurePosixPath
from typing import Any, Self, TypeVar

import aiohttp
import httpx2
import openai

from etude.core.errors import AttemptError, EtudeError, InputError
from etude.core.messages import Message, ToolSpec
from etude.core.progress import Progress
from etude.core.sampling import Completion, Decoding, Meter
from etude.models.endpoint import DIRECT, LONGEST_ERROR, Body, retry_after
from etude.models.faults import RefusedError, WindowError, complaint, hide_key, read_key, status_error
from etude.models.sampler.batch import Live
from etude.models.settings import ModelSettings
from etude.models.wire import ChatRequest, Chunks, Dialect, check_extra_body, read_choice
from etude.net.retry import Backoff, TransientError, is_transient, with_retries

T = TypeVar("T")

_CONNECT_SECONDS = 15
_UNLOAD_SECONDS = 10
_PROBE = {
    "messages": [{"role": "user", "content": "Tell me something surprising."}],
    "temperature": 0,
    "max_tokens": 16,
    "logprobs": True,
}


class ServerModel:
    """Use it in an `async with` block. Every sample is one request with its own seed, so none can be missing.

    `meter` counts each request before it is sent, a retry like any other.
    """

    def __init__(
        self, settings: ModelSettings, progress: Progress, backoff: Backoff | None = None, meter: Meter | None = None
    ) -> None:
        if settings.base_url is None:
            raise InputError(f"set base_url to call {settings.name} on a server")
        check_extra_body(settings.job_body | settings.extra_body)
        self._settings = settings
        self._progress = progress
        self._backoff = backoff or Backoff()
        self._meter = meter or Meter()
        self._key = read_key(settings.api_key_env)
        self._routes = _Routes(settings.base_url, self._key)
        self._slots = asyncio.Semaphore(settings.concurrency)
        self._dialect = Dialect()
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
        asked = (ChatRequest(self._settings, messages, tools, decoding, seed) for seed in seeds)
        requests = [asyncio.create_task(self._persist(partial(self._try, one))) for one in asked]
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

    async def _try(self, request: ChatRequest) -> Completion:
        live = request.decoding
        chunks = Chunks(live.listen) if isinstance(live, Live) and live.stream else None
        try:
            completion = await self._negotiate(request, chunks)
        except TransientError as error:
            if chunks and chunks.passed_on:
                raise AttemptError(f"the server failed in the middle of its reply; {error}") from None
            raise
        self._meter.replied(completion.prompt_tokens, completion.completion_tokens)
        return completion

    async def _negotiate(self, request: ChatRequest, chunks: Chunks | None) -> Completion:
        """Rewords a request that is refused for its form. Only a dialect that got a reply is kept for later ones."""
        dialect = self._dialect
        while not (response := await self._chat(body := request.body(dialect), chunks)).is_success:
            error = status_error(response.status_code, response.text, retry_after(response), self._settings)
            if response.status_code not in (400, 422, 500) or isinstance(error, WindowError):
                raise error
            others = dialect.alternatives(response.text, unexplained=isinstance(error, RefusedError))
            if not (other := next((one for one in others if request.body(one) != body), None)):
                raise error
            dialect = other
        completion = request.completion(chunks.whole() if chunks and _streams(response) else response.text, body)
        self._dialect |= dialect.confirmed(body, completion)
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


class VllmModel(ServerModel):
    """The server's model with `adapter`, which is loaded for the block. Without one, it checks that loading is on.

    An adapter's name on the server is its digest, so processes share one copy. One that is gone, since the server
    restarted or another process unloaded it, is loaded again. vLLM accepts an adapter whose weights match none of its
    layers, and then runs the base model, so the block begins by checking that the two differ.
    """

    def __init__(self, settings: ModelSettings, progress: Progress, adapter: Path | None, meter: Meter) -> None:
        named = settings.model_copy(update={"name": f"etude-{adapter.name}"} if adapter else {})
        super().__init__(named, progress, meter=meter)
        self._base = settings
        seen_as = adapter and settings.adapters_path and PurePosixPath(settings.adapters_path, adapter.name)
        self._path = str(seen_as or adapter or "")
        self._loaded_here = self._unload_paid = False

    async def __aenter__(self) -> Self:
        try:
            if self._path:
                self._meter.spend()  # for the request that unloads it, which a spent budget must not hold back
                self._unload_paid = True
            await self._persist(self._load)
            if self._path:
                await self._require_effect()
        except BaseException:
            await self.__aexit__()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        try:
            with suppress(TransientError):
                if self._loaded_here:
                    await self._routes.post("unload_lora_adapter", {"lora_name": self._settings.name}, _UNLOAD_SECONDS)
                elif self._unload_paid:
                    self._meter.refund()
        finally:
            await super().__aexit__()

    async def _chat(self, body: Mapping[str, Any], chunks: Chunks | None) -> httpx2.Response:
        response = await super()._chat(body, chunks)
        if response.status_code != 404 or not self._path:
            return response
        await self._load()
        return await super()._chat(body, chunks)

    async def _load(self) -> None:
        """Without a path this loads nothing: a server that has the route refuses the request as invalid."""
        settings = self._settings
        response = await self._post("load_lora_adapter", {"lora_name": settings.name, "lora_path": self._path})
        status, said = response.status_code, complaint(response.text)
        self._loaded_here |= response.is_success and bool(self._path)
        if response.is_success or "already been loaded" in said or (status in (400, 422) and not self._path):
            return
        if status in (401, 403) or (is_transient(status) and status != 500):
            raise status_error(status, response.text, retry_after(response), settings)
        if self._path and said != "Not Found":
            raise EtudeError(
                f"the server at {settings.base_url} cannot load the adapter in {self._path}. It must be able to read "
                "that folder (see adapters_path), and needs --enable-lora and a --max-lora-rank of at least [train] "
                f"lora_rank. It answered with status {status}: {said}"
            )
        raise EtudeError(
            f"the server at {settings.base_url} loads no adapters. Start vLLM with --enable-lora and "
            "VLLM_ALLOW_RUNTIME_LORA_UPDATING=True, or remove load_adapters from etude.toml"
        )

    async def _require_effect(self) -> None:
        base, adapted = [await self._persist(partial(self._probe, one)) for one in (self._base, self._settings)]
        if base == adapted:
            raise EtudeError(
                f"the server at {self._base.base_url} took the adapter in {self._path}, but answers exactly as "
                f"{self._base.name} does, so it does not apply it. Check that the server runs [model] weights, or "
                "remove load_adapters from etude.toml to run the adapter in process"
            )

    async def _probe(self, settings: ModelSettings) -> tuple[object, object]:
        """A greedy reply and its log-probabilities, which any adapter moves even where the words stay."""
        # The salt keeps both sides out of the prefix cache, which changes the last digits.
        response = await self._chat(_PROBE | {"model": settings.name, "cache_salt": secrets.token_hex()}, None)
        if not response.is_success:
            raise status_error(response.status_code, response.text, retry_after(response), settings)
        choice, message = read_choice(response.text)
        return message, choice.get("logprobs")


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
