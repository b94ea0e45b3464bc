"""A task's right calls, and how near a reply's come, by the rules of the Berkeley Function Calling Leaderboard."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from etude.core.messages import ToolCall, ToolSpec
from etude.envs.call.tools import Schema, decoded, entries, find_tool, part_of

Allowed = Mapping[str, tuple[Any, ...]]
"""For each argument its values, the usual one first. An object among them, at any depth, is an `Allowed` too."""
Call = tuple[str, Mapping[str, Any]]
"""The name under which a tool is offered, and arguments."""
ABSENT = object()
"""Among an argument's values, if it may be left out."""

_EMPTY: dict[str, object] = {"string": "", "array": []}
_FORM = 'a list of calls such as [{"name": ..., "arguments": {...}}], or [] where no call is right'
_IGNORED = str.maketrans("'", '"', " ,./-_*^")
_NUMBERS = re.compile(r"[ ,]*+(?:-?(?:\d++(?:\.\d++)?|\.\d++)(?:[ ,]++|\Z))++")
_BETWEEN_NUMBERS = str.maketrans("", "", " ,")
# A minus sign, or the decimals of a number. Neither is found in COVID-19, or in a date such as 9.4.2031.
_SIGNS_AND_DECIMALS = re.compile(r"(?<![\w-])-\d|(?<![\d.])\d++(\.\d++)(?!\.\d)")
_FORMULA = re.compile(r"[\w)] ?(?:\*\*|[*^+=]) ?[\w(-]")
_OPERATORS = re.compile(r"[-/^]|(?<=\d)\*(?=\d)")


@dataclass(frozen=True, slots=True)
class RightCall:
    tool: ToolSpec
    arguments: Allowed

    def example(self, choice: int = 0) -> dict[str, Any]:
        """Arguments that pass: the usual ones, or with -1 the last that are allowed."""
        example: dict[str, Any] = _example(self.arguments, choice)
        return example


def read_reference(reference: object, tools: Mapping[str, ToolSpec]) -> list[RightCall]:
    """Raises ValueError."""
    if reference is None:
        raise ValueError(f"it has no reference. Give it {_FORM}")
    if (calls := entries(reference)) is None:
        raise ValueError(f"its reference must be {_FORM}")
    return [_right_call(call, tools) for call in calls]


def score(calls: Sequence[Call], right: Sequence[RightCall]) -> float:
    """1 only if each right call is made once, and no other. They are paired in the way that earns the most."""
    if not (calls and right):
        return float(len(calls) == len(right))
    credits = [[_credit(call, one) for call in calls] for one in right]
    if len(right) == 1:
        return max(credits[0]) / len(calls)
    from scipy.optimize import linear_sum_assignment

    pairs = zip(*linear_sum_assignment(credits, maximize=True), strict=True)
    return sum(credits[row][column] for row, column in pairs) / max(len(calls), len(right))


def as_call(name: str, arguments: Mapping[str, Any], number: int = 0) -> ToolCall:
    return ToolCall(f"call_{number}", name, json.dumps(arguments, ensure_ascii=False))


def called_name(call: Mapping[str, Any]) -> str | None:
    """From `{"name": NAME, "arguments": ...}`, or from BFCL's `{NAME: {argument: [values]}}`."""
    if isinstance(name := call.get("name"), str):
        return name
    names = [key for key, value in call.items() if value is not None]
    return names[0] if len(names) == 1 and isinstance(call[names[0]], dict) else None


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


def _credit(call: Call, right: RightCall) -> float:
    """The right name counts as much as one argument. Without it, no argument counts."""
    name, arguments = call
    if name != right.tool.name:
        return 0.0
    marks = _marks(arguments, right.arguments, right.tool.parameters)
    return (1 + sum(marks)) / (1 + len(marks))


def _marks(given: Mapping[str, Any], allowed: Allowed, schema: Schema) -> list[bool]:
    """For each argument that is given or needed, whether it is right."""
    missing = [False for name, values in allowed.items() if name not in given and ABSENT not in values]
    return missing + [
        any(_same(value, one, part_of(schema, "properties", name)) for one in allowed.get(name, ()))
        for name, value in given.items()
    ]


def _same(value: object, right: object, schema: Schema) -> bool:
    match value, right:
        case dict(given), dict(allowed):
            return all(_marks(given, allowed, schema))
        case list(items), list(wanted):
            each = part_of(schema, "items")
            return len(items) == len(wanted) and all(_same(*pair, each) for pair in zip(items, wanted, strict=True))
        case str(text), str(other):
            return _same_text(text, other)
        case (bool(), _) | (_, bool()):
            return value is right
        case float(), int() if schema.get("type") == "integer":
            return False
    return value == right


def _same_text(text: str, right: str) -> bool:
    """Stricter than BFCL where the marks that it ignores are the value: "-5 C" is not "5 C", nor "*" "/"."""
    if _NUMBERS.fullmatch(text) and _NUMBERS.fullmatch(right):
        return text.translate(_BETWEEN_NUMBERS) == right.translate(_BETWEEN_NUMBERS)
    if plain := right.translate(_IGNORED).lower():
        formula = bool(_FORMULA.search(text) or _FORMULA.search(right))
        return text.translate(_IGNORED).lower() == plain and _arithmetic(text, formula) == _arithmetic(right, formula)
    return text.strip() == right.strip()


def _arithmetic(text: str, formula: bool) -> list[str]:
    """The marks that change a quantity. In a formula, `**` is `^`, and the `*` of `3*x` may be left out."""
    if not formula:
        return _SIGNS_AND_DECIMALS.findall(text)
    bare = text.replace(" ", "").replace("**", "^")
    return [*_OPERATORS.findall(bare), *filter(None, _SIGNS_AND_DECIMALS.findall(bare))]
