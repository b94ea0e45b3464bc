"""Values that many formats spell alike: JSON inside strings, text in parts, tool calls and lists of tools.

A value of the wrong shape raises one of `MALFORMED`, and costs its record alone.
"""

import json
import math
from typing import Any

import orjson

from etude.core.hashing import digest
from etude.core.messages import ToolCall, ToolSpec
from etude.files.rows import MAX_DEPTH

Record = dict[str, Any]

MALFORMED = (AttributeError, LookupError, OverflowError, RecursionError, TypeError, ValueError)

_MEDIA = ("image", "audio", "video", "file", "document", "blob", "uri", "encrypted")


class RefusedError(Exception):
    """A record that is well formed, and is skipped all the same. The user is shown the message."""


class UnknownError(RefusedError):
    """A record that is well formed, but of a kind that its reader does not know."""

    def __init__(self, what: str, name: object, advice: str = "") -> None:
        super().__init__(f"unknown {what} {str(name)[:40]!r}{advice}")


def parse(text: str | bytes) -> Any:
    """JSON, with lone surrogates replaced, so that every string in it can be written as UTF-8."""
    try:
        return orjson.loads(text)
    except orjson.JSONDecodeError:  # it also refuses lone surrogates, NaN and raw tabs, which real logs have
        value = json.loads(text if isinstance(text, str) else text.decode("utf-8-sig"), strict=False)
        return json.loads(json.dumps(value, ensure_ascii=False).encode(errors="replace"))


def unpacked(value: Any) -> Any:
    """A list or an object, which the log may have packed into a string."""
    return parse(value) if value and isinstance(value, str) else value


def check_depth(value: Any, what: str) -> None:
    """Libraries that write and load training data give up on deep JSON, and would take the whole file with it."""
    level = [value]
    for _ in range(MAX_DEPTH):
        parts = (part for one in level for part in (one.values() if isinstance(one, dict) else one))
        if not (level := [part for part in parts if isinstance(part, (dict, list))]):
            return
    raise RefusedError(f"{what} nested over {MAX_DEPTH} deep")


def text_of(content: Any) -> str:
    """Text, or a list of parts. An image or the like leaves its type in brackets; other objects become JSON."""
    if isinstance(content, str):
        return content
    if isinstance(content, list):
        return "\n".join(filter(None, map(text_of, content)))
    if isinstance(content, dict) and ("type" in content or len(content) == 1):
        for key in ("text", "value", "content", "refusal"):
            if isinstance(text := content.get(key), str):
                return text
        if content.get("type") == "text" and content.get("text") is None and content.keys() <= {"type", "text"}:
            return ""
        if medium := next((medium for medium in _MEDIA if medium in str(content.get("type"))), None):
            return f"[{medium}]"
    return "" if content is None else orjson.dumps(content).decode()


def tool_call(call_id: object, name: object, arguments: Any) -> ToolCall:
    """Arguments become one compact JSON object, equal in every format. Anything else is kept under `input`."""
    try:
        parsed = unpacked(arguments) or {}
    except ValueError:
        parsed = None
    parsed = parsed if isinstance(parsed, dict) else {"input": arguments}
    if len(written := orjson.dumps(parsed)) > 2 * MAX_DEPTH:
        check_depth(parsed, "a call's arguments")
    return ToolCall(str(call_id or ""), str(name or ""), written.decode())


def packed_calls(value: Any) -> list[ToolCall]:
    """One `{name, arguments}` or a list of them, often as a string."""
    try:
        calls = unpacked(value) or []
    except ValueError:
        return [tool_call("", "", value)]
    calls = calls if isinstance(calls, list) else [calls]
    return [tool_call(call.get("id"), call["name"], call.get("arguments")) for call in calls]


def tool_specs(tools: Any) -> tuple[ToolSpec, ...]:
    """In OpenAI's or Anthropic's form. A provider's own tools, which have no name or no schema, are left out."""
    functions = (unpacked(tool) for tool in unpacked(tools) or ())
    return tuple(
        ToolSpec(str(spec["name"]), text_of(spec.get("description")), dict(unpacked(schema) or {}))
        for spec in (function.get("function", function) for function in functions)
        if "name" in spec and ((schema := spec.get("parameters", spec.get("input_schema"))) or "description" in spec)
    )


def reward_of(record: Record) -> float | None:
    if (reward := record.get("reward")) is None or math.isnan(number := float(reward)):  # pandas writes none as NaN
        return None
    if math.isinf(number):
        raise ValueError("a reward is a finite number")
    return number


def group_of(record: Record) -> str:
    for key in ("task_id", "conversation_id", "session_id", "chat_id"):
        if (name := record.get(key)) is not None:
            return digest(key, str(name))  # a chat's id can be a phone number
    return ""
