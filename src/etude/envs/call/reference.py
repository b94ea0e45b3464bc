"""The right calls of a task, each with the values that its arguments may have."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from etude.core.messages import ToolCall
from etude.core.tools import ToolSpec
from etude.envs.call.tools import Schema, decoded, entries, find_tool, part_of

ABSENT = object()
"""Among an argument's values, if it may be left out."""

Allowed = Mapping[str, tuple[Any, ...]]
"""For each argument its values, the usual one first. An object among them, at any depth, is an `Allowed` too."""

_EMPTY: dict[str, object] = {"string": "", "array": []}
_FORM = 'a list of calls such as [{"name": ..., "arguments": {...}}], or [] where no call is right'


@dataclass(frozen=True, slots=True)
class RightCall:
    tool: ToolSpec
    arguments: Allowed

    def example(self, choice: int = 0) -> dict[str, Any]:
        """Arguments that pass: the usual ones, or with -1 the last that are allowed."""
        example: dict[str, Any] = _example(self.arguments, choice)
        return example


def as_call(name: str, arguments: Mapping[str, Any], number: int = 0) -> ToolCall:
    return ToolCall(f"call_{number}", name, json.dumps(arguments, ensure_ascii=False))


def called_name(call: Mapping[str, Any]) -> str | None:
    """From `{"name": NAME, "arguments": ...}`, or from BFCL's `{NAME: {argument: [values]}}`."""
    if isinstance(name := call.get("name"), str):
        return name
    names = [key for key, value in call.items() if value is not None]
    return names[0] if len(names) == 1 and isinstance(call[names[0]], dict) else None


def read_reference(reference: object, tools: Mapping[str, ToolSpec]) -> list[RightCall]:
    """Raises ValueError."""
    if reference is None:
        raise ValueError(f"it has no reference. Give it {_FORM}")
    if (calls := entries(reference)) is None:
        raise ValueError(f"its reference must be {_FORM}")
    return [_right_call(call, tools) for call in calls]


def _right_call(call: Mapping[str, Any], tools: Mapping[str, ToolSpec]) -> RightCall:
    if (name := called_name(call)) is None:
        raise ValueError(f"its reference must be {_FORM}")
    if (tool := find_tool(tools, name)) is None:
        raise ValueError(f"its reference calls {name!r}, which is not among its tools: {', '.join(tools) or 'none'}")
    if call.get("name") != name:
        return RightCall(tool, _listed(call[name], tool.parameters))
    arguments = decoded(next((call[key] for key in ("arguments", "parameters", "args", "input") if call.get(key)), {}))
    if not isinstance(arguments, dict):
        raise ValueError(f"the arguments of its call to {name!r} are not a JSON object. Mend them")
    return RightCall(tool, _written(arguments, tool.parameters))


def _written(value: Any, schema: Schema) -> Any:
    """One right value. To give an optional argument its default, or null, is the same as to leave it out."""
    if isinstance(value, list):
        return [_written(item, part_of(schema, "items")) for item in value]
    if not isinstance(value, dict):
        return value
    allowed: dict[str, tuple[Any, ...]] = {}
    for name in {**value, **part_of(schema, "properties")}:
        own = part_of(schema, "properties", name)
        given, default = value.get(name), own.get("default")
        if name in value and name in schema.get("required", ()):
            allowed[name] = (_written(given, own),)
        elif given is not None:
            allowed[name] = (_written(given, own), ABSENT) if given == default else (_written(given, own),)
        elif name in value or "default" in own:
            nulls = [None] if name in value else []
            allowed[name] = (ABSENT, *nulls, *([_written(default, own)] if "default" in own else []))
    return allowed


def _listed(given: Mapping[str, Any], schema: Schema) -> Allowed:
    """BFCL's lists of right values, where "" stands for leaving out an argument that the schema does not require."""
    allowed = {}
    for name, listed in given.items():
        own = part_of(schema, "properties", name)
        options = listed if isinstance(listed, list) else [listed]
        values = [_option(option, own) for option in options if option != ""]
        if listed is None:
            values = [ABSENT]
        elif len(values) < len(options) or not options:
            empty = [_EMPTY[kind]] if (kind := str(own.get("type"))) in _EMPTY else []
            required = name in schema.get("required", ()) and (values or empty)
            values = [*values, *empty] if required else [ABSENT, *empty, *values]
        allowed[name] = tuple(values)
    return allowed


def _option(value: Any, schema: Schema) -> Any:
    if isinstance(value, list):
        return [_option(item, part_of(schema, "items")) for item in value]
    if isinstance(value, dict) and any(isinstance(item, list) for item in value.values()):
        return _listed(value, schema)
    return _written(value, schema)


def _example(value: Any, choice: int) -> Any:
    if isinstance(value, list):
        return [_example(item, choice) for item in value]
    if not isinstance(value, dict):
        return value
    return {name: _example(values[choice], choice) for name, values in value.items() if values[choice] is not ABSENT}
