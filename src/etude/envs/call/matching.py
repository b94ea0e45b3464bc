"""How near a reply's calls come to the right ones, by the rules of the Berkeley Function Calling Leaderboard."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from etude.envs.call.reference import ABSENT, Allowed, RightCall
from etude.envs.call.tools import Schema, part_of

Call = tuple[str, Mapping[str, Any]]
"""The name under which a tool is offered, and arguments."""

_IGNORED = str.maketrans("'", '"', " ,./-_*^")
_NUMBERS = re.compile(r"[ ,]*+(?:-?(?:\d++(?:\.\d++)?|\.\d++)(?:[ ,]++|\Z))++")
_BETWEEN_NUMBERS = str.maketrans("", "", " ,")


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
    """Stricter than BFCL where the marks that it ignores are the value: "-5" is not "5", and "*" is not "/"."""
    if _NUMBERS.fullmatch(text) and _NUMBERS.fullmatch(right):
        return text.translate(_BETWEEN_NUMBERS) == right.translate(_BETWEEN_NUMBERS)
    if plain := right.translate(_IGNORED).lower():
        return text.translate(_IGNORED).lower() == plain
    return text.strip() == right.strip()
