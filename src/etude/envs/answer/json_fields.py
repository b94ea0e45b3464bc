"""The match for a JSON object that must have the reference's fields. Further fields are ignored."""

import json
import re
from typing import Any

from pydantic_core import from_json

from etude.core.attempts import Verdict
from etude.envs.answer.expected import Expected

MAX_BROKEN = 1000
"""Objects that start but are not JSON. Each costs a count of all the lines before it."""

_START = re.compile(r'(?P<fence>`{3,})|\{\s*["}]')
_DECODER = json.JSONDecoder()


def same_fields(reply: str, expected: Expected) -> Verdict:
    wanted, given = _reference(expected.reference), _find_object(reply)
    if given is None:
        return Verdict.failed("Reply with one valid JSON object.", cause="format", rewards={"fields": 0})
    wrong = [name for name in wanted if name in given and not _equal(given[name], wanted[name])]
    missing = len(wanted.keys() - given.keys())
    rewards = {"fields": (len(wanted) - len(wrong) - missing) / len(wanted)}
    if not wrong and not missing:
        return Verdict.passed(rewards=rewards)
    faults = [f'The field "{name}" is not right.' for name in wrong]
    if missing:
        faults.append(f"Fields missing: {missing}.")
    return Verdict.failed(" ".join(faults), rewards=rewards)


def _reference(text: str) -> dict[str, Any]:
    try:
        reference = from_json(text)
    except ValueError as error:
        raise ValueError(f"the reference is not JSON: {error}") from None
    if not isinstance(reference, dict) or not reference:
        raise ValueError("the reference must be a JSON object with at least one field")
    return reference


def _find_object(reply: str) -> dict[str, Any] | None:
    """The last object in a fenced block, or else the last of all. A fence inside an object's string is no fence."""
    last: dict[bool, dict[str, Any]] = {}
    position, broken, in_block = 0, 0, False
    while start := _START.search(reply, position):
        if start["fence"]:
            position, in_block = start.end(), not in_block
            continue
        try:
            last[in_block], position = _DECODER.raw_decode(reply, start.start())
        except json.JSONDecodeError as error:
            if (broken := broken + 1) > MAX_BROKEN:
                return None
            position = max(error.pos, start.end())  # so that a part of a broken object is not taken for the whole
        except (RecursionError, ValueError):  # too deep, or an integer too long
            return None
    return last.get(True, last.get(False))


def _equal(given: object, wanted: object) -> bool:
    """Python's equality, except that true is not 1."""
    if isinstance(given, dict) and isinstance(wanted, dict):
        return given.keys() == wanted.keys() and all(_equal(given[name], wanted[name]) for name in wanted)
    if isinstance(given, list) and isinstance(wanted, list):
        return len(given) == len(wanted) and all(map(_equal, given, wanted))
    return given == wanted and isinstance(given, bool) == isinstance(wanted, bool)
