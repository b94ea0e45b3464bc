"""From a reply to its actions. Prose and fences around them are passed over.

It reads Etude's own forms, unified diffs, and the `*** Begin Patch` format of OpenAI's `apply_patch` tool. Models
miscount lines, so a hunk's numbers are hints; strict libraries would refuse such a diff.
"""

import re
from itertools import groupby

from etude.envs.code_blocks import block_at
from etude.envs.repo.actions import Action, ActionError, Delete, Hunk, Replace, Update, Write

_PATH = r"(?:`(?P<quoted>[^`]++)`|(?P<bare>[^\s`*]*[^\s`*:]))[*:\s]*+"
_COMMAND = re.compile(rf"[#*\s]*+(?P<verb>WRITE|EDIT|DELETE)[*:]*+[ \t]++{_PATH}")
_NAME_ALONE = re.compile(rf"[#*\s]*+(?:[Ff]ile:[*\s]*+)?{_PATH}")
_SEARCH, _DIVIDER, _REPLACE = (re.compile(rf"{mark}\s*") for mark in ("<{5,9} ?SEARCH", "={7}", ">{5,9} ?REPLACE"))

_NOWHERE = "/dev/null"
_HUNK = re.compile(r"@@ -\d+(?:,(?P<old>\d{1,9}))? \+(?P<line>\d{1,9})(?:,(?P<new>\d{1,9}))? @@")
_UNSUPPORTED = re.compile(
    r"(rename|copy) from \S+|similarity index \d+%|GIT binary patch|Binary files .* differ|new (file )?mode 120000"
)
_EMPTY_BLOB = "(?:e69de29|473a0f4)[0-9a-f]*+"  # under SHA-1 and SHA-256
_EMPTY_FILE = re.compile(
    rf"diff --git (?P<paths>.+)\n(?:new|deleted) file mode 100\d+\n"
    rf"index (?:(?P<new>0++\.\.{_EMPTY_BLOB})|{_EMPTY_BLOB}\.\.0++)"
)
_ESCAPED_BYTES = re.compile(r"(?:\\[0-3][0-7]{2})+")

_BEGIN, _END, _END_OF_FILE = "*** Begin Patch", "*** End Patch", "*** End of File"
_FILE = re.compile(r"\*\*\* (?P<verb>Add|Update|Delete) File:(?P<path>.+)")
_MOVE = "*** Move to:"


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
        elif line.strip() == _BEGIN:
            found, end = _read_patch(lines, number)
        elif _starts_file_diff(lines, number):
            found, end = _read_file_diff(lines, number)
        elif (empty := _empty_file_diff(lines, number)) and not _starts_file_diff(lines, number + 3):
            found = [empty]
        elif _UNSUPPORTED.fullmatch(line):  # passing over it would apply only a part of the change
            raise ActionError("A diff cannot rename files, make links or hold binary data. Use WRITE and DELETE.")
        actions += found
        number = end
    return actions


def opens_with_action(text: str) -> bool:
    line = text.partition("\n")[0]
    return line.startswith(("diff --git ", "--- a/")) or line.strip() == _BEGIN or _COMMAND.fullmatch(line) is not None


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


def _starts_file_diff(lines: list[str], number: int) -> bool:
    match lines[number : number + 3]:
        case [old, new, hunk]:
            return old.startswith("--- ") and new.startswith("+++ ") and hunk.startswith("@@")
    return False


def _empty_file_diff(lines: list[str], number: int) -> Action | None:
    """Git gives no hunk for an empty file that is made or deleted, such as an `__init__.py`."""
    if not lines[number].startswith("diff --git "):
        return None
    if not (header := _EMPTY_FILE.fullmatch("\n".join(lines[number : number + 3]))):
        return None
    both = header["paths"]  # one name twice, which may hold spaces
    _, path = _paths(both[: len(both) // 2], both[len(both) // 2 :])
    return Write(path, "") if header["new"] else Delete(path)


def _read_file_diff(lines: list[str], start: int) -> tuple[list[Action], int]:
    """The actions on one file, and the number of the first line after them."""
    old, new = _paths(lines[start][4:], lines[start + 1][4:])
    hunks, number = [], start + 2
    while number < len(lines) and lines[number].startswith("@@"):
        header = _HUNK.match(lines[number])
        body = _body(lines, number + 1, header)
        hunks.append(Replace(new, _side(body, "-"), _side(body, "+"), _line(header)))
        number += 1 + len(body)
        while number < len(lines) and not lines[number]:
            number += 1
    if new == _NOWHERE:
        return [Delete(old)], number
    if old == _NOWHERE:
        return [Write(new, "".join(hunk.new for hunk in hunks))], number
    return [*hunks], number


def _paths(*names: str) -> tuple[str, str]:
    old, new = (_unquoted(name.partition("\t")[0].strip()) for name in names)
    if (old.startswith("a/") or old == _NOWHERE) and (new.startswith("b/") or new == _NOWHERE):
        return old.removeprefix("a/"), new.removeprefix("b/")
    return old, new


def _unquoted(name: str) -> str:
    """Git quotes a name that is not ASCII, and spells those bytes in octal."""

    def decoded(run: re.Match[str]) -> str:
        return bytes(int(digits, 8) for digits in run[0].split("\\")[1:]).decode(errors="replace")

    return _ESCAPED_BYTES.sub(decoded, name.strip('"')) if name.startswith('"') else name


def _body(lines: list[str], start: int, header: re.Match[str] | None) -> list[str]:
    """An empty line is context that lost its space, unless the hunk is complete: a list in prose may follow."""
    old, new = (int(header["old"] or 1), int(header["new"] or 1)) if header else (-1, -1)
    end = start
    while end < len(lines) and (mark := lines[end][:1]) in " +-\\" and not _starts_file_diff(lines, end):
        if not mark and old == new == 0:
            break
        old -= mark in ("", " ", "-")
        new -= mark in ("", " ", "+")
        end += 1
    while end > start and not lines[end - 1]:
        end -= 1
    return lines[start:end]


def _side(body: list[str], sign: str) -> str:
    """A line that starts with a backslash says that the one before it has no line end."""
    return "".join(
        line[1:] + ("" if following.startswith("\\") else "\n")
        for line, following in zip(body, [*body[1:], ""], strict=False)
        if line[:1] in ("", " ", sign)
    )


def _line(header: re.Match[str] | None) -> int | None:
    """In the new file, since the hunks before it are applied first. One that leaves nothing names the line before."""
    return int(header["line"]) + (header["new"] == "0") if header else None


def _read_patch(lines: list[str], start: int) -> tuple[list[Action], int]:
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
