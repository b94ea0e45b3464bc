"""The routes that answer typed questions: TypeSafe's System One, and OpenAI's Decisions, which is translated to it."""

import asyncio
from collections import defaultdict, deque
from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Any, Generic, Literal, Self, TypeVar

from fastapi import APIRouter
from fastapi import Request as HttpRequest
from pydantic import BaseModel, BeforeValidator, Field, StrictBool, field_validator, model_validator
from pydantic_core import to_json
from starlette.responses import Response

from etude.core.errors import EtudeError
from etude.decide.decider import Decider
from etude.decide.questions import (
    MAX_OPTIONS,
    Answer,
    ChoiceAnswer,
    Decision,
    NoulAnswer,
    Request,
    ScoreAnswer,
    as_text,
    parse_request,
)
from etude.models.endpoint import BusyError
from etude.web.guards import parsed

Q = TypeVar("Q")
A = TypeVar("A")

_MAX_QUESTIONS = 400
_BATCH = 16


def router(decider: Decider, max_queue: int = 256, chat_models: Sequence[str] = ()) -> APIRouter:
    routes, registry = APIRouter(), decider.registry
    batcher = Batcher[Request, Decision](decider.ask_many, batch_size=_BATCH, capacity=max_queue)

    @routes.post("/v1/systemone")
    async def system_one(request: HttpRequest) -> Response:
        body = await parsed(request, SystemOneBody)
        decision = await batcher.submit(body, registry.entry(body.model).name)
        usage = {"input_tokens": decision.input_tokens or 0, "output_tokens": decision.output_tokens}
        return _json({"model": decision.model, "answers": decision.answers, "usage": usage}, decision)

    @routes.post("/v1/decisions")
    async def decisions(request: HttpRequest) -> Response:
        body = await parsed(request, DecisionsBody)
        decision = await batcher.submit(body.request(), registry.entry(body.model).name)
        return _json(body.response(decision), decision)

    @routes.get("/v1/models")
    async def models() -> dict[str, Any]:
        """`models` is TypeSafe's list, and `data` OpenAI's, which alone can chat."""
        entries = registry.usable()
        names = [*chat_models, *(one.name for one in entries)]
        return {
            "models": [
                {"name": one.name, "description": one.description, "release_date": one.release_date} for one in entries
            ],
            "object": "list",
            "data": [{"id": name, "object": "model", "created": 0, "owned_by": "etude"} for name in names],
        }

    @routes.get("/health")
    async def health() -> dict[str, Any]:
        return {"status": "ok", "loaded": len(decider.loaded()), "waiting": batcher.waiting}

    return routes


class Batcher(Generic[Q, A]):
    """Each model takes its requests in the order of arrival, a batch at a time, in a thread.

    A batch is whatever came while the last one ran, so a lone request waits for nothing. `run` takes the requests and
    the model's name, and returns an answer or an error for each.
    """

    def __init__(
        self, run: Callable[[Sequence[Q], str], Sequence[A | EtudeError]], *, batch_size: int, capacity: int
    ) -> None:
        self._run, self._batch_size, self._capacity = run, batch_size, capacity
        self._queues: defaultdict[str, deque[tuple[Q, asyncio.Future[A]]]] = defaultdict(deque)
        self._workers: dict[str, asyncio.Task[None]] = {}

    @property
    def waiting(self) -> int:
        return sum(map(len, self._queues.values()))

    async def submit(self, request: Q, model: str) -> A:
        """Cancelling this drops the request, unless its batch has begun."""
        if self.waiting >= self._capacity:
            raise BusyError(f"{self._capacity} requests are waiting already. Try again shortly")
        queue, item = self._queues[model], (request, asyncio.get_running_loop().create_future())
        queue.append(item)
        if model not in self._workers:
            self._workers[model] = asyncio.create_task(self._work(model))
        try:
            answer: A = await item[1]
        except asyncio.CancelledError:
            self._queues[model] = deque(other for other in self._queues[model] if other is not item)
            raise
        return answer

    async def _work(self, model: str) -> None:
        try:
            while queue := self._queues[model]:
                requests, futures = zip(
                    *(queue.popleft() for _ in range(min(len(queue), self._batch_size))), strict=True
                )
                for future, outcome in zip(futures, await self._outcomes(requests, model), strict=True):
                    if not future.done():
                        future.set_exception(outcome) if isinstance(outcome, Exception) else future.set_result(outcome)
        finally:
            del self._workers[model]

    async def _outcomes(self, requests: Sequence[Q], model: str) -> Sequence[A | Exception]:
        try:
            return await asyncio.to_thread(self._run, requests, model)
        except Exception as error:
            return [error] * len(requests)


def _text(content: object) -> str:
    """Text, or a list of parts, or of messages and tool calls, as the model will read it."""
    if isinstance(content, str):
        return content
    if not isinstance(content, list):
        raise ValueError("must be text or a list")
    return "\n".join(map(_item, content))


