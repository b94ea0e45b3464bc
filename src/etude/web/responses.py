"""OpenAI's Responses format, translated: a request becomes a chat, and the answer a response, whole or in events."""

import base64
import json
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import count
from typing import Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator
from pydantic_core import to_json

from etude.core.attempts import Transcript
from etude.core.errors import InputError
from etude.core.messages import Message, chat_format
from etude.core.settings import explain
from etude.models.wire import Extra
from etude.web.chat import POLICY, Answer, Chat, ChatBody, Json, Piece, extra_keys

_UNSUPPORTED = ("conversation", "prompt", "background", "top_logprobs", "context_management")
_OWN = "etude:"
"""Begins a reasoning item's `encrypted_content`, in which a client carries what the server wants back."""
_PARTS = {"reasoning": "reasoning_text", "message": "output_text"}


class ResponsesBody(BaseModel):
    """Keys that a chat request has too, such as `temperature`, are checked as its own."""

    model_config = ConfigDict(extra="allow")

    input: str | list[Json]
    instructions: str | None = None
    tools: list[Json] | None = None
    tool_choice: str | Json | None = None
    text: Json | None = None
    reasoning: Json | None = None
    max_output_tokens: int | None = None
    previous_response_id: str | None = Field(default=None, max_length=200)
    store: bool | None = None
    stream: bool | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if asked := [key for key in _UNSUPPORTED if (self.model_extra or {}).get(key)]:
            raise ValueError(f"this server does not support {asked[0]}")
        if hosted := [tool.get("type") for tool in self.tools or () if tool.get("type") != "function"]:
            raise ValueError(f"this server takes function tools, and has no {hosted[0]}")
        return self

    @property
    def items(self) -> list[Json]:
        return [{"role": "user", "content": self.input}] if isinstance(self.input, str) else self.input

    def chat(self, items: Sequence[Json]) -> Chat:
        """`items` are its own, after those of the response that it goes on from."""
        text, choice = self.text or {}, self.tool_choice
        if isinstance(choice, dict) and choice.get("type") == "function":
            choice = {"type": "function", "function": {"name": choice.get("name")}}
        system = [{"role": "system", "content": self.instructions}] if self.instructions else []
        translated = {
            "messages": [*system, *_messages(items)],
            "tools": [{"function": tool} for tool in self.tools or ()],
            "tool_choice": choice,
            "response_format": chat_format(text.get("format")),
            "verbosity": text.get("verbosity"),
            "reasoning_effort": (self.reasoning or {}).get("effort"),
            "max_tokens": self.max_output_tokens,
            "n": 1,
            "stream_options": None,
        }
        try:
            chat = ChatBody.model_validate((self.model_extra or {}) | translated).chat()
        except ValidationError as error:
            raise InputError(explain(error)) from None
        if chat.agent:
            raise InputError(f"this route has only the model {POLICY}")
        return replace(chat, id=chat.id.replace("chatcmpl-", "resp_"))


def _messages(items: Sequence[Json]) -> list[Json]:
    """The reasoning, the text and the calls of one reply are items in a row, and become one message."""
    chats: list[Json] = []

    def reply(has_text: bool = False) -> Json:
        if not chats or chats[-1]["role"] != "assistant" or (has_text and "content" in chats[-1]):
            chats.append({"role": "assistant"})
        return chats[-1]

    for item in items:
        match item.get("type") or "message":
            case "message" if item.get("role") == "assistant":
                reply(has_text=True)["content"] = item.get("content")
            case "message":
                chats.append({"role": item.get("role"), "content": item.get("content")})
            case "function_call":
                reply().setdefault("tool_calls", []).append({"id": item.get("call_id"), "function": item})
            case "function_call_output":
                chats.append({"role": "tool", "tool_call_id": item.get("call_id"), "content": item.get("output")})
            case "reasoning":
                reply().update(_carried(item))
            case kind:
                raise InputError(f"this server takes no input of the type {str(kind)[:40]!r}. Send messages and calls")
    return [*map(_with_keys_on_calls, chats)]


def _with_keys_on_calls(chat: Json) -> Json:
    return chat | {"tool_calls": Extra(calls=chat.pop("on_calls", [])).on_calls(chat.get("tool_calls", []))}


def _carried(reasoning: Json) -> Json:
    with suppress(ValueError, TypeError, LookupError, AttributeError):
        if (packed := reasoning["encrypted_content"]).startswith(_OWN):
            message, calls = json.loads(base64.b64decode(packed.removeprefix(_OWN)))
            keys = {key: one for key, one in message.items() if key not in ("role", "content", "tool_calls")}
            return keys | {"on_calls": [*map(dict, calls)]}
    return {"reasoning_content": text} if (text := reasoning.get("content")) else {}


