"""Where the code of a reply may be. Nothing is parsed here: a model's text is compiled only in the sandbox."""

import re

from etude.core.attempts import Transcript
from etude.envs.code.assembly import defines
from etude.envs.fences import Block, line_blocks
from etude.envs.replies import last_text

_PYTHON = ("", "python", "python3", "py")
_DEFINITION = re.compile(r"^(import \w|from [\w.]+ import |def \w|class \w|@\w)", re.MULTILINE)


def raw_reply(transcript: Transcript) -> str:
    """The reply with its first line's indentation, which a body needs."""
    if not transcript.reply:
        return ""
    text = last_text(transcript)
    return re.sub(r"\A\s*\n", "", text.rpartition("</think>")[2].replace("\r\n", "\n")).rstrip()


def pieces(reply: str, entry_point: str) -> list[str]:
    """The whole reply, which may be code with a fence in a string; then its likeliest part."""
    blocks = [block for block in line_blocks(reply) if block.language in _PYTHON and block.text.strip()]
    part = _from_blocks(blocks, entry_point) if blocks else ""
    before = reply.partition("```")[0]
    if not defines(part, entry_point) and (not part or defines(before, entry_point) or before[:1].isspace()):
        part = _without_prose(before, entry_point)
    return [piece for piece in dict.fromkeys([reply, part.strip("\n")]) if piece.strip()]


def _from_blocks(blocks: list[Block], entry_point: str) -> str:
    """The last version of the function, after the imports and helpers that earlier blocks define."""
    texts = [block.text for block in blocks]
    versions = [number for number, text in enumerate(texts) if defines(text, entry_point)]
    if not versions:
        return texts[0]
    earlier = (text for text in texts[: versions[-1]] if _DEFINITION.match(text) and not defines(text, entry_point))
    return "\n".join([*earlier, texts[versions[-1]]])


def _without_prose(text: str, entry_point: str) -> str:
    """From the first definition to the last indented line."""
    start = _DEFINITION.search(text) if defines(text, entry_point) else None
    lines = text[start.start() if start else 0 :].split("\n")
    indented = [number for number, line in enumerate(lines) if line[:1].isspace() or _DEFINITION.match(line)]
    return "\n".join(lines[: indented[-1] + 1] if indented else lines)