def _item(item: object) -> str:
    match item:
        case {"type": "input_text" | "output_text", "text": str(text)} | {"type": "refusal", "refusal": str(text)}:
            return text
        case {"type": "input_json", "data": dict(data) | list(data)}:
            return as_text(data)
        case {"type": "input_image"}:
            raise ValueError("this server reads text only, so it takes no images")
        case {"role": str(role), "content": content}:
            return f"{role}: {_text(content)}"
        case {"type": "function_call", "name": str(name), "arguments": str(arguments)}:
            return f"assistant calls {name}: {arguments}"
        case {"type": "custom_tool_call", "name": str(name), "input": str(arguments)}:
            return f"assistant calls {name}: {arguments}"
        case {"type": "function_call_output" | "custom_tool_call_output", "output": output}:
            return f"tool: {_text(output)}"
    raise ValueError("holds something that is not a message, a tool call, its output, or a text or JSON part")


_Text = Annotated[str, BeforeValidator(_text)]


class _Question(BaseModel):
    instructions: _Text
    name: str | None = None


class _Predicate(_Question):
    type: Literal["predicate"]

    def asked(self) -> dict[str, Any]:
        return {"type": "noul", "instructions": self.instructions}


class _Value(BaseModel):
    value: StrictBool | str
    description: str | None = None


class _Choice(_Question):
    type: Literal["choice"]
    choices: list[_Value] = Field(min_length=2, max_length=MAX_OPTIONS)

    @model_validator(mode="after")
    def _distinct(self) -> Self:
        if len(self.named()) < len(self.choices):
            raise ValueError("each choice must have a value of its own")
        return self

    def named(self) -> Mapping[str, _Value]:
        """Beside a boolean, text goes in quotes, so that "true" and true stay apart."""
        if all(isinstance(choice.value, str) for choice in self.choices):
            return {str(choice.value): choice for choice in self.choices}
        return {f'"{one.value}"' if isinstance(one.value, str) else as_text(one.value): one for one in self.choices}

    def asked(self) -> dict[str, Any]:
        criteria = {name: choice.description for name, choice in self.named().items()}
        return {"type": "choice", "instructions": self.instructions, "criteria": criteria}


class _Level(BaseModel):
    label: str
    description: str | None = None


class _Score(_Question):
    type: Literal["score"]
    levels: list[_Level] = Field(min_length=1, max_length=MAX_OPTIONS)

    def asked(self) -> dict[str, Any]:
        criteria = [": ".join(filter(None, [level.label, level.description])) for level in self.levels]
        return {"type": "score", "instructions": self.instructions, "criteria": criteria}


_AnyQuestion = Annotated[_Predicate | _Choice | _Score, Field(discriminator="type")]


class DecisionsBody(BaseModel):
    model: str | None = None
    input: _Text
    questions: list[_AnyQuestion] = Field(min_length=1, max_length=_MAX_QUESTIONS)

    def request(self) -> Request:
        return parse_request(self.input, {str(number): one.asked() for number, one in enumerate(self.questions)})

    def response(self, decision: Decision) -> dict[str, Any]:
        read, written = decision.input_tokens or 0, decision.output_tokens
        pairs = zip(self.questions, decision.answers.values(), strict=True)
        return {
            "model": decision.model,
            "answers": [{"type": asked.type, "name": asked.name} | _answer(asked, answer) for asked, answer in pairs],
            "usage": {
                "input_tokens": read,
                "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
                "output_tokens": written,
                "output_tokens_details": {"reasoning_tokens": 0},
                "total_tokens": read + written,
            },
        }


def _answer(question: _AnyQuestion, answer: Answer) -> dict[str, Any]:
    match question, answer:
        case _Predicate(), NoulAnswer(noul=probability):
            return {"probability": probability}
        case _Choice() as choice, ChoiceAnswer() as chosen:
            values = {name: one.value for name, one in choice.named().items()}
            shares = [{"value": values[name], "probability": share} for name, share in chosen.probabilities.items()]
            return {"choice": values[chosen.choice], "confidence": chosen.confidence, "probabilities": shares}
        case _Score(levels=levels), ScoreAnswer() as scored:
            shares = [
                {"value": number, "label": level.label, "probability": scored.probabilities[str(number)]}
                for number, level in enumerate(levels)
            ]
            return {"score": scored.score, "confidence": scored.confidence, "probabilities": shares}
    return {"type": "refusal"}


class SystemOneBody(Request):
    model: str | None = None
    assets: Any = None

    @field_validator("assets")
    @classmethod
    def _text_only(cls, assets: Any) -> None:
        if assets:
            raise ValueError("this server reads text only, so it takes no images")


def _json(body: dict[str, Any], decision: Decision) -> Response:
    return Response(
        to_json(body | ({"x_shortened": True} if decision.shortened else {})), media_type="application/json"
    )
