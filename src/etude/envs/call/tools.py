"""A row's tools, as any OpenAI-compatible server takes them: with plain names, and JSON Schema for their arguments."""

import ast
import json
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from pydantic_core import from_json

from etude.core.hashing import digest
from etude.core.messages import ToolSpec

Schema = Mapping[str, Any]

SCHEMA_KEYS = ("parameters", "input_schema", "inputSchema")
"""OpenAI's, Anthropic's and MCP's."""

_LONGEST_NAME = 64
_REFUSED_IN_NAMES = re.compile(r"[^a-zA-Z0-9_-]")
_SPELLINGS = {
    "string": "str char",
    "integer": "int long short byte bigint",
    "number": "float double",
    "boolean": "bool",
    "array": "list tuple set sequence arraylist queue stack",
    "object": "dict mapping hashmap hashtable",
    "null": "none",
}
_TYPES = {spelling: name for name, others in _SPELLINGS.items() for spelling in (name, *others.split())}
_ANNOTATION = re.compile(r"\s*(\w*)(?:\[(.{0,200})\])?")
_BY_NAME = ("properties", "$defs", "definitions")
_NESTED = ("items", "prefixItems", "additionalProperties", "anyOf", "oneOf", "allOf")


def decoded(cell: object) -> Any:
    """The list or object that a text spells, in JSON or as pandas saves one. Anything else comes back as it is."""
    if isinstance(cell, str) and cell.lstrip().startswith(("[", "{")):
        with suppress(ValueError):
            return from_json(cell)
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            return from_json(json.dumps(ast.literal_eval(cell.strip())))
    return cell


def entries(cell: object) -> list[dict[str, Any]] | None:
    """The tools or calls in a cell, each without OpenAI's wrapper. None unless it holds objects and nothing else."""
    given = decoded(cell)
    items = [decoded(item) for item in given] if isinstance(given, list) else [given]
    return [_unwrapped(item) for item in items] if all(isinstance(item, dict) for item in items) else None


def read_tools(cell: object) -> dict[str, ToolSpec]:
    """By the names that the row gives them. Raises ValueError."""
    if (given := entries(cell)) is None:
        raise ValueError('"tools" must be a list such as [{"name": ..., "description": ..., "parameters": {...}}]')
    names = [tool.get("name") for tool in given]
    tools: dict[str, ToolSpec] = {}
    for name, tool in zip(names, given, strict=True):
        if not isinstance(name, str) or not name.strip():
            raise ValueError('a tool has no "name". Give it one, or remove it')
        offered = _REFUSED_IN_NAMES.sub("_", name)
        taken = offered != name and (offered in names or any(offered == one.name for one in tools.values()))
        if name in tools:
            offered = tools[name].name
        elif taken or len(offered) > _LONGEST_NAME:
            offered = f"{offered[: _LONGEST_NAME - 7]}_{digest(name)[:6]}"
        spec = ToolSpec(offered, str(tool.get("description") or ""), _parameters(name, tool))
        if tools.setdefault(name, spec) != spec:
            raise ValueError(f"two tools are named {name!r}. Rename or remove one")
    return tools


def find_tool(tools: Mapping[str, ToolSpec], name: str) -> ToolSpec | None:
    """By the row's name for it, or the one that it is offered under."""
    return tools.get(name) or next((tool for tool in tools.values() if tool.name == name), None)


def part_of(schema: Schema, *path: str) -> Schema:
    """Empty where the schema says nothing there."""
    for key in path:
        schema = part if isinstance(part := schema.get(key), dict) else {}
    return schema


def _unwrapped(entry: dict[str, Any]) -> dict[str, Any]:
    function = entry.get("function")
    return function if isinstance(function, dict) and isinstance(function.get("name"), str) else entry


def _parameters(name: str, tool: Mapping[str, Any]) -> Schema:
    given = decoded(next((tool[key] for key in SCHEMA_KEYS if tool.get(key)), {}))
    if isinstance(given, dict) and not _is_schema(given):
        given = _from_arguments(given)
    schema = _standard(given) if isinstance(given, dict) else {"type": None}
    if schema.setdefault("type", "object") != "object" or not isinstance(schema.setdefault("properties", {}), dict):
        raise ValueError(f'the parameters of {name!r} must be a JSON schema: {{"type": "object", "properties": ...}}')
    return schema


def _is_schema(given: Schema) -> bool:
    """A mapping from arguments to their descriptions may have arguments that are named `type` or `properties`."""
    if "properties" in given and all(isinstance(one, dict | None) for one in part_of(given, "properties").values()):
        return True
    return not all(isinstance(one, dict | None) for one in given.values()) and not _are_types(given)


def _are_types(given: Schema) -> bool:
    """As in `{"city": "str"}`."""
    return "type" not in given and all(isinstance(one, str) and _typed(one) for one in given.values())


def _from_arguments(arguments: Schema) -> Schema:
    """xLAM's form, in which an argument is required unless its type reads like `int, optional`."""
    known = {
        name: one if isinstance(one, dict) else {"type": one} for name, one in arguments.items() if one is not None
    }
    marks = {name: one.get("required", "optional" not in str(one.get("type")).lower()) for name, one in known.items()}
    return {"type": "object", "properties": known, "required": [name for name, mark in marks.items() if mark is True]}


def _standard(given: Any) -> Any:
    """The keys keep their order, as a client will send them. Nulls go: Parquet has one for each key of other rows."""
    if isinstance(given, list):
        return [_standard(one) for one in given]
    if not isinstance(given, dict):
        return _standard({"type": given}) if isinstance(given, str) else given
    schema: dict[str, Any] = {}
    for key, value in given.items():
        if key == "type" and isinstance(value, str):
            schema = _typed(value) | schema if "items" in schema else schema | _typed(value)
        elif key in _BY_NAME and isinstance(value, dict):
            schema[key] = {name: _standard(one) for name, one in value.items() if one is not None}
        elif key == "required":
            schema |= {key: [name for name in value if isinstance(name, str)]} if isinstance(value, list) else {}
        elif value is not None or key in ("default", "const"):
            schema[key] = _standard(value) if key in _NESTED else value
    if schema.get("type") == "array":
        schema.setdefault("items", {})  # OpenAI refuses an array without it
    return schema


def _typed(annotation: str) -> dict[str, Any]:
    """From `float`, `List[int]` or `str, optional`. It sets no type where JSON Schema has none, as for `any`."""
    found = _ANNOTATION.match(annotation)
    assert found
    name, inner = found[1].lower(), found[2]
    if name == "optional" and inner:
        return _typed(inner)
    if name not in _TYPES:
        return {}
    items = {"items": _standard(inner)} if inner and _TYPES[name] == "array" and name != "tuple" else {}
    return {"type": _TYPES[name]} | items
