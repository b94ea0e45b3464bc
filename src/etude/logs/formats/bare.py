"""Chat messages as an array or one to a line. They make one conversation, unless they name the one they belong to."""

from collections import defaultdict

from etude.logs.content import Record, group_of
from etude.logs.conversation import Conversation, Roles
from etude.logs.formats import anthropic, openai, swe_agent


def claims(record: Record) -> bool:
    return "role" in record and ("content" in record or "tool_calls" in record)


class Messages:
    def __init__(self, roles: Roles) -> None:
        self._roles = roles
        self._chats: dict[str, list[Record]] = defaultdict(list)

    def add(self, record: Record) -> list[Conversation]:
        if record["role"] != "exit":  # mini-swe-agent's last word
            self._read([record])  # so that a fault costs this record, and not the whole list
            self._chats[group_of(record)].append(record)
        return []

    def finish(self) -> list[Conversation]:
        return [one._replace(group=group) for group, chats in self._chats.items() for one in self._read(chats)]

    def _read(self, chats: list[Record]) -> list[Conversation]:
        whole = {"messages": chats}
        dialect = next((dialect for dialect in (swe_agent, anthropic) if dialect.claims(whole)), openai)
        conversations: list[Conversation] = dialect.read(whole, self._roles)
        return conversations
