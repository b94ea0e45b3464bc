"""The body of a chat request in a server's dialect, and the completion in its response, whole or streamed."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from itertools import chain, repeat
from typing import Any

from etude.core.errors import CrashError, InputError
from etude.core.hashing import short_id
from etude.core.messages import Message, ToolSpec, from_chat, to_chat
from etude.core.sampling import Completion, Constrained, Constraint, Decoding
from etude.core.words import label_list
from etude.models.endpoint import check_size
from etude.models.faults import no_reply_error
from etude.models.sampler.batch import Listen, Live
from etude.models.settings import ModelSettings
from etude.net.retry import TransientError

Json = dict[str, Any]

_OMIT = "omit"
"""As a value in `extra_body`, leaves its key out of the request. TOML has no null."""
_RESERVED = {
    "messages": "they come from the task",
    "n": "each sample is a request of its own; set k under [collect]",
    "seed": f'one seed would make all samples equal; to send none, write seed = "{_OMIT}"',
    "stream": "Etude asks for a stream where it needs one",
}
_NEUTRAL = {"top_k": -1, "top_p": 1.0}
"""These cut nothing off. Without them vLLM and llama.cpp sample with defaults of their own."""

_REASONING_KEYS = ("reasoning_content", "reasoning")
_EXTRA_KEYS = ("reasoning_details", "extra_content", "refusal")
"""Of a message or a call. OpenRouter signs reasoning in the first, and Gemini in the second."""
_OPTIONAL = (*_NEUTRAL, *_REASONING_KEYS, *_EXTRA_KEYS, "stream_options", "seed")
"""Keys that Etude adds by itself, and so may leave out."""
_DEMANDS = {
    "max_completion_tokens": re.compile(r"unsupported parameter\W+max_tokens|max_tokens\W+is not supported", re.I),
    "reasoning_content": re.compile(
        r"missing\W+reasoning_content|reasoning_content\W[\w ]*(missing|passed back)", re.I
    ),
    "thought_signature": re.compile(r"missing a\W+thought_signature", re.I),
}
_UNSIGNED = {"google": {"thought_signature": "skip_thought_signature_validator"}}
"""What Gemini takes on a call that it did not write."""

_LABELS = "answer"
_BROKEN_OFF = ("error", "abort", "insufficient_system_resource")
_CUT_OFF = ("length", "model_length")


@dataclass(frozen=True, slots=True)
class Dialect:
    """What a server has shown of itself: the keys that it refuses, those that it needs, and those that it took."""

    refuses: frozenset[str] = frozenset()
    needs: frozenset[str] = frozenset()
    takes: frozenset[str] = frozenset()

    def __or__(self, other: "Dialect") -> "Dialect":
        return Dialect(self.refuses | other.refuses, self.needs | other.needs, self.takes | other.takes)

    def alternatives(self, refusal: str, *, unexplained: bool) -> Iterator["Dialect"]:
        """Those that might get past a refusal with this text, the likeliest first."""
        if demanded := frozenset(key for key, demand in _DEMANDS.items() if demand.search(refusal)):
            yield self | Dialect(needs=demanded)
            return
        for key in _OPTIONAL:
            if key not in self.takes and re.search(rf"\b{key}\b", refusal):
                yield self | Dialect(refuses=frozenset([key]))
        if unexplained:
            yield self | Dialect(refuses=frozenset(_NEUTRAL) - self.takes)

    def confirmed(self, body: Json, completion: Completion) -> "Dialect":
        """After a reply to `body`. One longer than `max_completion_tokens` shows that it is ignored, as by Ollama."""
        limit = body.get("max_completion_tokens")
        ignored = isinstance(limit, int) and 0 < limit < (completion.completion_tokens or 0)
        took = frozenset(key for key, neutral in _NEUTRAL.items() if body.get(key) == neutral)
        return self | Dialect(needs=frozenset(["max_tokens"] if ignored else []), takes=took)


@dataclass(frozen=True, slots=True)
class Extra:
    """What `Message.extra` holds, as JSON: the keys that came with a message, and that go back with it."""

    source: str = ""
    """A digest of the server and model that sent them, which alone gets them. Empty if a client of `serve` did."""
    reasoning_key: str = ""
    message: Json = field(default_factory=dict)
    calls: list[Json] = field(default_factory=list)

    @classmethod
    def of(cls, message: Message) -> "Extra":
        return cls(**json.loads(message.extra)) if message.extra else cls()

    def on_calls(self, calls: Sequence[Json]) -> list[Json]:
        return [call | keys for call, keys in zip(calls, chain(self.calls, repeat(Json())), strict=False)]


@dataclass(frozen=True, slots=True)
class ChatRequest:
    """The request for one sample."""

    settings: ModelSettings
    messages: Sequence[Message]
    tools: Sequence[ToolSpec]
    decoding: Decoding
    seed: int

    def body(self, dialect: Dialect) -> Json:
        """`extra_body` wins, except over a client's own template arguments. No key that the user set is left out."""
        decoding = self.decoding
        live = decoding if isinstance(decoding, Live) else None
        extra_body = ({} if live else self.settings.job_body) | self.settings.extra_body
        options = live.options if live else {}
        optional = {
            "seed": self.seed,
            **(_NEUTRAL if live or extra_body.get("temperature", decoding.temperature) else {}),
            **({"stream_options": {"include_usage": True}} if live and live.stream else {}),
        }
        body = {
            "model": self.settings.name,
            "messages": [self._message(message, dialect) for message in self.messages],
            "tools": [tool.to_chat() for tool in self.tools] or _OMIT,
            "temperature": decoding.temperature,
            "max_tokens": _OMIT if "max_completion_tokens" in extra_body else decoding.max_tokens,
            **_without(optional, dialect),
            **({"top_p": decoding.top_p} if decoding.top_p < 1 else {}),
            **({"top_k": decoding.top_k} if decoding.top_k else {}),
            **({"response_format": response_format(self._constraint)} if self._constraint else {}),
            **dict.fromkeys(live.unset if live else (), _OMIT),
            **options,
            **extra_body,
            "stream": True if live and live.stream else _OMIT,
        }
        if isinstance(own := options.get(key := "chat_template_kwargs"), dict) and isinstance(body[key], dict):
            body[key] = body[key] | own
        body = {key: value for key, value in body.items() if value != _OMIT}
        for old, new in (("max_completion_tokens", "max_tokens"), ("max_tokens", "max_completion_tokens")):
            if old in body and new in dialect.needs:
                body[new] = body.pop(old)
        return body

    def completion(self, response: str, body: Json) -> Completion:
        """Reads the text of a successful response to `body`."""
        choice, message = read_choice(response, self._source)
        finish = str(choice.get("finish_reason"))
        if finish in _BROKEN_OFF:
            raise TransientError(f'the server broke off its reply (finish reason "{finish}")')
        if finish.startswith("content_filter"):
            raise CrashError("the server's content filter withheld the reply")
        read, written = _token_counts(choice["usage"])
        limit = body.get("max_completion_tokens", body.get("max_tokens"))
        # Some servers give the finish reason `stop` even at the limit.
        at_limit = isinstance(limit, int) and 0 < limit <= (written or 0)
        if self._constraint and self._constraint.labels:
            message = _with_bare_labels(message)
        return Completion(message, finish in _CUT_OFF or at_limit, read, written)

    @property
    def _constraint(self) -> Constraint | None:
        """How a server holds calls to their schemas is its own affair."""
        held = self.decoding.constraint if isinstance(self.decoding, Constrained) else None
        return held if held and held.kind != "calls" else None

    @property
    def _source(self) -> str:
        return short_id((self.settings.base_url or "").rstrip("/"), self.settings.name)

    def _message(self, message: Message, dialect: Dialect) -> Json:
        chat, extra = to_chat(message), Extra.of(message)
        if extra.source and extra.source != self._source:
            extra = Extra()
        demanded = message.role == "assistant" and "reasoning_content" in dialect.needs
        if key := "reasoning_content" if demanded else extra.reasoning_key:
            chat[key] = message.reasoning
        if calls := [_without(call, dialect) for call in extra.on_calls(chat.get("tool_calls", ()))]:
            if "thought_signature" in dialect.needs:
                calls[0].setdefault("extra_content", _UNSIGNED)
            chat["tool_calls"] = calls
        return _without(chat | extra.message, dialect)


