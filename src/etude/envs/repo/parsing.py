"""From a reply to its actions. Prose and fences around them are passed over."""

import re

from etude.envs.fences import block_at
from etude.envs.repo.actions import Action, ActionError, Delete, Replace, Write
from etude.envs.repo.diffs import empty_file_diff, read_file_diff, refuse_unsupported, starts_file_diff
from etude.envs.repo.patches import read_patch, starts_patch

_PATH = r"(?:`(?P<quoted>[^`]++)`|(?P<bare>[^\s`*]*[^\s`*:]))[*:\s]*+"
_COMMAND = re.compile(rf"[#*\s]*+(?P<verb>WRITE|EDIT|DELETE)[*:]*+[ \t]++{_PATH}")
_NAME_ALONE = re.compile(rf"[#*\s]*+(?:[Ff]ile:[*\s]*+)?{_PATH}")
_SEARCH, _DIVIDER, _REPLACE = (re.compile(rf"{mark}\s*") for mark in ("<{5,9} ?SEARCH", "={7}", ">{5,9} ?REPLACE"))


def parse(reply: str, default_path: str | None = None) -> list[Action]:
    """Raises ActionError. A search that names no file is for the last one named, or else `default_path`."""
    lines = reply.replace("\r\n", "\n").split("\n")
    actions: list[Action] = []
    path, number = default_path, 0
    while number < len(lines):
        line, end = lines[number], number + 1
        found: list[Action] = []
        if command := _COMMAND.fullmatch(line):
            path = _path(command)
            found, end = _command(command["verb"], path, lines, end)
        elif _SEARCH.fullmatch(line):
            path = _named_before(lines, number) or path
            found, end = _search(path, lines, end)
        elif starts_patch(line):
            found, end = read_patch(lines, number)
        elif starts_file_diff(lines, number):
            found, end = read_file_diff(lines, number)
        elif (empty := empty_file_diff(lines, number)) and not starts_file_diff(lines, number + 3):
            found = [empty]
        else:
            refuse_unsupported(line)
        actions += found
        number = end
    return actions


def opens_with_action(text: str) -> bool:
    line = text.partition("\n")[0]
    return line.startswith(("diff --git ", "--- a/")) or starts_patch(line) or _COMMAND.fullmatch(line) is not None


def _command(verb: str, path: str, lines: list[str], number: int) -> tuple[list[Action], int]:
    if verb != "WRITE":
        return [Delete(path)] if verb == "DELETE" else [], number
    start = next((place for place in range(number, len(lines)) if lines[place].strip()), None)
    if start is None or not (block := block_at(lines, start)):
        raise ActionError(f"WRITE {path} must be followed by the whole file, in a fenced block.")
    return [Write(path, block.text)], block.end


def _search(path: str | None, lines: list[str], start: int) -> tuple[list[Action], int]:
    if path is None:
        raise ActionError("A SEARCH names no file. Put a line `EDIT path` before it.")
    end = next((place for place in range(start, len(lines)) if _REPLACE.fullmatch(lines[place])), start)
    dividers = [place for place in range(start, end) if _DIVIDER.fullmatch(lines[place])]
    if len(dividers) != 1:
        raise ActionError(f"A SEARCH in {path} needs one line `=======`, and then a line `>>>>>>> REPLACE`.")
    old, new = (
        "".join(f"{line}\n" for line in part) for part in (lines[start : dividers[0]], lines[dividers[0] + 1 : end])
    )
    return [Replace(path, old, new)], end + 1


def _named_before(lines: list[str], number: int) -> str | None:
    """A file's name alone on a line, as other tools ask for it."""
    for line in reversed(lines[max(number - 3, 0) : number]):
        if line.strip() and not line.lstrip().startswith("```"):
            name = _NAME_ALONE.fullmatch(line)
            return _path(name) if name and re.search(r"[./]\w", _path(name)) else None
    return None


def _path(match: re.Match[str]) -> str:
    return match["quoted"] or match["bare"]
