"""OpenTelemetry's GenAI spans.

Every call of a model repeats all earlier messages, and wrappers repeat the call. So only the innermost spans count,
and a call whose input continues an earlier call extends that conversation.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import Any

from etude.core.messages import Message, ToolSpec
from etude.logs.content import Record, UnknownError, text_of, tool_call, tool_specs, unpacked
from etude.logs.conversation import Conversation, Roles
from etude.logs.formats.openai import add_message
from etude.logs.formats.reader import seconds

_CONTAINERS = ("resourceSpans", "batches", "scopeSpans", "instrumentationLibrarySpans", "spans")
_WRAPPERS = ("invoke_agent", "invoke_workflow", "create_agent")


def claims(record: Record) -> bool:
    ids = record.get("context") or record
    return any(isinstance(record.get(key), list) for key in _CONTAINERS) or "spanId" in ids or "span_id" in ids


@dataclass(frozen=True, slots=True)
class _Span:
    id: str
    parent: str
    trace: str
    start: float
    attributes: Record
    events: list[tuple[str, Record]]


@dataclass(frozen=True, slots=True)
class _Inference:
    span: str
    trace: str
    start: float
    messages: list[Message]
    tools: tuple[ToolSpec, ...]


class Traces:
    def __init__(self, roles: Roles) -> None:
        self._roles = roles
        self._parents: dict[str, str] = {}
        self._inferences: dict[str, _Inference] = {}
        self._results: dict[tuple[str, str], Message] = {}
        self._one_copy: dict[Message, Message] = {}

    def add(self, record: Record) -> list[Conversation]:
        empty = None
        for span in _spans_in(record):
            self._parents[span.id] = span.parent
            operation = span.attributes.get("gen_ai.operation.name")
            if operation == "execute_tool":
                if (result := span.attributes.get("gen_ai.tool.call.result")) is not None:
                    call_id = str(span.attributes.get("gen_ai.tool.call.id"))
                    self._results[span.trace, call_id] = Message("tool", text_of(result), call_id=call_id)
            elif operation not in _WRAPPERS:
                sent, reply = _exchange(span, self._roles)
                if reply:
                    messages = [self._one_copy.setdefault(message, message) for message in sent + reply]
                    self._inferences[span.id] = _Inference(span.id, span.trace, span.start, messages, _tools_of(span))
                elif operation == "chat":
                    empty = operation
        if empty and not self._inferences:
            raise UnknownError("content of a span of", empty, " (turn on the capture of messages where it is made)")
        return []

    def finish(self) -> list[Conversation]:
        threads: list[_Inference] = []
        ends: dict[int, int] = {}
        delegated: set[tuple[str, str]] = set()
        for inference in self._innermost():
            spoken = [message for message in inference.messages if message.role != "system"]
            links = list(accumulate(spoken, _link, initial=0))
            known = next((length for length in range(len(spoken) - 1, 0, -1) if links[length] in ends), 0)
            new = [
                replace(one, speaker="agent")
                if one.role == "user" and (inference.trace, one.text) in delegated
                else one
                for one in (spoken[known:] if known else inference.messages)
            ]
            index = ends.pop(links[known]) if known else len(threads)
            earlier = threads[index].messages if known else []
            threads[index : index + 1] = [replace(inference, messages=earlier + new)]
            ends[links[-1]] = index
            for call in spoken[-1].tool_calls:  # a subagent's prompt looks like a person's, but for this
                delegated |= {(inference.trace, text_of(value)) for value in (call.parsed_arguments() or {}).values()}
        return [Conversation((*thread.messages, *self._last_results(thread)), thread.tools) for thread in threads]

    def _innermost(self) -> list[_Inference]:
        outer: set[str] = set()
        for span in self._inferences:
            while (span := self._parents.get(span, "")) and span not in outer:
                outer.add(span)
        return sorted((one for one in self._inferences.values() if one.span not in outer), key=lambda one: one.start)

    def _last_results(self, thread: _Inference) -> list[Message]:
        """No later input holds them, so they come from the tools' own spans."""
        keys = ((thread.trace, call.id) for call in thread.messages[-1].tool_calls)
        return [self._results[key] for key in keys if key in self._results]


def _link(before: int, message: Message) -> int:
    """Without call ids, which some libraries change between a reply and the next input."""
    return hash((before, message.role, message.text, *((call.name, call.arguments) for call in message.tool_calls)))


