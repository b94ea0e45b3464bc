"""What a reply can do to a repository. Actions are applied in memory: nothing here touches a file."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import asdict, dataclass
from pathlib import PurePosixPath
from typing import Any

from etude.core.words import fenced

Changes = Mapping[str, str | None]
"""Each changed file's text, or None if it is deleted."""
Read = Callable[[str], str | None]

_LONGEST_PATH = 255
_LINE = re.compile(r"[^\n]*\n|[^\n]+")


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


def apply(actions: Iterable[Action], read: Read) -> Changes:
    """Raises ActionError. `read` gives a file's text before the first action, or None."""
    changes: dict[str, str | None] = {}
    for action in actions:
        path = normal(action.path)
        changes[path] = _apply(action, changes[path] if path in changes else read(path))
        if isinstance(action, Update) and action.moved_to:
            text, changes[path] = changes[path], None
            changes[normal(action.moved_to)] = text
    return changes


def normal(path: str) -> str:
    return PurePosixPath(path).as_posix()


def is_inside(path: str) -> bool:
    """Relative, without `..`, and a name that every file system takes."""
    parts = PurePosixPath(path).parts
    if not parts or not path.isprintable() or re.search(r"^[/~]|^[A-Za-z]:|\\", path):
        return False
    return ".." not in parts and len(path.encode()) <= _LONGEST_PATH


def _apply(action: Action, text: str | None) -> str | None:
    match action:
        case Write():
            return action.text
        case Replace(old="") if not text:
            return action.new
        case Replace() if text is not None:
            return _replace(action, text)
        case Update() if text is not None:
            return _update(action, text)
        case Delete() if text is not None:
            return None
    raise ActionError(f"There is no file {action.path}.")


def _replace(action: Replace, text: str) -> str:
    """Whole lines match first, then whole lines without their trailing space, then a part of a line."""
    lines, wanted = _LINE.findall(text), _LINE.findall(action.old)
    new = _with_line_ends_of(text, action.new)
    if starts := _starts(lines, wanted, "\r\n") or _starts(lines, wanted, None):
        start = _choose(starts, action)
        return "".join([*lines[:start], new, *lines[start + len(wanted) :]])
    if action.line is None and text.count(part := action.old.removesuffix("\n")) == 1:
        return text.replace(part, new.rstrip("\r\n"))
    raise ActionError(f"The lines to replace are not in {action.path}, or not once. Copy them exactly, whole.")


def _update(action: Update, text: str) -> str:
    lines, done = _LINE.findall(text), 0
    for hunk in action.hunks:
        if (start := _place(hunk, lines, done)) is None:
            raise ActionError(
                f"The lines to replace are not in {action.path}, or not in that order. Copy them exactly."
            )
        if start and not lines[start - 1].endswith("\n"):
            lines[start - 1] += _with_line_ends_of(text, "\n")
        new = _LINE.findall(_with_line_ends_of(text, hunk.new))
        lines[start : start + hunk.old.count("\n")] = new
        done = start + len(new)
    return "".join(lines)


def _place(hunk: Hunk, lines: list[str], start: int) -> int | None:
    """A line of `below` that is not found is passed over. Lines with no context go under it, or else at the end."""
    under = len(lines)
    for wanted in hunk.below:
        fitting = [at for at in range(start, len(lines)) if lines[at].lstrip().startswith(wanted)]
        if fitting:
            start = min(fitting, key=lambda at: lines[at].strip() != wanted)
            under = start + 1
    if not (old := _LINE.findall(hunk.old)):
        return len(lines) if hunk.at_end else under
    starts = _starts(lines[start:], old, "\r\n") or _starts(lines[start:], old, None)
    return start + starts[-1 if hunk.at_end else 0] if starts else None


def _with_line_ends_of(text: str, new: str) -> str:
    return new.replace("\n", "\r\n") if text.partition("\n")[0].endswith("\r") else new


def _starts(lines: list[str], wanted: list[str], ignored: str | None) -> list[int]:
    """Each line is coded as one character, so that comparing stays quick where a line repeats thousands of times."""
    codes = {line.rstrip(ignored): chr(number) for number, line in enumerate(wanted, 1)}
    have, want = ("".join([codes.get(line.rstrip(ignored), "\0") for line in some]) for some in (lines, wanted))
    return [at for at in range(len(have) - len(want) + 1) if have.startswith(want, at)]


def _choose(starts: list[int], action: Replace) -> int:
    if (line := action.line) is not None:
        return min(starts, key=lambda start: abs(start + 1 - line))
    if len(starts) > 1:
        raise ActionError(f"The lines to replace occur {len(starts)} times in {action.path}. Include more of them.")
    return starts[0]