class Chunks:
    """A streamed reply: passed on piece by piece, and put together as the body of a whole response."""

    def __init__(self, listen: Listen) -> None:
        self._listen = listen
        self._text: list[str] = []
        self._reasoning: list[str] = []
        self._reasoning_key = ""
        self._calls: list[Json] = []
        self._extra: Json = {}
        self._finish: object = None
        self._usage: object = None
        self._size = 0

    @property
    def passed_on(self) -> bool:
        """Whether the listener has heard anything, so that another try would repeat it."""
        return bool(self._text)

    def add(self, data: str) -> None:
        """Takes the data of one event. Raises unless it is a chunk."""
        if data.strip() == "[DONE]":
            self._finish = self._finish or "stop"
        elif data.strip():
            try:
                self._add(json.loads(data))
            except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
                raise no_reply_error(data) from None

    def whole(self) -> str:
        if self._finish is None:
            raise TransientError("the stream ended before the reply did")
        message = {"content": "".join(self._text), "tool_calls": self._calls} | self._extra
        if self._reasoning_key:
            message[self._reasoning_key] = "".join(self._reasoning)
        else:
            message["content"] = [{"type": "thinking", "thinking": self._reasoning}, message["content"]]
        return json.dumps({"choices": [{"message": message, "finish_reason": self._finish}], "usage": self._usage})

    def _add(self, chunk: Any) -> None:
        if chunk.get("error") or not chunk.keys() & {"choices", "usage"}:
            raise ValueError
        self._usage = chunk.get("usage") or self._usage
        for choice in chunk.get("choices") or ():
            self._finish, delta = choice.get("finish_reason") or self._finish, choice.get("delta") or {}
            self._reasoning_key = self._reasoning_key or _reasoning_key(delta)
            for part in delta.get("tool_calls") or ():
                self._add_call(part)
            self._add_extra(self._extra, delta)
            piece = from_chat(delta | {"role": "assistant", "tool_calls": None})
            self._size += len(piece.text) + len(piece.reasoning)
            check_size(self._size)
            if piece.text or piece.reasoning:
                self._text.append(piece.text)
                self._reasoning.append(piece.reasoning)
                self._listen(piece.text, piece.reasoning)

    def _add_call(self, part: Any) -> None:
        """Gemini sends each call whole, and all under one index or none, so a name with a new id begins a call."""
        index, call_id, function = part.get("index"), part.get("id"), part.get("function") or {}
        earlier = [call for call in self._calls if call["index"] == index]
        begins = function.get("name") and (call_id or index is None)
        same = [call for call in earlier if call_id and call["id"] == call_id] or ([] if begins else earlier)
        if not same:
            self._calls.append({"index": index, "id": call_id, "function": {"name": "", "arguments": ""}})
        call, arguments = (same or self._calls)[-1], function.get("arguments") or ""
        call["id"] = call["id"] or call_id
        call["function"]["name"] = call["function"]["name"] or function.get("name") or ""
        call["function"]["arguments"] += arguments
        self._size += len(str(function))
        self._add_extra(call, part)

    def _add_extra(self, whole: Json, delta: Json) -> None:
        for key, value in _extra_keys(delta).items():
            self._size += len(str(value))
            if key == "reasoning_details":
                _add_details(whole.setdefault(key, []), value)
            else:
                whole[key] = whole.get(key, "") + value if key == "refusal" else value


