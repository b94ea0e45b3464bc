"""OpenAI's chat format as a server speaks it: a client's request, and the answer, whole or in chunks."""

import time
import uuid
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, PlainValidator, model_validator
from pydantic_core import to_json

from etude.core.attempts import Transcript
from etude.core.messages import Message, ToolSpec, to_chat
from etude.models.faults import RefusedError
from etude.models.settings import ModelSettings
from etude.models.wire import Extra, read_message

Json = dict[str, Any]
POLICY = "etude"
AGENT = "etude-agent"

_PASSED_ON: dict[str, object] = {
    "response_format": {"type": "text"},
    "tool_choice": "auto",
    "parallel_tool_calls": True,
    "presence_penalty": 0,
    "frequency_penalty": 0,
    "repetition_penalty": 1,
    "min_p": 0,
    "logit_bias": {},
    "reasoning_effort": None,
    "verbosity": None,
    "chat_template_kwargs": {},
}
"""Keys that are passed on to the model's engine, each with the value at which it asks for nothing."""
_UNSUPPORTED = ("logprobs", "top_logprobs", "functions", "audio", "web_search_options")
_CHUNK = "chat.completion.chunk"


@dataclass(frozen=True, slots=True)
class Chat:
    """One request. `id` is the name under which it is recorded."""

    id: str
    messages: tuple[Message, ...]
    tools: tuple[ToolSpec, ...]
    """The client's, which it runs itself."""
    agent: bool
    """Whether the environment makes the prompt and runs its tools."""
    n: int
    seed: int | None
    decoding: Mapping[str, Any]
    """The fields of `Decoding` that the client set."""
    options: Mapping[str, Any]
    """As in `Live`."""
    episode: str | None = None
    """The client's name for the calls that belong together."""

    def require_support(self, table: ModelSettings) -> None:
        """Raises RefusedError for a key of its tools or messages that the table's engine would drop.

        A chat template has no place for a name. Nothing is lost where one speaker has each role.
        """
        named = {(one.role, Extra.of(one).message.get("name")) for one in self.messages if one.role != "tool"}
        speakers = [role for role, name in named if name]
        keys = ["several names in one role"] * (len(speakers) > len(set(speakers)))
        keys += ["a tool's strict"] * bool(table.base_url and any(tool.strict for tool in self.tools))
        if keys and not (table.base_url and table.tool_calls == "native"):
            raise RefusedError(f"only a server with native tool calls supports {' and '.join(keys)}. Leave that out")


@dataclass(frozen=True, slots=True)
class Piece:
    policy: str
    choice: int
    text: str
    reasoning: str


@dataclass(frozen=True, slots=True)
class Answer:
    policy: str
    choices: Sequence[Transcript]


def _message(chat: object) -> Message:
    message = read_message(chat)
    if not isinstance(message.call_id, str if message.role == "tool" else str | None):
        raise ValueError("a tool's result needs a tool_call_id, as text")
    return message


_Stops = Annotated[
    list[Annotated[str, Field(max_length=200)]],
    Field(max_length=16),
    BeforeValidator(lambda stop: [stop] if isinstance(stop, str) else stop),
]


class _Function(BaseModel):
    name: str = Field(min_length=1)
    description: str | None = None
    parameters: dict[str, Any] | None = None
    strict: bool | None = None

    def spec(self) -> ToolSpec:
        parameters = self.parameters or {"type": "object", "properties": {}}
        return ToolSpec(self.name, self.description or "", parameters, bool(self.strict))


class _Tool(BaseModel):
    type: Literal["function"] = "function"
    function: _Function


class _StreamOptions(BaseModel):
    include_usage: bool | None = None


class ChatBody(BaseModel):
    model_config = ConfigDict(extra="allow", allow_inf_nan=False)

    model: str | None = None
    messages: list[Annotated[Message, PlainValidator(_message)]] = Field(min_length=1)
    tools: list[_Tool] | None = None
    n: int | None = Field(default=None, ge=1, le=128)
    seed: int | None = None
    temperature: float | None = Field(default=None, ge=0, le=10)
    top_p: float | None = Field(default=None, ge=0, le=1)
    top_k: int | None = Field(default=None, ge=-1)
    max_tokens: int | None = Field(default=None, ge=1, lt=2**31)
    max_completion_tokens: int | None = Field(default=None, ge=1, lt=2**31)
    stop: _Stops | None = None
    stream: bool | None = None
    stream_options: _StreamOptions | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if asked := [key for key in _UNSUPPORTED if (self.model_extra or {}).get(key)]:
            raise ValueError(f"this server does not support {asked[0]}")
        if self.model != AGENT and (self.model or "").startswith(f"{POLICY}-"):
            raise ValueError(f"the models are {POLICY} and {AGENT}")
        if self.model == AGENT and self.tools:
            raise ValueError(f"{AGENT} runs the environment's tools. To offer your own, ask the model {POLICY}")
        if self.model == AGENT and (self.messages[-1].role != "user" or not self.messages[-1].text.strip()):
            raise ValueError(f"{AGENT} needs a question from the user as the last message")
        return self

    def chat(self) -> Chat:
        return Chat(
            id=f"chatcmpl-{uuid.uuid4().hex}",
            messages=tuple(self.messages),
            tools=tuple(tool.function.spec() for tool in self._offered()),
            agent=self.model == AGENT,
            n=self.n or 1,
            seed=self.seed,
            decoding=self._decoding(),
            options=self._options(),
        )

    def _offered(self) -> list[_Tool]:
        return [] if (self.model_extra or {}).get("tool_choice") == "none" else self.tools or []

    def _decoding(self) -> dict[str, Any]:
        limit = self.max_completion_tokens or self.max_tokens
        given = {"temperature": self.temperature, "top_p": self.top_p, "max_tokens": limit}
        top_k = {} if self.top_k is None else {"top_k": self.top_k if self.top_k > 0 else None}
        return {name: value for name, value in given.items() if value is not None} | top_k

    def _options(self) -> dict[str, Any]:
        sent, idle = self.model_extra or {}, () if self._offered() else ("tool_choice", "parallel_tool_calls")
        options = {key: sent[key] for key, usual in _PASSED_ON.items() if sent.get(key) not in (None, usual)}
        stops = [stop for stop in self.stop or () if stop]
        return {key: value for key, value in options.items() if key not in idle} | ({"stop": stops} if stops else {})


