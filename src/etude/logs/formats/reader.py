"""What a format's reader is, and the parts that several readers share."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Protocol

from etude.core.messages import Message
from etude.logs.content import Record
from etude.logs.conversation import Conversation, Roles

_SILENCE = 6 * 3600
_MESSAGES = 200
_MILLISECONDS_FROM = 1e11


class Reader(Protocol):
    """Takes one file's records in order."""

    def add(self, record: Record) -> Sequence[Conversation]:
        """The conversations that this record ends. Raises RefusedError or one of MALFORMED to have it skipped."""

    def finish(self) -> Sequence[Conversation]:
        """Those still open at the end of the file."""


def each_record(read: Callable[[Record, Roles], Sequence[Conversation]]) -> Callable[[Roles], Reader]:
    """The reader of a format whose every record holds whole conversations."""
    return lambda roles: _EachRecord(read, roles)


@dataclass(slots=True)
class SessionSplitter:
    """Cuts a messenger's chat into conversations: at a long silence, or at a human's message after very many."""

    _messages: list[Message] = field(default_factory=list)
    _time: float | None = None

    def add(self, time: float | None, message: Message) -> list[Conversation]:
        """The conversation that ended before this message, if one did."""
        silence = time is not None and self._time is not None and time - self._time > _SILENCE
        ended = self.finish() if silence or (len(self._messages) >= _MESSAGES and message.role == "user") else []
        self._messages.append(message)
        self._time = self._time if time is None else time
        return ended

    def finish(self) -> list[Conversation]:
        messages, self._messages = self._messages, []
        return [Conversation(tuple(messages))]


def seconds(stamp: object) -> float | None:
    """From a Unix time, in seconds or milliseconds, or from an ISO date."""
    with suppress(ValueError):
        number = float(str(stamp))
        return number / 1000 if number > _MILLISECONDS_FROM else number
    with suppress(ValueError):
        moment = datetime.fromisoformat(str(stamp))
        return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    return None


@dataclass(frozen=True, slots=True)
class _EachRecord:
    read: Callable[[Record, Roles], Sequence[Conversation]]
    roles: Roles

    def add(self, record: Record) -> Sequence[Conversation]:
        return self.read(record, self.roles)

    def finish(self) -> Sequence[Conversation]:
        return ()