def response_format(constraint: Constraint) -> Json:
    """Labels come in an object, since OpenAI takes no other schema. It is strict only where no key is optional."""
    if constraint.kind == "json":
        return {"type": "json_schema", "json_schema": {"name": "reply", "schema": json.loads(constraint.schema)}}
    label = {"type": "string", "enum": list(constraint.labels)}
    fields = {_LABELS: label if constraint.kind == "label" else {"type": "array", "items": label}}
    schema = {"type": "object", "properties": fields, "required": [_LABELS], "additionalProperties": False}
    return {"type": "json_schema", "json_schema": {"name": "reply", "schema": schema, "strict": True}}


def check_extra_body(extra_body: Mapping[str, Any]) -> None:
    """Raises InputError for an `extra_body` that cannot be sent, or that would spoil the samples."""
    for key, reason in _RESERVED.items():
        if extra_body.get(key, _OMIT) != _OMIT:
            raise InputError(f"extra_body cannot set {key}: {reason}")
    try:
        json.dumps(extra_body, allow_nan=False)
    except (TypeError, ValueError) as error:
        raise InputError(f"extra_body must hold only JSON values: {error}") from None


def read_choice(response: str, source: str = "") -> tuple[Json, Message]:
    """A successful response's choice, with the response's `usage`, and its message. Raises unless it has one."""
    try:
        body = json.loads(response)
        choice = body["choices"][0] | {"usage": body.get("usage")}
        return choice, read_message(choice["message"] | {"role": "assistant"}, source)
    except (ValueError, LookupError, TypeError, RecursionError):
        raise no_reply_error(response) from None


