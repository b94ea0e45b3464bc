"""An answer in OpenAI's chat format, whole or in chunks."""

import time
from collections.abc import Iterator
from typing import Any

from etude.core.attempts import Transcript
from etude.core.messages import Message, to_chat
from etude.project.service import Answer, Chat, Piece
from etude.web.chat_request import AGENT, POLICY

Json = dict[str, Any]

_CHUNK = "chat.completion.chunk"


class ChatResponse:
    def __init__(self, chat: Chat) -> None:
        self._chat, self._created = chat, int(time.time())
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

    def last_chunks(self, answer: Answer, *, usage: bool) -> Iterator[Json]:
        yield from self._openings(answer.policy)
        for number, choice in enumerate(answer.choices):
            calls = [{"index": index} | call for index, call in enumerate(self._calls(choice))]
            yield self._chunk(answer.policy, number, {"tool_calls": calls} if calls else {}, **self._ending(choice))
        if usage:
            yield self._body(_CHUNK, answer.policy, []) | {"usage": self._usage(answer)}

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
        return message | {key: value for key, value in rare.items() if value}

    def _calls(self, choice: Transcript) -> list[Json]:
        """Those that are the client's to run, with their arguments as the model wrote them."""
        calls = () if self._chat.agent and choice.cut_off else choice.turns[-1].tool_calls
        return [
            {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.arguments}}
            for call in calls
        ]

    def _ending(self, choice: Transcript) -> Json:
        reason = "length" if choice.cut_off else "tool_calls" if self._calls(choice) else "stop"
        ending = {"finish_reason": reason, "logprobs": None}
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


def _encodable(turn: Message) -> Json:
    """A tool can return lone surrogates."""
    return to_chat(turn) | {"content": turn.text.encode(errors="replace").decode()}
