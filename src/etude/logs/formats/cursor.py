"""Cursor's agent transcripts, and the events of its command line with `--output-format stream-json`.

The events look much like Claude Code's, which carry ids and counts that Cursor's lack.
"""

import re
from dataclasses import dataclass, field
from typing import Any

from etude.core.messages import Message, ToolCall
from etude.logs.content import Record, text_of, tool_call
from etude.logs.conversation import INTERRUPTION, Conversation, Roles
from etude.logs.formats.anthropic import blocks_of, reply, results_and_texts

_EVENTS = ("system", "thinking", "tool_call", "result", "interaction_query", "connection", "retry")
_CLAUDE_CODES = frozenset({"uuid", "sessionId", "parent_tool_use_id", "tools", "num_turns"})
_QUERY = re.compile(r"<user_query>(.*?)(?:</user_query>|\Z)", re.DOTALL)
_NOTICE = re.compile(
    r"The (beginning of the )?above subagent result|A subagent has completed|The background shell command"
    r"|Briefly inform the user about the task result"
)
_HIDDEN_THOUGHT = re.compile(r"^\[REDACTED\]$", re.MULTILINE)
_SHELL_ARGUMENTS = ("command", "workingDirectory", "description")
"""The many others are the harness's."""
_TEXTS = ("content", "diffString", "modelVisibleError", "errorMessage", "error", "message", "reason")
_NO_RESULTS = "Cursor's transcripts hold calls, but not their results. Its --output-format stream-json has both."


def claims(record: Record) -> bool:
    if (kind := record.get("type")) is None:
        return record.get("role") in ("user", "assistant") and "content" not in record and _has_content(record)
    if "session_id" not in record or not _CLAUDE_CODES.isdisjoint(record):
        return bool(kind == "turn_ended")
    if kind in ("user", "assistant"):
        message = record["message"]
        return "id" not in message and not any(part["type"].startswith("tool_") for part in message["content"])
    return kind in _EVENTS and "subtype" in record


@dataclass(slots=True)
class _Reply:
    """One that is put together from events."""

    model_call: object = None
    text: str = ""
    reasoning: str = ""
    streamed: bool = False
    calls: dict[str, ToolCall] = field(default_factory=dict)
    results: list[Message] = field(default_factory=list)

    def messages(self) -> list[Message]:
        said = Message("assistant", self.text.strip(), self.reasoning.strip(), tuple(self.calls.values()))
        return [said, *self.results] if said.text or said.reasoning or said.tool_calls else []


