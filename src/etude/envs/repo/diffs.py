"""Unified diffs, as actions. Models miscount lines, so a hunk's numbers are hints; strict libraries would refuse it."""

import re

from etude.envs.repo.actions import Action, ActionError, Delete, Replace, Write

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


def starts_file_diff(lines: list[str], number: int) -> bool:
    match lines[number : number + 3]:
        case [old, new, hunk]:
            return old.startswith("--- ") and new.startswith("+++ ") and hunk.startswith("@@")
    return False


def refuse_unsupported(line: str) -> None:
    """Passing over such a line would apply only a part of the change."""
    if _UNSUPPORTED.fullmatch(line):
        raise ActionError("A diff cannot rename files, make links or hold binary data. Use WRITE and DELETE.")


def empty_file_diff(lines: list[str], number: int) -> Action | None:
    """Git gives no hunk for an empty file that is made or deleted, such as an `__init__.py`."""
    if not lines[number].startswith("diff --git "):
        return None
    if not (header := _EMPTY_FILE.fullmatch("\n".join(lines[number : number + 3]))):
        return None
    both = header["paths"]  # one name twice, which may hold spaces
    _, path = _paths(both[: len(both) // 2], both[len(both) // 2 :])
    return Write(path, "") if header["new"] else Delete(path)


def read_file_diff(lines: list[str], start: int) -> tuple[list[Action], int]:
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
    while end < len(lines) and (mark := lines[end][:1]) in " +-\\" and not starts_file_diff(lines, end):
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
