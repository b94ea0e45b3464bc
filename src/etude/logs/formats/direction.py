"""A bot's own chat log: flat records whose `direction` is `in` from a human or `out` from the agent."""

from collections import defaultdict

from etude.core.messages import Message
from etude.logs.content import Record, group_of, text_of
from etude.logs.conversation import Conversation, Roles
from etude.logs.formats.reader import SessionSplitter, seconds

_ODD_TIME = "a time is neither a Unix time nor an ISO date, so no silence ends a conversation there. Rewrite the times."


def claims(record: Record) -> bool:
    return "direction" in record


class ChatLog:
    def __init__(self, roles: Roles) -> None:
        self._roles = roles
        self._chats: dict[str, SessionSplitter] = defaultdict(SessionSplitter)
        self._caveat = ""

    def add(self, record: Record) -> list[Conversation]:
        role = self._roles.of_sender(record.get("from"), record.get("from_id"), self._roles.of(record["direction"]))
        stamp = next((record[key] for key in ("timestamp", "ts", "time", "date") if key in record), None)
        if (time := seconds(stamp)) is None and stamp:
            self._caveat = _ODD_TIME
        text = text_of(record["text"])
        return self._chats[group_of(record)].add(time, Message(role, text)) if text else []

    def finish(self) -> list[Conversation]:
        return [one._replace(caveat=self._caveat) for chat in self._chats.values() for one in chat.finish()]