def read_message(chat: Any, source: str = "") -> Message:
    """As `from_chat`, and with its `Extra`."""
    message = from_chat(chat)
    keys = _extra_keys(chat) | ({"name": chat["name"]} if chat.get("name") and not source else {})
    extra = Extra(source, _reasoning_key(chat), keys, [*map(_extra_keys, chat.get("tool_calls") or ())])
    if not (extra.reasoning_key or keys or any(extra.calls)):
        return message
    return replace(message, extra=json.dumps(asdict(extra), ensure_ascii=False).encode(errors="replace").decode())


def _with_bare_labels(message: Message) -> Message:
    """The reply of a server that ignores `response_format` stays as it is."""
    with suppress(ValueError, LookupError, TypeError, RecursionError):
        labels = json.loads(message.answer)[_LABELS]
        return replace(message, text=label_list(labels if isinstance(labels, list) else [labels]))
    return message


def _reasoning_key(chat: Json) -> str:
    """An empty text counts, since DeepSeek wants even that back."""
    return next((key for key in _REASONING_KEYS if isinstance(chat.get(key), str)), "")


def _extra_keys(chat: Json) -> Json:
    return {key: chat[key] for key in _EXTRA_KEYS if chat.get(key)}


def _without(keys: Json, dialect: Dialect) -> Json:
    return {key: value for key, value in keys.items() if key not in dialect.refuses}


def _add_details(details: list[Json], pieces: Sequence[Json]) -> None:
    """A block of reasoning comes in pieces, and its signature holds only for the whole."""
    for piece in pieces:
        last, key = details[-1] if details else {}, str(piece.get("type")).removeprefix("reasoning.")
        if key in ("text", "summary") and (last.get("type"), last.get("index")) == (piece["type"], piece.get("index")):
            joined = (last.get(key) or "") + (piece.get(key) or "")
            last |= {name: value for name, value in piece.items() if value} | {key: joined}
        else:
            details.append(piece)


def _token_counts(usage: object) -> tuple[int | None, int | None]:
    if not isinstance(usage, dict):
        return None, None
    counts = (usage.get("prompt_tokens"), usage.get("completion_tokens"))
    prompt, completion = (count if type(count) is int and count >= 0 else None for count in counts)
    # No prompt is empty: zeros come from a server that does not count.
    return (None, completion or None) if prompt == 0 else (prompt, completion)