def _spans_in(record: Record) -> Iterator[_Span]:
    if container := next((key for key in _CONTAINERS if key in record), None):
        for inner in record[container]:
            yield from _spans_in(inner)
    elif "name" in record:
        ids = record.get("context") or record
        events = record.get("events") or record.get("span_events") or ()
        yield _Span(
            id=str(ids.get("spanId") or ids.get("span_id")),
            parent=str(record.get("parentSpanId") or record.get("parent_span_id") or record.get("parent_id")),
            trace=str(ids.get("traceId") or ids.get("trace_id")),
            start=seconds(record.get("startTimeUnixNano") or record.get("start_time")) or 0,
            attributes=_attributes(record.get("attributes")),
            events=[(str(one.get("name") or one["event_name"]), _attributes(one.get("attributes"))) for one in events],
        )


def _exchange(span: _Span, roles: Roles) -> tuple[list[Message], list[Message]]:
    """What the model was sent, and its first choice of reply, in any of three spellings. Empty without content."""
    found = span.attributes.copy()
    for _, attributes in span.events:
        found |= attributes
    if "gen_ai.output.messages" in found:
        system = text_of(_maybe_json(found.get("gen_ai.system_instructions")))
        sent = [one for chat in unpacked(found.get("gen_ai.input.messages")) or () for one in _parts(chat, roles)]
        replies = [one for chat in unpacked(found["gen_ai.output.messages"])[:1] for one in _parts(chat, roles)]
        return [Message("system", system), *sent] if system else sent, replies
    prompt, completion = _indexed(found, "gen_ai.prompt."), _indexed(found, "gen_ai.completion.")
    for name, attributes in () if completion else span.events:
        if name == "gen_ai.choice":
            message = _maybe_json(attributes.get("message", attributes))
            completion.append(message if isinstance(message, dict) else {"content": message})
        elif name.startswith("gen_ai.") and name.endswith(".message"):
            said = {"content": _maybe_json(attributes.get("content")), "tool_call_id": attributes.get("id")}
            prompt.append(attributes | said | {"role": name.split(".")[1]})
    return _chats(prompt, roles), _chats([chat | {"role": "assistant"} for chat in completion[:1]], roles)


def _tools_of(span: _Span) -> tuple[ToolSpec, ...]:
    return tool_specs(
        span.attributes.get("gen_ai.tool.definitions") or _indexed(span.attributes, "llm.request.functions.")
    )


def _parts(chat: Record, roles: Roles) -> Iterator[Message]:
    if "parts" not in chat:
        yield from _chats([chat], roles)
        return
    texts: list[Record] = []
    thoughts: list[Record] = []
    calls = []
    for part in chat["parts"]:
        if part["type"] == "tool_call_response":  # some put it under the role `user`
            yield Message("tool", text_of(part.get("response", part.get("result"))), call_id=str(part.get("id")))
        elif part["type"] == "tool_call":
            calls.append(tool_call(part.get("id"), part["name"], part.get("arguments")))
        else:
            (thoughts if part["type"] in ("reasoning", "thinking") else texts).append(part)
    if texts or thoughts or calls:
        yield Message(roles.of(chat["role"]), text_of(texts), text_of(thoughts), tuple(calls))


def _chats(chats: list[Record], roles: Roles) -> list[Message]:
    messages: list[Message] = []
    for chat in chats:
        calls = _indexed(chat, "tool_calls.") or unpacked(chat.get("tool_calls"))
        add_message(messages, chat | {"tool_calls": calls}, roles)
    return messages


def _indexed(attributes: Record, prefix: str) -> list[Record]:
    """From `prefix.0.role`, `prefix.0.content`, `prefix.1.role` and so on."""
    items: dict[int, Record] = defaultdict(dict)
    for key, value in attributes.items():
        index, _, name = key.removeprefix(prefix).partition(".")
        if key.startswith(prefix) and index.isdecimal():
            items[int(index)][name.replace("function.", "")] = value
    return [items[index] for index in sorted(items)]


def _attributes(attributes: Any) -> Record:
    if isinstance(attributes, list):
        return {pair["key"]: _typed(pair.get("value") or {}) for pair in attributes}
    return dict(attributes or {})


def _typed(value: Record) -> Any:
    if "arrayValue" in value:
        return [_typed(item) for item in value["arrayValue"].get("values", ())]
    if "kvlistValue" in value:
        return _attributes(value["kvlistValue"].get("values"))
    return next(iter(value.values()), None)


def _maybe_json(value: Any) -> Any:
    try:
        return unpacked(value) if str(value).startswith(("[{", '{"role"', '{"content"')) else value
    except ValueError:
        return value
