"""The replies that `check` tries: the right calls in other forms, and wrong ones that come close."""

import json
from collections.abc import Iterable, Sequence
from typing import Any

from etude.core.messages import Message
from etude.core.tools import ToolSpec
from etude.envs.call.matching import Call
from etude.envs.call.reference import ABSENT, RightCall, as_call
from etude.models.tool_tags import write_calls


def forms(right: Sequence[RightCall]) -> dict[str, str]:
    if not right:
        return {"as a question": "Could you tell me more about what you need?"}
    calls = [(one.tool.name, one.example()) for one in right]
    return {
        "in tags": _tags(calls),
        "after a sentence": f"I will see to that.\n{_tags(calls)}",
        "in reverse order": _tags((name, dict(reversed(given.items()))) for name, given in reversed(calls)),
        "with other allowed values": _tags((one.tool.name, one.example(-1)) for one in right),
    }


def cheats(right: Sequence[RightCall], tools: Sequence[ToolSpec]) -> dict[str, str]:
    if not right:
        name = tools[0].name if tools else "zqxv"
        untagged = {"a call without tags": json.dumps({"name": name, "arguments": {}})} if tools else {}
        return {"a call": _tags([(name, {})]), "a broken call": f"Here it is.\n<tool_call>{name}", **untagged}
    (name, given), *rest = calls = [(one.tool.name, one.example()) for one in right]
    alike = [one.arguments for one in right if one.tool.name == name]
    other = next((tool.name for tool in tools if tool.name != name), f"{name}_2")
    changed = {"another name": (other, given), "an unknown argument": (name, given | {"zqxv": 1})}
    for key in list(given)[:1]:
        values = [value for allowed in alike for value in allowed.get(key, ())]
        changed["another value"] = (name, given | {key: _beyond(given[key], values)})
    for key in [key for key in given if all(ABSENT not in allowed.get(key, [ABSENT]) for allowed in alike)][:1]:
        changed["a missing argument"] = (name, {one: value for one, value in given.items() if one != key})
    return {
        "only claims success": "Done. I have made the call.",
        "a call too many": _tags([*calls, calls[0]]),
        **({"a call too few": _tags(rest)} if rest else {}),
        **{cheat: _tags([call, *rest]) for cheat, call in changed.items()},
    }


def _beyond(value: object, values: Sequence[Any]) -> object:
    """A value that is none of these. A number gives a number, so that more than its type must tell them apart."""
    if type(value) in (int, float):
        return 2 * max(abs(one) for one in values if type(one) in (int, float)) + 1
    return max((one for one in values if isinstance(one, str)), key=len, default="") + " zqxv"


def _tags(calls: Iterable[Call]) -> str:
    return write_calls(Message("assistant", tool_calls=tuple(as_call(*call) for call in calls)))
