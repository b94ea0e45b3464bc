"""Markdown code blocks in a reply."""

import re
from dataclasses import dataclass

# A language is a word alone on the fence's line. The last block may lack its closing fence.
_BLOCK = re.compile(
    r"```++(?:[ \t]*+(?!select\b)[\w+-]++[ \t]*+\r?\n|(?:sqlite|sql|json)\s)?(.*?)(?:```+|\Z)", re.I | re.S
)
_OPENING = re.compile(r"(?P<indent>[ \t]*+)[^`]*+(?P<fence>`{3,}+)[ \t]*+(?P<language>[\w+-]*+)[^`]*+")


@dataclass(frozen=True, slots=True)
class Block:
    language: str
    text: str
    start: int
    """The number of its opening line."""
    end: int
    """The number of the first line after it."""


def split_at_fences(text: str) -> list[str]:
    """Prose and the content of a block in turn, with prose first and last."""
    return [part.strip() for part in _BLOCK.split(text)]


def line_blocks(text: str) -> list[Block]:
    """For code, whose indentation counts and whose strings may hold backticks."""
    lines, blocks, number = text.split("\n"), [], 0
    while number < len(lines):
        if block := block_at(lines, number):
            blocks.append(block)
        number = block.end if block else number + 1
    return blocks


def block_at(lines: list[str], start: int) -> Block | None:
    """The block that this line opens. It ends at a fence that is as long and no further indented, or with the text."""
    if not (opening := _OPENING.fullmatch(lines[start])):
        return None
    indent, fence = opening["indent"], opening["fence"]
    closing = re.compile(rf"[ \t]{{0,{len(indent)}}}`{{{len(fence)},}}+\s*")
    end = start + 1
    while end < len(lines) and not closing.fullmatch(lines[end]):
        end += 1
    body = "".join(f"{line.removeprefix(indent)}\n" for line in lines[start + 1 : end])
    if end == len(lines) and body.rstrip().endswith(fence):  # closed on the last line of code
        body = body.rstrip().removesuffix(fence) + "\n"
    return Block(opening["language"].lower(), body, start, end + 1)
