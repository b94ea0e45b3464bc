"""What a reply can do to a repository, and how it says so."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass
from typing import Any

from etude.files.markdown import fenced


class ActionError(ValueError):
    """A reply that cannot be read or applied. The message is for its author."""


@dataclass(frozen=True, slots=True)
class Write:
    path: str
    text: str


@dataclass(frozen=True, slots=True)
class Replace:
    path: str
    old: str
    new: str
    line: int | None = None
    """Where a diff expects `old`, counted from 1. Without it, `old` must be in the file exactly once."""


@dataclass(frozen=True, slots=True)
class Delete:
    path: str


@dataclass(frozen=True, slots=True)
class Hunk:
    below: tuple[str, ...]
    """Lines that lead to its place, such as those of a class and its method."""
    old: str
    new: str
    at_end: bool


@dataclass(frozen=True, slots=True)
class Update:
    path: str
    hunks: tuple[Hunk, ...]
    """Each applies at the first place that fits, after the one before it."""
    moved_to: str | None = None


Action = Write | Replace | Delete | Update


def paths(actions: Iterable[Action]) -> Iterator[str]:
    """All that they touch, as written."""
    for action in actions:
        yield action.path
        if isinstance(action, Update) and action.moved_to:
            yield action.moved_to


def spell(action: Write | Replace | Delete) -> str:
    """As a reply would. The path must be printable, and hold no backtick."""
    path = f"`{action.path}`" if re.search(r"[ *:]", action.path) else action.path
    match action:
        case Write(text=""):
            return f"WRITE {path}\n```\n```"
        case Write():
            return f"WRITE {path}\n" + fenced(action.text.removesuffix("\n"), "")
        case Replace():
            return f"EDIT {path}\n<<<<<<< SEARCH\n{action.old}=======\n{action.new}>>>>>>> REPLACE"
        case Delete():
            return f"DELETE {path}"


def stored(action: Action) -> dict[str, Any]:
    return {"action": type(action).__name__.lower(), **asdict(action)}
