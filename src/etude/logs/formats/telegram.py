"""Telegram Desktop's export of one chat or of an account. Every sender is a human until the role map says otherwise."""

from collections.abc import Iterator

from etude.core.messages import Message
from etude.logs.content import Record, text_of
from etude.logs.conversation import Conversation, Roles
from etude.logs.formats.reader import SessionSplitter, seconds


def claims(record: Record) -> bool:
    if "chats" in record or "left_chats" in record:
        return True
    return (
        "messages" in record and "role" not in (first := record["messages"][0]) and "text" in first and "type" in first
    )


def read(record: Record, roles: Roles) -> list[Conversation]:
    chats = [chat for key in ("chats", "left_chats") if key in record for chat in record[key]["list"]]
    return [conversation for chat in chats or [record] for conversation in _conversations(chat, roles)]


def _conversations(chat: Record, roles: Roles) -> Iterator[Conversation]:
    sessions = SessionSplitter()
    for entry in chat.get("messages", ()):
        parts = entry.get("text")
        text = "".join(map(text_of, parts)) if isinstance(parts, list) else text_of(parts)
        if entry["type"] != "service" and text.strip():
            role = roles.of_sender(entry.get("from"), entry.get("from_id"), "user")
            if role == "assistant" and "forwarded_from" in entry:  # someone else wrote it
                role = "user"
            yield from sessions.add(seconds(entry.get("date_unixtime") or entry.get("date")), Message(role, text))
    yield from sessions.finish()
