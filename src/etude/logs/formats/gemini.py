"""Gemini CLI's recordings, as one document or as lines, and its saved chats.

A recording also notes how the history was rewritten to save room. Those rewrites are passed over, so that the
conversation is read as it happened. A rewound branch is a conversation of its own.
"""

import re
from collections.abc import Collection, Iterable
from itertools import takewhile
from typing import Any

from etude.core.messages import Message, Speaker
from etude.logs.content import Record, UnknownError, text_of, tool_call
from etude.logs.conversation import INTERRUPTION, Conversation, Roles, take_back

_NOTICES = ("info", "warning", "error")
_ADDED = re.compile(
    r"(<(?:session_context|hook_context)>.*?(?:</(?:session_context|hook_context)>|\Z)"
    r"|--- Content from referenced \w+ ---.*?(?:--- End of content ---|\Z))",
    re.DOTALL,
)
_INJECTED = re.compile(
    r"Please continue\.\Z|\[?System: |I ran the following shell command:|<state_snapshot>"
    r"|Here is (a summary of changes in )?the user's editor context"
)
_STEERING = re.compile(r"User steering update:\s*<user_input>(.*?)(?:</user_input>|\Z)", re.DOTALL)
_THANKS = ("Got it. Thanks for the context!", "Got it. Thanks for the additional context!")
"""Put in the model's mouth, after the opening context and after a summary."""
_MEDIA_THANKS = "Binary content received. Proceeding with analysis."
_CUT_OFF = "[The previous response was interrupted before it completed.]"


def claims(record: Record) -> bool:
    if "projectHash" in record or "$set" in record or "$patch" in record or "$rewindTo" in record:
        return "sessionId" in record or len(record) == 1
    if "role" in record:
        return record["role"] in ("user", "model") and "content" not in record and "type" not in record["parts"][0]
    if "type" in record:
        entry = {"id", "timestamp", "content"} <= record.keys() and "sessionId" not in record
        return record["type"] in ("user", "gemini", *_NOTICES) and (entry or _is_typed_line(record))
    return ("history" in record or "clientHistory" in record) and "parts" in _history(record)[0]


class Recording:
    def __init__(self, _roles: Roles) -> None:
        self._begin({})

    def add(self, record: Record) -> list[Conversation]:
        if "projectHash" in record:
            entries = _entries(record.get("messages", ()))
            ended = []
            if record["sessionId"] != self._id:
                ended = self.finish()
                self._begin(record)
            self._put(entries)
            return ended
        if "$rewindTo" in record:
            ids = list(self._entries)
            return self._remove(ids[ids.index(record["$rewindTo"]) :])
        if "$patch" in record:
            return self._remove(set(record["$patch"].get("removeIds", ())))
        if "$set" in record:
            return self._replace(_entries(record["$set"]["messages"])) if "messages" in record["$set"] else []
        if "role" in record:
            self._put({len(self._entries): _turn(record)})
        elif "type" not in record:
            return [Conversation(_in_order(map(_turn, _history(record)), "human"))]
        elif not _is_typed_line(record):
            self._put(_entries([record]))
        return []

    def finish(self) -> list[Conversation]:
        return [Conversation(_in_order(self._entries.values(), self._asker), group=self._id)]

    def _begin(self, header: Record) -> None:
        self._id = str(header.get("sessionId", ""))
        self._asker: Speaker = "agent" if header.get("kind") == "subagent" else "human"
        self._entries: dict[object, list[Message]] = {}
        self._live: set[object] = set()
        """The ids of those that are still in the model's history."""

    def _put(self, entries: dict[object, list[Message]]) -> None:
        """An entry is written again, whole, whenever one of its calls moves on."""
        self._entries |= entries
        self._live.update(entries)

    def _replace(self, history: dict[object, list[Message]]) -> list[Conversation]:
        self._put({id: entry for id, entry in history.items() if id not in self._entries})
        return self._remove(self._live - history.keys())

    def _remove(self, ids: Collection[object]) -> list[Conversation]:
        """The newest entries were taken back. Older ones were summarised, or written again under new ids."""
        self._live.difference_update(ids)
        if newest := list(takewhile(ids.__contains__, reversed(self._entries)))[::-1]:
            return self._rewind(newest)
        later = list(takewhile(lambda id: id not in ids, reversed(self._entries)))
        if self._has_reply(ids) and not self._has_reply(self._live.difference(later)):
            copies = {id: self._entries.pop(id) for id in reversed(later)}
            known = {_gist(message) for entry in self._entries.values() for message in entry}
            for id, entry in copies.items():
                self._entries[id] = [one for one in entry if _gist(one) not in known or one.text in _THANKS]
        return []

    def _has_reply(self, ids: Iterable[object]) -> bool:
        return any(message.role == "assistant" for id in ids for message in self._entries.get(id, ()))

    def _rewind(self, ids: list[object]) -> list[Conversation]:
        """A reply whose calls were declined is removed as well, but its request stands, and so it stays."""
        messages = list(_in_order((self._entries[id] for id in ids), "human"))
        if requests := sum(message.speaker == "human" for message in messages):
            for id in ids:
                del self._entries[id]
            return [Conversation(_in_order([take_back(messages, requests)], self._asker), group=self._id)]
        if self._asker == "human" and self._has_reply(ids):  # a subagent's summary takes over the oldest ids
            self._entries[ids[-1]].append(INTERRUPTION)
        return []