class ChatResponse:
    def __init__(self, chat: Chat, *, usage: bool = False) -> None:
        """`usage` says whether a stream ends with it."""
        self._chat, self._created, self._ends_with_usage = chat, int(time.time()), usage
        self._unopened = iter(range(chat.n))

    def whole(self, answer: Answer) -> Json:
        choices = [
            {"index": at, "message": self._message(one)} | self._ending(one) for at, one in enumerate(answer.choices)
        ]
        return self._body("chat.completion", answer.policy, choices) | {"usage": self._usage(answer)}

    def chunks(self, piece: Piece) -> Iterator[Json]:
        yield from self._openings(piece.policy)
        said = {"content": piece.text, "reasoning_content": piece.reasoning}
        yield self._chunk(piece.policy, piece.choice, {key: text for key, text in said.items() if text})

    def last_chunks(self, answer: Answer) -> Iterator[Json]:
        yield from self._openings(answer.policy)
        for number, choice in enumerate(answer.choices):
            calls = [{"index": index} | call for index, call in enumerate(self._calls(choice))]
            delta = extra_keys(_last_reply(choice)) | ({"tool_calls": calls} if calls else {})
            yield self._chunk(answer.policy, number, delta, **self._ending(choice))
        if self._ends_with_usage:
            yield self._body(_CHUNK, answer.policy, []) | {"usage": self._usage(answer)}

    def event(self, chunk: Json | None) -> bytes:
        """None ends the stream."""
        return b"data: %s\n\n" % (b"[DONE]" if chunk is None else to_json(chunk))

    def failure(self, body: Json) -> Json:
        return body

    def _openings(self, policy: str) -> Iterator[Json]:
        """OpenAI's client must meet the choices in order, whichever speaks first."""
        return (self._chunk(policy, number, {"role": "assistant", "content": ""}) for number in self._unopened)

    def _chunk(self, policy: str, choice: int, delta: Json, **ending: object) -> Json:
        return self._body(_CHUNK, policy, [{"index": choice, "delta": delta, "finish_reason": None} | ending])

    def _body(self, kind: str, policy: str, choices: list[Json]) -> Json:
        names = {"id": self._chat.id, "model": AGENT if self._chat.agent else POLICY, "system_fingerprint": policy}
        return names | {"object": kind, "created": self._created, "choices": choices}

    def _message(self, choice: Transcript) -> Json:
        last, calls = _last_reply(choice), self._calls(choice)
        rare = {"reasoning_content": last.reasoning, "tool_calls": calls}
        message = {"role": "assistant", "content": last.text or (None if calls else "")}
        return message | extra_keys(last) | {key: value for key, value in rare.items() if value}

    def _calls(self, choice: Transcript) -> list[Json]:
        """Those that are the client's to run, with their arguments as the model wrote them."""
        last = choice.turns[-1]
        calls = [
            {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.arguments}}
            for call in last.tool_calls
        ]
        return [] if self._chat.agent and choice.cut_off else Extra.of(last).on_calls(calls)

    def _ending(self, choice: Transcript) -> Json:
        reason = "length" if choice.cut_off else "tool_calls" if self._calls(choice) else "stop"
        ending: Json = {"finish_reason": reason, "logprobs": None}
        if choice.fallback:
            ending |= {"x_answered_by": "teacher", "x_fallback": choice.fallback}
        elif choice.confidence is not None:
            ending |= {"x_answered_by": "student", "x_confidence": round(choice.confidence, 4)}
        return ending | {"x_turns": [_encodable(turn) for turn in choice.turns]} if self._chat.agent else ending

    def _usage(self, answer: Answer) -> Json | None:
        """The choices share their prompt, unless each has tool turns of its own."""
        read = [one.prompt_tokens for one in answer.choices[: None if self._chat.agent else 1]]
        written = [one.completion_tokens for one in answer.choices]
        if None in (*read, *written):
            return None
        prompt, completion = sum(filter(None, read)), sum(filter(None, written))
        return {"prompt_tokens": prompt, "completion_tokens": completion, "total_tokens": prompt + completion}


def _last_reply(choice: Transcript) -> Message:
    return next(turn for turn in reversed(choice.turns) if turn.role == "assistant")


def extra_keys(reply: Message) -> Json:
    """What the client must send back with the reply. That includes a `reasoning_content` that is empty."""
    extra = Extra.of(reply)
    return extra.message | ({"reasoning_content": ""} if extra.reasoning_key and not reply.reasoning else {})


def _encodable(turn: Message) -> Json:
    """A tool can return lone surrogates."""
    return to_chat(turn) | {"content": turn.text.encode(errors="replace").decode()}
