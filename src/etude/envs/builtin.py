"""What the environments that ship with Etude add to the interface."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar

from etude.core.environment import Environment
from etude.core.tasks import Task


@dataclass(frozen=True, slots=True)
class Luggage:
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

    def luggage(self, tasks: Sequence[Task]) -> Luggage:
        return Luggage()
