"""What the environments that ship with Etude share: their additions to the interface, and their limits."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar

from etude.core.attempts import Transcript, Verdict
from etude.core.environment import Environment
from etude.core.tasks import Task
from etude.sandbox.jobs import Limit
from etude.sandbox.servers import LateStartError

MAX_REPLY = 1_000_000
"""Characters, without reasoning."""

_TOO_MUCH = {
    "memory": "The code uses too much memory.",
    "output": "The code prints too much.",
    "files": "The code writes too much to disk.",
    "processes": "The code starts too many processes or threads.",
}


@dataclass(frozen=True, slots=True)
class Assets:
    """What a copy of an environment needs beyond its `files`: in a snapshot, or on a Ray worker."""

    paths: Sequence[Path] = ()
    """Files, and whole folders."""
    links: Sequence[Path] = ()
    options: Mapping[str, Any] = field(default_factory=dict)
    """They replace those of `[env]`."""


class BuiltIn(Environment):
    """Takes the project's folder, against which paths in its options are read, and then the `[env]` table."""

    version: ClassVar[int]
    """Raise it with any change that can alter a prompt or a verdict, so that stored attempts are not reused."""
    reads_reply_alone: ClassVar[bool] = False
    """Whether a verdict needs no folder and no tool, and takes less time than handing it to a thread would."""
    declining: ClassVar[str | None] = None
    """A reply that does nothing, where that is right on some tasks. The gate promotes nothing that does no better."""

    def __init__(self, root: Path = Path(), /) -> None:
        self.root = root.absolute()

    @property
    def answers(self) -> "BuiltIn | None":
        """The environment to which it leaves a part of the verdict, and which is checked with it."""
        return None

    def borrowed(self, task: Task, other: Task) -> str | None:
        """The other task's answer as a reply to this one, where that is surely wrong."""
        return None

    def labels(self, task: Task) -> Sequence[str]:
        """The task's own, where answers are of a few kinds. A verdict's `details` have the reply's `labels`."""
        return ()

    def fields(self, task: Task) -> Sequence[str]:
        """Those of a reference that is an object. A fail has those that were right in `details["right_fields"]`."""
        return ()

    @property
    def remedy(self) -> str:
        """What to set when the check finds many faults."""
        return ""

    def assets(self, tasks: Sequence[Task]) -> Assets:
        return Assets()


def broke_guard(name: str, feedback: str) -> Verdict:
    return Verdict.failed(feedback, cause="guard", details={"guard": name})


def over_limit(limit: Limit) -> Verdict:
    if limit in _TOO_MUCH:
        return broke_guard(limit, _TOO_MUCH[limit])
    return Verdict.failed("The code takes too long.", cause="timeout", details={"limit": limit})


def patiently(check: Callable[[bool], Verdict]) -> Verdict:
    """A check that ran out of time before it began, or without using it on the CPU, is made again, alone."""
    with suppress(LateStartError):
        if (verdict := check(False)).details.get("limit") != "waiting":
            return verdict
    return check(True)


def last_text(transcript: Transcript) -> str:
    """The model's last message, with its reasoning and outer space."""
    return next((turn.text for turn in reversed(transcript.turns) if turn.role == "assistant"), "")


def check_length(reply: str, most: int = MAX_REPLY) -> Verdict | None:
    return broke_guard("size", f"The reply is longer than {most:,} characters.") if len(reply) > most else None