class Session:
    def __init__(self, _roles: Roles) -> None:
        self._id = self._caveat = ""
        self._steps: list[Message | _Reply] = []
        self._running: dict[str, _Reply] = {}
        """For each call without a result, the reply that made it."""

    def add(self, record: Record) -> list[Conversation]:
        if (kind := record.get("type")) in ("system", "user"):
            heard = _heard(text_of(record["message"]["content"])) if kind == "user" else []
            ended = self._switch(str(record["session_id"]))
            self._steps += heard
            return ended
        if kind is None:
            self._add_line(record["role"], blocks_of(record["message"]["content"]))
        elif kind == "turn_ended" and "abort" in f"{record.get('status')} {record.get('error')}":
            self._steps.append(INTERRUPTION)
        elif kind == "assistant":
            self._add_text(record)
        elif kind == "thinking" and (text := text_of(record.get("text"))):
            self._speaking().reasoning += text
        elif kind == "tool_call" and record["subtype"] in ("started", "completed"):
            self._add_call(record)
        return []

    def finish(self) -> list[Conversation]:
        steps = (step.messages() if isinstance(step, _Reply) else [step] for step in self._steps)
        return [Conversation(tuple(one for step in steps for one in step), group=self._id, caveat=self._caveat)]

    def _switch(self, session: str) -> list[Conversation]:
        """A resumed session has the same id, and goes on."""
        if session == self._id:
            return []
        ended = self.finish()
        self._id, self._caveat, self._steps, self._running = session, "", [], {}
        return ended

    def _add_line(self, role: str, blocks: list[Record]) -> None:
        if role == "user":
            results, texts = results_and_texts(blocks)
            self._steps += results + _heard("\n".join(texts))
            return
        said, *results = reply(blocks)
        if (text := _HIDDEN_THOUGHT.sub("", said.text).strip()) or said.reasoning or said.tool_calls:
            self._steps += [Message("assistant", text, said.reasoning, said.tool_calls), *results]
        if said.tool_calls:
            self._caveat = _NO_RESULTS

    def _add_text(self, event: Record) -> None:
        """With `--stream-partial-output`, a text comes in pieces and then once more, whole."""
        text, last = "".join(map(text_of, event["message"]["content"])), self._speaking()
        piece = "timestamp_ms" in event and "model_call_id" not in event
        last.text += text if piece or not last.streamed else ""
        last.streamed |= piece

    def _add_call(self, event: Record) -> None:
        call, result = _call(event)
        if (owner := self._running.pop(call.id, None)) is None:
            owner = self._calling(event.get("model_call_id"))
        if call.id not in owner.calls or call.arguments != "{}":
            owner.calls[call.id] = call
        if event["subtype"] == "started":
            self._running[call.id] = owner
        else:
            owner.results.append(Message("tool", result, call_id=call.id))

    def _calling(self, model_call: object) -> _Reply:
        """A fast call can end before the next one of its reply begins, so the id of the model's call groups them."""
        last = self._steps[-1] if self._steps else None
        if not (isinstance(last, _Reply) and (last.model_call == model_call if model_call else not last.results)):
            last = self._speaking()
        last.model_call = model_call
        return last

    def _speaking(self) -> _Reply:
        """The last reply if it has made no call yet, or else a new one."""
        if not (self._steps and isinstance(last := self._steps[-1], _Reply) and not last.calls):
            self._steps.append(last := _Reply())
        return last


def _has_content(record: Record) -> bool:
    return isinstance(message := record.get("message"), dict) and "content" in message


def _heard(text: str) -> list[Message]:
    """Around the tags of a query stands what Cursor added, such as the time and attached files."""
    if len(pieces := _QUERY.split(text)) == 1:
        pieces = ["", text]
    said = ((index % 2 and not _NOTICE.match(piece.lstrip()), piece.strip()) for index, piece in enumerate(pieces))
    return [Message("user", piece, speaker="human" if typed else "environment") for typed, piece in said if piece]


def _call(event: Record) -> tuple[ToolCall, str]:
    """With its result. The tool's name is a key, such as `readToolCall`."""
    [(key, body)] = [item for item in event["tool_call"].items() if item[0].endswith(("ToolCall", "function"))]
    name, arguments = key.removesuffix("ToolCall"), body.get("args") or {}
    if key == "function":
        name, arguments = body["name"], body.get("arguments")
    elif name == "mcp":
        name, arguments = arguments.get("name", name), arguments.get("args")
    elif name == "shell":
        arguments = {key: arguments[key] for key in _SHELL_ARGUMENTS if arguments.get(key)}
    else:
        arguments = {key: value for key, value in arguments.items() if key != "toolCallId"}
    return tool_call(event["call_id"], name, arguments), _outcome(body.get("result"))


def _outcome(result: Any) -> str:
    """It lies under a key that says how the call ended."""
    if not isinstance(result, dict) or not (endings := [key for key in result if isinstance(result[key], dict)]):
        return text_of(result)
    body = result[ending := endings[0]]
    if "stdout" in body or "stderr" in body:
        printed = text_of(body.get("interleavedOutput")) or text_of([body.get("stdout"), body.get("stderr")])
        return printed + (f"\nExit code: {body['exitCode']}" if body.get("exitCode") else "")
    said = next((body[key] for key in _TEXTS if key in body), body)
    if isinstance(said, list):  # an MCP tool's parts
        said = ["[image]" if "image" in part else part.get("text", part) for part in said]
    return text_of(said) if ending == "success" else ": ".join(filter(None, (ending, text_of(said))))
