"""The count of all that was read, and of all that was not."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import get_args

from etude.clean.duplicates import Duplicate
from etude.clean.redact import Redactor
from etude.logs.conversation import INTERRUPTION, Conversation
from etude.logs.formats import Format

_PLACES = 5
_SENDERS = 20
_MANY_NEAR = 0.3
_SERVER_CALL = "srvtoolu_"
_COUNTS = ("human_turns", "assistant_messages", "tool_calls", "tool_results", "server_tool_calls", "interruptions")


@dataclass(frozen=True, slots=True)
class Skip:
    reason: str
    count: int
    places: Sequence[str]
    """The first few, as file:line."""


@dataclass(frozen=True, slots=True)
class Inspection:
    """Turns, calls and redactions are counted before duplicates go."""

    files: int
    conversations: int
    formats: dict[str, int]
    human_turns: int
    assistant_messages: int
    tool_calls: int
    tool_results: int
    server_tool_calls: int
    interruptions: int
    senders: dict[str, int]
    skipped: int
    skips: Sequence[Skip]
    redacted: dict[str, int]
    duplicates: dict[Duplicate, int]


@dataclass(slots=True)
class Tally:
    counts: dict[str, int] = field(default_factory=lambda: dict.fromkeys(_COUNTS, 0))
    formats: Counter[str] = field(default_factory=Counter)
    skipped: Counter[str] = field(default_factory=Counter)
    places: dict[str, list[str]] = field(default_factory=dict)
    redacted: Counter[str] = field(default_factory=Counter)
    senders: Counter[str] = field(default_factory=Counter)
    unused_roles: set[str] = field(default_factory=set)
    caveats: dict[str, str] = field(default_factory=dict)
    """Each with its first place."""

    @property
    def accounted(self) -> int:
        return self.formats.total() + self.skipped.total()

    def skip(self, reason: str, place: str) -> None:
        self.skipped[reason] += 1
        if self.skipped[reason] <= _PLACES:
            self.places.setdefault(reason, []).append(place)

    def count(self, conversation: Conversation, kind: Format) -> None:
        self.formats[kind.name] += 1
        if conversation.caveat:
            self.caveats.setdefault(conversation.caveat, conversation.source)
        counts = self.counts
        counts["tool_calls"] += conversation.text_actions
        for message in () if conversation.ready else conversation.messages:
            if message.role == "assistant":
                counts["assistant_messages"] += kind.groups_replies or message.text != ""
                for call in message.tool_calls:
                    counts["server_tool_calls" if call.id.startswith(_SERVER_CALL) else "tool_calls"] += 1
            elif message.role == "tool":
                counts["tool_results"] += not (message.call_id or "").startswith(_SERVER_CALL)
            elif message.speaker == "human":
                counts["human_turns"] += 1
            elif message.text == INTERRUPTION.text:
                counts["interruptions"] += 1

    def merge(self, other: "Tally") -> None:
        self.counts = {name: count + other.counts[name] for name, count in self.counts.items()}
        for name in ("formats", "skipped", "redacted", "senders"):
            getattr(self, name).update(getattr(other, name))
        for reason, places in other.places.items():
            self.places[reason] = [*self.places.get(reason, ()), *places][:_PLACES]
        self.unused_roles &= other.unused_roles
        self.caveats = other.caveats | self.caveats

    def inspection(self, files: int, duplicates: Sequence[Duplicate | None]) -> Inspection:
        redact = Redactor().text
        senders: Counter[str] = Counter()
        for name, count in self.senders.most_common(_SENDERS):
            senders[redact(name)] += count
        return Inspection(
            files=files,
            conversations=self.formats.total(),
            formats=dict(self.formats.most_common()),
            **self.counts,
            senders=dict(senders),
            skipped=self.skipped.total(),
            skips=[Skip(redact(reason), count, self.places[reason]) for reason, count in self.skipped.most_common()],
            redacted=dict(self.redacted.most_common()),
            duplicates={kind: duplicates.count(kind) for kind in get_args(Duplicate)},
        )

    def warnings(self, inspection: Inspection) -> Iterator[str]:
        yield from (f"{place}: {caveat}" for caveat, place in self.caveats.items())
        if self.unused_roles:
            yield f"--role names {', '.join(sorted(self.unused_roles))}, but no such role or sender was found."
        if "telegram" in self.formats and not inspection.assistant_messages:
            yield "No sender is the agent. Say which one is, with --role NAME=agent."
        if inspection.duplicates["near"] > _MANY_NEAR * inspection.conversations:
            yield (
                f"{inspection.duplicates['near']} conversations are near-duplicates. If they only share a long "
                "instruction, raise --near or use --keep-near."
            )
