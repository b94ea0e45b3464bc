"""What a format's reader is."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

from etude.logs.content import Record
from etude.logs.conversation import Conversation
from etude.logs.roles import Roles


class Reader(Protocol):
    """Takes one file's records in order."""

    def add(self, record: Record) -> Sequence[Conversation]:
        """The conversations that this record ends. Raises RefusedError or one of MALFORMED to have it skipped."""

    def finish(self) -> Sequence[Conversation]:
        """Those still open at the end of the file."""


@dataclass(frozen=True, slots=True)
class _EachRecord:
    read: Callable[[Record, Roles], Sequence[Conversation]]
    roles: Roles

    def add(self, record: Record) -> Sequence[Conversation]:
        return self.read(record, self.roles)

    def finish(self) -> Sequence[Conversation]:
        return ()


def each_record(read: Callable[[Record, Roles], Sequence[Conversation]]) -> Callable[[Roles], Reader]:
    """The reader of a format whose every record holds whole conversations."""
    return lambda roles: _EachRecord(read, roles)
