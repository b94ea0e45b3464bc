"""Codex's rollout files.

They hold two streams. Items are what the model saw, and give the conversation. Events are what the screen showed, and
tell which of the user's items a person typed.
"""

import re
from datetime import datetime, timedelta

from etude.core.messages import Message, Speaker
from etude.logs.content import Record, UnknownError, text_of
from etude.logs.conversation import INTERRUPTION, Conversation, Roles, take_back
from etude.logs.formats.openai import add_item, read_item

_BOOKKEEPING = ("turn_context", "world_state", "inter_agent_communication_metadata", "token_usage_record")
_INJECTED = re.compile(r"\s*(<\w+>|# AGENTS\.md)")
_IMAGE_TAG = re.compile(r"</?image\b[^>]*>")
_UUID7 = re.compile(r"[0-9a-f]{8}-[0-9a-f]{4}(?=-7)")
_REPLAY_TIME = timedelta(seconds=2)


def claims(record: Record) -> bool:
    """The oldest files have bare items, after a header without a type."""
    if "type" not in record:
        return "record_type" in record or {"id", "timestamp", "instructions"} <= record.keys()
    kind = record["type"]
    if "payload" in record or kind == "reasoning" or kind.endswith(("_call", "_call_output")):
        return True
    return bool(kind == "message" and record["content"][0]["type"].endswith("put_text"))


class Rollout:
    def __init__(self, _roles: Roles) -> None:
        self._header: Record | None = None
        self._replay: _Replay | None = None
        self._steps: list[Message | int] = []
        """Messages, and numbers of requests that were rolled back. User items have the speaker `system` for now."""
        self._typed: set[str] = set()

    def add(self, record: Record) -> list[Conversation]:
        if record.get("type") == "session_meta":
            return self._begin(record)
        if self._replay is None:
            self._read(record)
        elif (own := self._replay.own_records(record)) is not None:
            self._replay = None
            for one in own:
                self._read(one)
        return []

    def finish(self) -> list[Conversation]:
        header = self._header or {}
        source = header.get("source")
        asker: Speaker = "agent" if isinstance(source, dict) and "subagent" in source else "human"
        threads: list[list[Message]] = [[]]
        for step in self._steps:
            if isinstance(step, int):
                threads.append(take_back(threads[0], step))
            elif message := self._attributed(step, asker):
                add_item(threads[0], message)
        return [Conversation(tuple(messages), group=str(header.get("id", ""))) for messages in threads]

    def _begin(self, record: Record) -> list[Conversation]:
        """The first header names the file. A later one is a parent's, or repeats it, unless files were joined."""
        header, ended = record["payload"], []
        if self._header is not None:
            if self._replay or not self._typed or not _minted(header["id"]) or header["id"] == self._header.get("id"):
                return []
            ended = self.finish()
        instructions = text_of(header.get("base_instructions") or header.get("instructions"))
        self._header, self._typed = header, set()
        self._steps = [Message("system", instructions)] if instructions else []
        forked = header.get("forked_from_id") or header.get("subagent_history_start_ordinal")
        self._replay = _Replay(record) if forked else None
        return ended

    def _read(self, record: Record) -> None:
        kind, payload = record.get("type"), record.get("payload")
        if kind == "event_msg":
            self._read_event(record["payload"])
        elif kind == "response_item" or (kind and payload is None):
            self._read_item(payload or record)
        elif kind == "compacted":
            if summary := text_of(record["payload"].get("message")):
                self._steps.append(Message("user", summary, speaker="environment"))
        elif kind and kind not in _BOOKKEEPING:
            raise UnknownError("record type", kind)

    def _read_event(self, event: Record) -> None:
        kind = event["type"]
        if kind == "user_message" or (kind == "item_completed" and event["item"]["type"] == "UserMessage"):
            text = text_of(event["message"]) if kind == "user_message" else _words(event["item"])
            self._typed.add(text.strip())
            self._steps.append(Message("user", text))
        elif kind == "turn_aborted" and event.get("reason", "interrupted") == "interrupted":
            self._steps.append(INTERRUPTION)
        elif kind == "thread_rolled_back":
            self._steps.append(int(event["num_turns"]))

    def _read_item(self, item: Record) -> None:
        kind = item["type"]
        if kind == "agent_message":
            self._steps.append(Message("user", _words(item), speaker="environment"))
        elif kind == "message" and item["role"] == "user":
            self._steps.append(Message("user", _words(item), speaker="system"))
        elif kind == "message":
            self._steps.append(Message("assistant" if item["role"] == "assistant" else "system", _words(item)))
        elif kind not in ("ghost_snapshot", "compaction"):
            self._steps.append(read_item(item))

    def _attributed(self, message: Message, asker: Speaker) -> Message | None:
        """None for the item that repeats an event. In a file without events, only its look gives an injection away."""
        if message.role != "user" or message.speaker == "environment":
            return message
        if message.speaker == "human":
            return Message("user", message.text, speaker=asker)
        if message.text.strip() in self._typed:
            return None
        injected = self._typed or _INJECTED.match(message.text)
        return Message("user", message.text, speaker="environment" if injected else asker)


class _Replay:
    """A fork opens with a copy of its parent's history, all stamped with the time of the fork.

    The copy ends at the ordinal that the header names; or else at the first turn whose id was minted after the fork's
    own, or at the first record with a clearly later stamp.
    """

    def __init__(self, header: Record) -> None:
        self._ordinal = header["payload"].get("subagent_history_start_ordinal")
        self._minted, self._stamp = _minted(header["payload"].get("id")), _stamp(header)
        self._request: list[Record] = []

    def own_records(self, record: Record) -> list[Record] | None:
        """None while the copy lasts."""
        if self._ordinal and "ordinal" in record:
            return [record] if record["ordinal"] >= self._ordinal else None
        payload, stamp = record["payload"], _stamp(record)
        if self._minted and _minted(payload.get("turn_id")) >= self._minted:
            return [*self._request, record] if record["type"] == "turn_context" else [record]
        if self._stamp and stamp and stamp - self._stamp > _REPLAY_TIME:
            return [record]
        # A request can be written before the context of its turn, which has the id.
        asks = payload.get("type") == "user_message" or payload.get("role") == "user"
        self._request = [*self._request, record] if asks else []
        return None


def _words(item: Record) -> str:
    """Without the images of a message, and the tags that Codex puts around them."""
    texts = (text_of(part["text"]) for part in item["content"] if "text" in part)
    return "\n".join(text for text in texts if not _IMAGE_TAG.fullmatch(text))


def _minted(uuid: object) -> str:
    """The time in a version 7 UUID, in a form that sorts. Empty for any other id."""
    return time[0] if (time := _UUID7.match(str(uuid))) else ""


def _stamp(record: Record) -> datetime | None:
    try:
        return datetime.fromisoformat(record.get("timestamp", ""))
    except ValueError:
        return None