class ResponsesResponse:
    """`remember` gets its output, once that is whole."""

    def __init__(self, chat: Chat, body: ResponsesBody, remember: Callable[[list[Json]], None]) -> None:
        self._chat, self._body, self._remember = chat, body, remember
        self._created, self._numbers = int(time.time()), count()
        self._kinds: list[str] = []
        """Of the items before the calls, in the order in which they began."""
        self._begun = False

    def whole(self, answer: Answer) -> Json:
        [choice] = answer.choices
        self._kinds += self._unopened(reply := choice.turns[-1])
        output = [self._item(kind, reply) for kind in self._kinds] + self._calls(reply)
        self._remember(output)
        ending = {"status": "incomplete", "incomplete_details": {"reason": "max_output_tokens"}}
        ending = ending if choice.cut_off else {"status": "completed"}
        if choice.fallback or choice.confidence is not None:
            ending |= {"x_answered_by": "teacher" if choice.fallback else "student"}
        return self._response(answer.policy) | ending | {"output": output, "usage": _usage(choice)}

    def chunks(self, piece: Piece) -> Iterator[Json]:
        yield from self._begin(piece.policy)
        for kind, text in (("reasoning", piece.reasoning), ("message", piece.text)):
            if text:
                yield from () if kind in self._kinds else self._open(kind)
                yield {"type": f"response.{_PARTS[kind]}.delta", "delta": text, "logprobs": []} | self._place(kind)

    def last_chunks(self, answer: Answer) -> Iterator[Json]:
        yield from self._begin(answer.policy)
        for kind in self._unopened(answer.choices[0].turns[-1]):
            yield from self._open(kind)
        response = self.whole(answer)
        for at, item in enumerate(response["output"]):
            if (kind := item["type"]) in _PARTS:
                [part], place = item["content"], self._place(kind)
                yield {"type": f"response.{_PARTS[kind]}.done", "text": part["text"], "logprobs": []} | place
                yield {"type": "response.content_part.done", "part": part} | place
            else:
                place, begun = {"item_id": item["id"], "output_index": at}, {"arguments": "", "status": "in_progress"}
                yield {"type": "response.output_item.added", "output_index": at, "item": item | begun}
                yield {"type": "response.function_call_arguments.delta", "delta": item["arguments"]} | place
                whole = {"name": item["name"], "arguments": item["arguments"]}
                yield {"type": "response.function_call_arguments.done"} | whole | place
            yield {"type": "response.output_item.done", "output_index": at, "item": item}
        yield {"type": f"response.{response['status']}", "response": response}

    def event(self, chunk: Json | None) -> bytes:
        if chunk is None:
            return b""
        numbered = chunk | {"sequence_number": next(self._numbers)}
        return b"event: %s\ndata: %s\n\n" % (chunk["type"].encode(), to_json(numbered))

    def failure(self, body: Json) -> Json:
        error = body["error"]
        return {"type": "error", "code": error["type"], "message": error["message"], "param": None, "error": error}

    def _begin(self, policy: str) -> Iterator[Json]:
        if not self._begun:
            self._begun = True
            for kind in ("response.created", "response.in_progress"):
                yield {"type": kind, "response": self._response(policy)}

    def _unopened(self, reply: Message) -> list[str]:
        needed = {"reasoning": reply.reasoning or reply.extra, "message": reply.text or not reply.tool_calls}
        return [kind for kind, wanted in needed.items() if wanted and kind not in self._kinds]

    def _open(self, kind: str) -> Iterator[Json]:
        self._kinds.append(kind)
        item, place = self._item(kind, Message("assistant")), self._place(kind)
        begun = item | {"content": [], "status": "in_progress"}
        yield {"type": "response.output_item.added", "output_index": place["output_index"], "item": begun}
        yield {"type": "response.content_part.added", "part": item["content"][0]} | place

    def _place(self, kind: str) -> Json:
        return {"item_id": self._id(kind), "output_index": self._kinds.index(kind), "content_index": 0}

    def _id(self, kind: str) -> str:
        return self._chat.id.replace("resp", {"reasoning": "rs", "message": "msg"}.get(kind, kind))

    def _item(self, kind: str, reply: Message) -> Json:
        item = {"type": kind, "id": self._id(kind), "status": "completed"}
        if kind == "message":
            part = {"type": "output_text", "text": reply.text, "annotations": []}
            return item | {"role": "assistant", "content": [part]}
        own = extra_keys(reply) | ({"reasoning_content": reply.reasoning} if reply.reasoning else {})
        packed = _OWN + base64.b64encode(to_json([own, Extra.of(reply).calls])).decode()
        part = {"type": "reasoning_text", "text": reply.reasoning}
        return item | {"summary": [], "content": [part], "encrypted_content": packed}

    def _calls(self, reply: Message) -> list[Json]:
        return [
            {"type": "function_call", "id": self._id(f"fc{at}"), "status": "completed"}
            | {"call_id": call.id, "name": call.name, "arguments": call.arguments}
            for at, call in enumerate(reply.tool_calls)
        ]

    def _response(self, policy: str) -> Json:
        body = self._body
        names = {"id": self._chat.id, "object": "response", "model": POLICY, "system_fingerprint": policy}
        asked = {
            "instructions": body.instructions,
            "tools": body.tools or [],
            "tool_choice": body.tool_choice or "auto",
        }
        state: Json = {"status": "in_progress", "output": [], "error": None, "incomplete_details": None, "usage": None}
        parallel = self._chat.options.get("parallel_tool_calls", True)
        return names | {"created_at": self._created, "parallel_tool_calls": parallel} | asked | state


def _usage(choice: Transcript) -> Json | None:
    read, written = choice.prompt_tokens, choice.completion_tokens
    if read is None or written is None:
        return None
    cached = {"cached_tokens": 0, "cache_write_tokens": 0}  # clients require these, and no engine reports them here
    details = {"input_tokens_details": cached, "output_tokens_details": {"reasoning_tokens": 0}}
    return {"input_tokens": read, "output_tokens": written, "total_tokens": read + written} | details
