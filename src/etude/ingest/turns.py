"""A conversation in a cell, however its turns are spelled, in OpenAI's chat format."""

import re
from collections.abc import Mapping
from itertools import cycle
from typing import Any

from etude.files.rows import column_key
from etude.ingest.cells import as_label, as_literal

Turn = dict[str, Any]

ROLES = (
    dict.fromkeys(("system", "developer"), "system")
    | dict.fromkeys(("user", "human", "prompter", "customer", "client"), "user")
    | dict.fromkeys(
        ("assistant", "gpt", "chatgpt", "bot", "chatbot", "model", "ai", "agent", "bing", "bard"), "assistant"
    )
    | {"tool": "tool"}
)

_SPEAKERS = ("role", "from", "speaker", "author", "sender", "type")
_TEXTS = ("content", "value", "text", "message", "utterance", "parts")
_EXCHANGES = (("human", "assistant"), ("user", "assistant"), ("user", "bot"), ("input", "output"))
_SPOKEN = re.compile(r"(?:^\s*|\n\n)(Human|Assistant): ?")


def as_turns(cell: object, *, bare: bool = False) -> list[Turn] | None:
    """None for what is no conversation. With `bare`, plain texts or pairs of them are the two sides in turn."""
    match value := as_literal(cell):
        case {"messages": list(messages)}:
            return as_turns(messages, bare=bare)
        case dict():
            return _turns(value)
        case str():
            return _transcript(value)
        case [_, *_] if all(isinstance(item, dict) for item in value):
            parts = [_turns(item) for item in value]
            return [turn for part in parts for turn in part or ()] if all(parts) else None
        case [_, *_] if bare:
            paired = all(isinstance(item, list) and len(item) == 2 for item in value)
            texts = [text for pair in value for text in pair] if paired else value
            return _in_turn(texts) if all(isinstance(text, str) for text in texts) else None
    return None


def is_unweighted(turn: Turn) -> bool:
    """A fine-tuning file gives a weight of 0 to a reply that must not be learned."""
    return as_label(turn.get("weight")) in ("0", "false")


def _turns(item: Mapping[str, Any]) -> list[Turn] | None:
    values = {column_key(key): value for key, value in item.items()}
    speaker, text = (next((key for key in keys if key in values), None) for keys in (_SPEAKERS, _TEXTS))
    if speaker and (text or "tool_calls" in values):
        role = as_label(values[speaker]).lower()
        if role in ROLES or speaker in ("role", "from"):
            return [values | {"role": ROLES.get(role, role), "content": values.get(text or "")}]
    sides = next((sides for sides in _EXCHANGES if all(isinstance(values.get(side), str) for side in sides)), None)
    return _in_turn([values[side] for side in sides]) if sides else None


def _transcript(text: str) -> list[Turn] | None:
    before, *parts = _SPOKEN.split(text)
    if before or len(parts) < 4:
        return None
    spoken = zip(parts[::2], parts[1::2], strict=True)
    turns: list[Turn] = [{"role": ROLES[speaker.lower()], "content": said.strip()} for speaker, said in spoken]
    return turns if turns[-1]["content"] else turns[:-1]


def _in_turn(texts: list[Any]) -> list[Turn]:
    return [{"role": role, "content": text} for role, text in zip(cycle(("user", "assistant")), texts)]