def _is_typed_line(record: Record) -> bool:
    """Of `logs.json`, which repeats the recordings' prompts."""
    return "sessionId" in record and "messageId" in record and isinstance(record.get("message"), str)


def _history(saved: Record) -> Any:
    """A checkpoint before an edit has the screen's items under `history`."""
    return saved.get("clientHistory") or saved["history"]


def _gist(message: Message) -> tuple[object, ...]:
    """What a copy shares with its original. It has lost the thoughts, and a result may have been shortened."""
    return (message.role, message.call_id or message.text, message.tool_calls)


def _in_order(entries: Iterable[list[Message]], asker: Speaker) -> tuple[Message, ...]:
    """A result is recorded with its call, and by newer versions once more, as the user's."""
    messages: list[Message] = []
    answered: set[str] = set()
    for message in (message for entry in entries for message in entry):
        if message.role == "assistant" and message.text in _THANKS:
            if messages and messages[-1].role == "user":
                messages[-1] = Message("user", messages[-1].text, speaker="environment")
        elif message.call_id not in answered and not (message == INTERRUPTION and messages[-1:] == [message]):
            messages.append(Message("user", message.text, speaker=asker) if message.speaker == "human" else message)
            answered.difference_update(call.id for call in message.tool_calls)
            answered.update([message.call_id] if message.call_id else ())
    return tuple(messages)


def _entries(records: Iterable[Record]) -> dict[object, list[Message]]:
    return {record["id"]: _entry(record) for record in records}


def _entry(record: Record) -> list[Message]:
    kind, parts = record["type"], _parts(record.get("content"))
    if kind in _NOTICES:  # the model does not see them
        return [INTERRUPTION] if _text(parts) == "Request cancelled." else []
    if kind == "user":
        return _heard(parts)
    if kind != "gemini":
        raise UnknownError("message type", kind)
    calls = record.get("toolCalls") or ()
    if not any(part.get("thought") for part in parts):
        parts += [{"thought": True, "text": _thought(one)} for one in record.get("thoughts") or ()]
    if not any("functionCall" in part for part in parts):
        parts += [{"functionCall": call} for call in calls]
    results = [result for call in calls for result in _results(_parts(call.get("result")), call.get("id"))]
    cancelled = any(call.get("status") == "cancelled" for call in calls)
    return _reply(parts) + results + [INTERRUPTION] * cancelled


def _turn(content: Record) -> list[Message]:
    return (_reply if content["role"] == "model" else _heard)(_parts(content["parts"]))


def _parts(content: Any) -> list[Record]:
    parts = content if isinstance(content, list) else [content] if content else []
    return [{"text": part} if isinstance(part, str) else part for part in parts]


def _text(parts: Iterable[Record]) -> str:
    texts = ("[file]" if "inlineData" in part or "fileData" in part else text_of(part.get("text")) for part in parts)
    return "".join(texts).strip()


def _thought(thought: Record) -> str:
    return (f"**{thought['subject']}** " if thought.get("subject") else "") + text_of(thought.get("description"))


def _reply(parts: list[Record]) -> list[Message]:
    text = _text(part for part in parts if not part.get("thought"))
    reasoning = "\n\n".join(_text([part]) for part in parts if part.get("thought"))
    asked = [part["functionCall"] for part in parts if "functionCall" in part]
    calls = tuple(tool_call(call.get("id"), call["name"], call.get("args")) for call in asked)
    if text == _CUT_OFF:
        return [INTERRUPTION]
    said = text or calls or reasoning not in ("", _MEDIA_THANKS)
    return [Message("assistant", text, reasoning, calls)] if said else []


def _results(parts: list[Record], call_id: object = None) -> list[Message]:
    """Some tools answer with a short status, and give their content in the parts after it."""
    found: list[tuple[object, list[str]]] = []
    for part in parts:
        if "functionResponse" in part:
            response = part["functionResponse"].get("response") or {}
            outcome = next((response[key] for key in ("output", "error") if key in response), response)
            found.append((part["functionResponse"].get("id") or call_id, [text_of(outcome)]))
        elif text := _text([part]):
            found = found or [(call_id, [])]
            found[-1][1].append(text)
    return [Message("tool", "\n".join(texts), call_id=str(id) if id else None) for id, texts in found]


def _heard(parts: list[Record]) -> list[Message]:
    """What a person typed, apart from the files and notices that were added to it."""
    texts = [_text([part]) for part in parts]
    if any("functionResponse" in part for part in parts):
        steering = [_STEERING.match(text) for text in texts]
        results = _results([part for part, typed in zip(parts, steering, strict=True) if not typed])
        return results + [Message("user", typed[1].strip()) for typed in steering if typed]
    pieces = _ADDED.split("\n".join(text for text in texts if not _INJECTED.match(text)))
    heard = [Message("user", text, speaker="environment") for text in texts if _INJECTED.match(text)]
    for index, piece in enumerate(pieces):
        if text := (typed[1] if (typed := _STEERING.match(piece)) else piece).strip():
            heard.append(Message("user", text, speaker="environment" if index % 2 else "human"))
    return heard
