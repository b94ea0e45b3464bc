"""From a file's records to conversations, with a count of all that was read and all that was not."""

from collections.abc import Iterable, Iterator
from typing import Any

from etude.logs.content import MALFORMED, RefusedError
from etude.logs.conversation import Conversation
from etude.logs.formats import Format, format_of
from etude.logs.formats.reader import Reader
from etude.logs.records import Fault, Piece, read_records
from etude.logs.roles import Roles
from etude.logs.summary import Tally


def read_piece(piece: Piece, name: str, roles: Roles, tally: Tally) -> Iterator[Conversation]:
    """Each record's format is told from its content, so one file can mix several. `name` stands for the file."""
    readers: dict[Format, Reader] = {}
    kind, accounted = None, tally.accounted
    for line, value in read_records(piece):
        record = value if isinstance(value, dict) else _as_record(value)
        if record is None or (kind := format_of(record, kind)) is None:
            tally.skip(value.reason if isinstance(value, Fault) else "a record of no known format", f"{name}:{line}")
            continue
        reader = readers.get(kind) or readers.setdefault(kind, kind.reader(roles))
        try:
            conversations = reader.add(record)
        except (RefusedError, *MALFORMED) as error:
            tally.skip(_reason(kind, error), f"{name}:{line}")
        else:
            if found := conversations and _finished(conversations, kind, name, line, tally):
                yield from found
            elif not kind.spans_records:
                tally.skip(f"{kind.name}: no messages", f"{name}:{line}")
    yield from _still_open(readers, name, tally)
    if kind and tally.accounted == accounted:
        tally.skip(f"{kind.name}: no messages", name)


def _still_open(readers: dict[Format, Reader], name: str, tally: Tally) -> Iterator[Conversation]:
    for kind, reader in readers.items():
        try:
            conversations = reader.finish()
        except (RefusedError, *MALFORMED) as error:
            tally.skip(_reason(kind, error), name)
        else:
            yield from _finished(conversations, kind, name, 0, tally)


def _reason(kind: Format, error: Exception) -> str:
    """Other errors' own words could quote a secret."""
    return f"{kind.name}: {error if isinstance(error, RefusedError) else 'a field is missing or of the wrong type'}"


def _finished(ended: Iterable[Conversation], kind: Format, name: str, line: int, tally: Tally) -> list[Conversation]:
    source = name if kind.spans_records else f"{name}:{line}"
    found = [conversation.read_from(source) for conversation in ended if conversation.messages]
    for conversation in found:
        tally.count(conversation, kind)
    return found


def stands_alone(piece: Piece) -> bool:
    """Whether the file's first record is a whole conversation. If so, the file can be read in pieces."""
    record = _as_record(next(read_records(piece), (0, None))[1])
    kind = record and format_of(record)
    return isinstance(kind, Format) and not kind.spans_records


def _as_record(value: Any) -> dict[str, Any] | None:
    if isinstance(value, dict):
        return value
    return {"messages": value} if isinstance(value, list) else None
