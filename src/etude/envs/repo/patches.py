"""The `*** Begin Patch` format of OpenAI's `apply_patch` tool, as actions."""

import re
from itertools import groupby

from etude.envs.repo.actions import Action, ActionError, Delete, Hunk, Update, Write

_BEGIN, _END, _END_OF_FILE = "*** Begin Patch", "*** End Patch", "*** End of File"
_FILE = re.compile(r"\*\*\* (?P<verb>Add|Update|Delete) File:(?P<path>.+)")
_MOVE = "*** Move to:"


def starts_patch(line: str) -> bool:
    return line.strip() == _BEGIN


def read_patch(lines: list[str], start: int) -> tuple[list[Action], int]:
    """The actions, and the number of the first line after them. Without its last line, it ends with its fence."""
    indent = lines[start].partition("*")[0]
    files: list[tuple[re.Match[str], list[str]]] = []
    end = start + 1
    while end < len(lines) and not (line := lines[end].removeprefix(indent)).startswith((_END, "```")):
        if header := _FILE.fullmatch(line):
            files.append((header, []))
        elif files:
            files[-1][1].append(line)
        elif line.strip():
            raise ActionError("A patch starts with `*** Add File:`, `*** Update File:` or `*** Delete File:`.")
        end += 1
    return [_action(header["verb"], header["path"].strip(), body) for header, body in files], end + 1


def _action(verb: str, path: str, body: list[str]) -> Action:
    while body and not body[-1]:
        body.pop()
    if verb == "Delete":
        return Delete(path)
    if verb == "Add":
        if any(line[:1] not in "+" for line in body):
            raise ActionError(f"Each line of the new file {path} must start with `+`.")
        return Write(path, _side(body, "+"))
    moved_to = body.pop(0).removeprefix(_MOVE).strip() if body and body[0].startswith(_MOVE) else None
    if not body and not moved_to:
        raise ActionError(f"The patch changes nothing in {path}.")
    return Update(path, _hunks(path, body), moved_to)


def _hunks(path: str, body: list[str]) -> tuple[Hunk, ...]:
    hunks: list[Hunk] = []
    below: tuple[str, ...] = ()
    for is_header, run in groupby(body, key=lambda line: line.startswith("@@")):
        lines = [*run]
        if is_header:
            below = tuple(filter(None, (re.sub(r"^@@(?: -\d.*?@@)?", "", line).strip() for line in lines)))
            continue
        at_end = lines[-1].strip() == _END_OF_FILE
        if any(line[:1] not in " +-" for line in lines[: len(lines) - at_end]):
            raise ActionError(f"Each line of a change to {path} must start with a space, `+` or `-`.")
        while lines and not lines[-1]:
            lines.pop()
        if lines:
            hunks.append(Hunk(below, _side(lines, "-"), _side(lines, "+"), at_end))
    return tuple(hunks)


def _side(lines: list[str], sign: str) -> str:
    """An empty line is context that lost its space."""
    return "".join(f"{line[1:]}\n" for line in lines if line[:1] in ("", " ", sign))
