"""Ready documents: `doc` records, or the `text` records of a text corpus."""

from etude.core.messages import Message
from etude.logs.content import Record
from etude.logs.conversation import Conversation, Roles

_SIGNS_OF_A_MESSAGE = frozenset({"role", "from", "sender", "speaker", "type"})


def claims(record: Record) -> bool:
    return isinstance(record.get("doc", record.get("text")), str) and (
        "doc" in record or _SIGNS_OF_A_MESSAGE.isdisjoint(record)
    )


def read(record: Record, _roles: Roles) -> list[Conversation]:
    text = record["doc" if "doc" in record else "text"]
    return [Conversation((Message("assistant", text),), ready=True)] if text.strip() else []
