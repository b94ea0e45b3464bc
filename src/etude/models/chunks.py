"""A server's streamed reply, passed on piece by piece and put together as the body of a whole response."""

import json
from collections import defaultdict
from typing import Any

from etude.core.messages import from_chat
from etude.models.faults import complaint
from etude.models.live import Listen
from etude.models.transport import check_size
from etude.net.retry import TransientError

DONE = "[DONE]"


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
