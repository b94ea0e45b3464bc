"""A reply that is only Python in a fence, as many models write whatever they are asked for.

It goes by indentation and parses nothing, so a mistake in the code is for the tests to find.
"""

import re
import textwrap

from etude.envs.fences import line_blocks
from etude.envs.repo.actions import Action, Write

_DEFINITION = re.compile(r"(?P<indent>[ \t]*+)(?:(?:async[ \t]++)?def|class)[ \t]++(?P<name>\w++)")


def from_plain_code(reply: str, path: str, text: str) -> list[Action]:
    """From the last block that has all of the file's definitions, or just one. With others, its place is a guess."""
    lines = text.replace("\r\n", "\n").split("\n")
    own = _definitions(lines)
    for block in reversed(line_blocks(reply.replace("\r\n", "\n"))):
        new = textwrap.dedent(block.text).split("\n")
        shared = {name: places for name, places in _definitions(new).items() if name in own}
        if len(shared) == len(own) > 1:
            return [Write(path, block.text)]
        if len(shared) == 1:
            [(name, places)] = shared.items()
            if len(own[name]) == 1:
                return [Write(path, _replaced(lines, own[name][0], new, places[0]))]
    return []


def _definitions(lines: list[str]) -> dict[str, list[int]]:
    found: dict[str, list[int]] = {}
    for number, line in enumerate(lines):
        if match := _DEFINITION.match(line):
            found.setdefault(match["name"], []).append(number)
    return found


def _replaced(lines: list[str], start: int, new: list[str], new_start: int) -> str:
    """The file's decorators stay. What the block has above its own, such as imports, goes above the outermost class."""
    indent = _indent(lines[start])
    end = next((at for at in range(start + 1, len(lines)) if _leaves(lines[at], indent)), len(lines))
    outermost = next((at for at in range(start, 0, -1) if _leaves(lines[at], "")), 0)
    top = _decorated_from(lines, outermost)
    above = "\n".join(new[: _decorated_from(new, new_start)]).strip()
    added = [] if above in "\n".join(lines) else [above]
    definition = textwrap.indent("\n".join(new[new_start:]), indent)
    return "\n".join([*lines[:top], *added, *lines[top:start], definition, *lines[end:]])


def _decorated_from(lines: list[str], start: int) -> int:
    while start and lines[start - 1].lstrip().startswith("@"):
        start -= 1
    return start


def _leaves(line: str, indent: str) -> bool:
    """Whether a statement starts here that is no further in."""
    return line.lstrip()[:1] not in ("", ")", "#") and len(_indent(line)) <= len(indent)


def _indent(line: str) -> str:
    return line.removesuffix(line.lstrip())
