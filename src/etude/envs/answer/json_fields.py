"""The match for a JSON object that has the reference's fields, and invents none."""

import json
import re
from collections.abc import Iterator
from typing import Any

from pydantic_core import from_json

from etude.core.attempts import Verdict
from etude.envs.answer.expected import SEVERAL, Expected
from etude.envs.answer.final import Mention, final_answer

Object = dict[str, Any]

_MAX_BROKEN = 1000
"""Objects that start but are not JSON. Each costs a count of all the lines before it."""

_START = re.compile(r'\{\s*["}]')


def same_fields(reply: str, expected: Expected) -> Verdict:
    wanted = [_reference(reference) for reference in expected.references]
    found = list(_objects(reply))
    names = {name for reference in wanted for name in reference}
    found = [one for one in found if names & one.value.keys()] or found  # others show something else, such as an error
    given = final_answer(reply, expected.task.prompt, found, "result").values
    if not given or not all(_equal(other, given[0]) for other in given):
        feedback = SEVERAL if given else "Reply with one valid JSON object."
        return Verdict.failed(feedback, cause="format", rewards={"fields": 0}, score=0)
    return max((_compare(given[0], reference) for reference in wanted), key=lambda verdict: verdict.rewards["fields"])


def _compare(given: Object, wanted: Object) -> Verdict:
    wrong = [name for name in wanted if name in given and not _equal(given[name], wanted[name])]
    missing, invented = len(wanted.keys() - given.keys()), _invented(given, wanted)
    share = (len(wanted) - len(wrong) - missing) / (len(wanted) + len(invented))
    details = {"right_fields": [name for name in wanted if name in given and name not in wrong]}
    if share == 1:
        return Verdict.passed(rewards={"fields": share}, score=share)
    faults = [f'The field "{name}" is not right.' for name in wrong]
    faults += [f'The field "{name}" does not belong.' for name in invented]
    if missing:
        faults.append(f"Fields missing: {missing}.")
    return Verdict.failed(" ".join(faults), rewards={"fields": share}, details=details, score=share)


def _reference(text: str) -> Object:
    try:
        reference = from_json(text)
    except ValueError as error:
        raise ValueError(f"the reference is not JSON: {error}") from None
    if not isinstance(reference, dict) or not reference:
        raise ValueError("the reference must be a JSON object with at least one field")
    return reference


def _objects(reply: str) -> Iterator[Mention[Object]]:
    position, broken = 0, 0
    while broken <= _MAX_BROKEN and (start := _START.search(reply, position)):
        try:
            value, position = _DECODER.raw_decode(reply, start.start())
            yield Mention(start.start(), position, value)
        except json.JSONDecodeError as error:
            broken += 1
            position = max(error.pos, start.end())  # so that a part of a broken object is not taken for the whole
        except (RecursionError, ValueError):  # too deep, or an integer too long
            return


def _object(fields: list[tuple[str, Any]]) -> Object:
    """A field that is given twice, with two values, has neither."""
    made: Object = {}
    for name, value in fields:
        made[name] = value if made.get(name, value) == value else ...
    return made


_DECODER = json.JSONDecoder(object_pairs_hook=_object)


def _invented(given: Object, wanted: Object) -> list[str]:
    """A further field that is null says nothing."""
    return [name for name, value in given.items() if name not in wanted and value is not None]


def _equal(given: object, wanted: object) -> bool:
    """Python's equality, except that true is not 1."""
    if isinstance(given, dict) and isinstance(wanted, dict):
        same = all(name in given and _equal(given[name], value) for name, value in wanted.items())
        return same and not _invented(given, wanted)
    if isinstance(given, list) and isinstance(wanted, list):
        return len(given) == len(wanted) and all(map(_equal, given, wanted))
    return given == wanted and isinstance(given, bool) == isinstance(wanted, bool)
