"""The body of a chat request, and the completion in the body of its response.

A server's streamed reply, passed on piece by piece and put together as the body of a whole response.
"""

import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from etude.core.errors import CrashError, InputError
from etude.core.messages import Message, ToolSpec, from_chat, to_chat
from etude.core.sampling import Completion, Decoding
from etude.models.endpoint import check_size
from etude.models.faults import complaint
from etude.models.sampler.batch import Listen, Live
from etude.net.retry import TransientError

OMIT = "omit"
"""As a value in `extra_body`, leaves its key out of the request. TOML has no null."""
DONE = "[DONE]"

_RESERVED = {
    "messages": "they come from the task",
    "n": "each sample is a request of its own; set k under [collect]",
    "seed": f'one seed would make all samples equal; to send none, write seed = "{OMIT}"',
    "stream": "Etude asks for a stream where it needs one",
}


def check_extra_body(extra_body: Mapping[str, Any]) -> None:
    """Raises InputError for an `extra_body` that cannot be sent, or that would spoil the samples."""
    for key, reason in _RESERVED.items():
        if extra_body.get(key, OMIT) != OMIT:
            raise InputError(f"extra_body cannot set {key}: {reason}")
    try:
        json.dumps(extra_body, allow_nan=False)
    except (TypeError, ValueError) as error:
        raise InputError(f"extra_body must hold only JSON values: {error}") from None


def request_bodies(
    name: str,
    messages: Sequence[Message],
    tools: Sequence[ToolSpec],
    decoding: Decoding,
    seeds: Sequence[int],
    extra_body: Mapping[str, Any],
) -> list[dict[str, Any]]:
    """One body for each seed. `extra_body` wins, and its `max_completion_tokens` replaces `max_tokens`."""
    body = {
        "model": name,
        "messages": [to_chat(message) for message in messages],
        "tools": [tool.to_chat() for tool in tools] or OMIT,
        "temperature": decoding.temperature,
        "max_tokens": OMIT if "max_completion_tokens" in extra_body else decoding.max_tokens,
        "top_p": decoding.top_p if decoding.top_p < 1 else OMIT,
        "top_k": decoding.top_k or OMIT,
        **(_live_keys(decoding) if isinstance(decoding, Live) else {}),
        **{key: value for key, value in extra_body.items() if key != "stream"},
    }
    return [{key: value for key, value in ({"seed": seed} | body).items() if value != OMIT} for seed in seeds]


def _live_keys(live: Live) -> dict[str, Any]:
    return {**live.options, **({"stream": True, "stream_options": {"include_usage": True}} if live.stream else {})}


def read_completion(text: str, request: Mapping[str, Any]) -> Completion:
    """Read the body of a successful response to `request`. Raises TransientError unless it holds a reply."""
    try:
        response = json.loads(text)
        choice = response["choices"][0]
        message = from_chat({**choice["message"], "role": "assistant"})
    except (ValueError, LookupError, TypeError, RecursionError):
        raise TransientError(f"the response holds no reply: {complaint(text)}") from None
    finish = choice.get("finish_reason")
    if finish in ("error", "abort"):
        raise TransientError(f'the server broke off its reply (finish reason "{finish}")')
    if finish == "content_filter":
        raise CrashError("the server's content filter withheld the reply")
    prompt_tokens, completion_tokens = _token_counts(response.get("usage"))
    cut_off = finish == "length" or _reached_limit(completion_tokens, request)
    return Completion(message, cut_off, prompt_tokens, completion_tokens)


def _token_counts(usage: object) -> tuple[int | None, int | None]:
    if not isinstance(usage, dict):
        return None, None
    counts = (usage.get("prompt_tokens"), usage.get("completion_tokens"))
    prompt, completion = (count if type(count) is int and count >= 0 else None for count in counts)
    # No prompt is empty: zeros come from a server that does not count.
    return (None, completion or None) if prompt == 0 else (prompt, completion)


def _reached_limit(completion_tokens: int | None, request: Mapping[str, Any]) -> bool:
    """Some servers give the finish reason `stop` even at the limit."""
    limit = request.get("max_completion_tokens", request.get("max_tokens"))
    return completion_tokens is not None and isinstance(limit, int) and 0 < limit <= completion_tokens


class Chunks:
    def __init__(self, listen: Listen) -> None:
        self._listen = listen
        self._text: list[str] = []
        self._reasoning: list[str] = []
        self._calls: defaultdict[object, dict[str, str]] = defaultdict(lambda: {"id": "", "name": "", "arguments": ""})
        self._finish: object = None
        self._usage: object = None
        self._size = 0

    @property
    def passed_on(self) -> bool:
        """Whether the listener has heard anything, so that another try would repeat it."""
        return bool(self._text)

    def add(self, data: str) -> None:
        """Takes the data of one event. Raises TransientError unless it is a chunk."""
        if data.strip() == DONE:
            self._finish = self._finish or "stop"
        elif data.strip():
            try:
                self._add(json.loads(data))
            except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
                raise TransientError(f"the stream holds no reply: {complaint(data)}") from None

    def whole(self) -> str:
        if self._finish is None:
            raise TransientError("the stream ended before the reply did")
        calls = [{"id": call["id"], "function": call} for call in self._calls.values()]
        message = {"content": self._text, "reasoning": self._reasoning, "tool_calls": calls}
        return json.dumps({"choices": [{"message": message, "finish_reason": self._finish}], "usage": self._usage})

    def _add(self, chunk: Any) -> None:
        if chunk.get("error") or not chunk.keys() & {"choices", "usage"}:
            raise ValueError
        self._usage = chunk.get("usage") or self._usage
        for choice in chunk.get("choices") or ():
            self._finish, delta = choice.get("finish_reason") or self._finish, choice.get("delta") or {}
            for part in delta.get("tool_calls") or ():
                call, function = self._calls[part.get("index", part.get("id"))], part.get("function") or {}
                call["id"], call["name"] = call["id"] or part.get("id"), call["name"] or function.get("name") or ""
                call["arguments"] += function.get("arguments") or ""
                self._size += len(function.get("arguments") or "")
            piece = from_chat(delta | {"role": "assistant", "tool_calls": None})
            self._size += len(piece.text) + len(piece.reasoning)
            check_size(self._size)
            if piece.text or piece.reasoning:
                self._text.append(piece.text)
                self._reasoning.append(piece.reasoning)
                self._listen(piece.text, piece.reasoning)
