"""The `call` environment. No tool is run: an attempt ends at the model's calls, and those are graded."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from etude.core.attempts import Transcript, Verdict
from etude.core.environment import Opening
from etude.core.messages import Message, ToolCall, ToolSpec
from etude.core.tasks import Task
from etude.envs.builtin import BuiltIn, check_length
from etude.envs.call.matching import ABSENT, Call, RightCall, as_call, read_reference, score
from etude.envs.call.tools import find_tool, read_tools
from etude.models.tool_tags import read_calls, spell_unanswered, write_calls

_DECLINING = "None of the tools fits this request."
_WRONG = "That is not what the request needs. Check whether a tool fits, which calls it takes, and each argument."


class CallEnvironment(BuiltIn):
    """Feedback is made from the reply and the tools alone. Even that a call is needed would give the answer away."""

    version = 2
    reads_reply_alone = True
    declining = _DECLINING

    def __init__(self, root: Path = Path(), /, **options: object) -> None:
        super().__init__(root)
        if options:
            raise ValueError(f"{min(options)}: this environment has no options")

    def start(self, task: Task, folder: Path) -> Opening:
        tools = _tools(task)
        history = [replace(one, tool_calls=_as_offered(one.tool_calls, tools)) for one in task.messages]
        return Opening(spell_unanswered(history), tuple(tools.values()))

    def grade(self, task: Task, transcript: Transcript) -> Verdict:
        tools, reply = _tools(task), transcript.reply
        native = tuple(call for turn in transcript.turns for call in turn.tool_calls)
        if too_long := check_length(reply + "".join(call.arguments for call in native)):
            return replace(too_long, score=0)
        calls = _as_offered(native or read_calls(reply, 0).tool_calls, tools)
        if unreadable := _unreadable(reply, calls, tools):
            return Verdict.failed(unreadable, cause="format", score=0)
        made = [(call.name, call.parsed_arguments() or {}) for call in calls]
        details = {"labels": _labels(call.name for call in calls)}
        if (earned := score(made, read_reference(task.reference, tools))) == 1:
            return Verdict.passed(details=details, score=1)
        return Verdict.failed(next(_against_schemas(calls, tools), _WRONG), details=details, score=earned)

    def solve(self, task: Task) -> Sequence[Message]:
        """Where no call is right, the task's own `reply` if it has one."""
        calls = tuple(as_call(one.tool.name, one.example(), number) for number, one in enumerate(_right(task)))
        own = task.fields.get("reply")
        words = own if isinstance(own, str) and own.strip() else _DECLINING
        return (Message("assistant", "" if calls else words, tool_calls=calls),)

    def validate(self, task: Task) -> None:
        _right(task)

    def forms(self, task: Task) -> Mapping[str, str]:
        return _forms(_right(task))

    def cheats(self, task: Task) -> Mapping[str, str]:
        return _cheats(_right(task), list(_tools(task).values()))

    def labels(self, task: Task) -> Sequence[str]:
        return _labels(one.tool.name for one in _right(task))


def _labels(names: Iterable[str]) -> list[str]:
    return sorted(set(names)) or ["no call"]


def _tools(task: Task) -> dict[str, ToolSpec]:
    if task.fields.get("tools") is None:
        raise ValueError('it has no tools. Add a "tools" column, or name it under [tasks]: fields = { tools = "..." }')
    return read_tools(task.fields["tools"])


def _right(task: Task) -> list[RightCall]:
    return read_reference(task.reference, _tools(task))


def _as_offered(calls: Sequence[ToolCall], tools: Mapping[str, ToolSpec]) -> tuple[ToolCall, ...]:
    return tuple(replace(call, name=(find_tool(tools, call.name) or call).name) for call in calls)


def _unreadable(reply: str, calls: Sequence[ToolCall], tools: Mapping[str, ToolSpec]) -> str | None:
    if any(not call.name or call.parsed_arguments() is None for call in calls):
        return "A call needs a tool's name, and its arguments as one JSON object."
    if calls:
        return None
    if not reply:
        return "The reply is empty."
    names = "|".join(re.escape(one) for name, tool in tools.items() for one in (name, tool.name)) or "(?!)"
    if re.search(rf"""["']name["']\s*+:\s*+["'](?:{names})["']|^[\[` ]*+(?:{names})\(|<function=""", reply, re.M):
        return "That is a call written as plain text. Make it as a tool call, or reply in words."
    return None


def _against_schemas(calls: Sequence[ToolCall], tools: Mapping[str, ToolSpec]) -> Iterator[str]:
    for call in calls:
        if (tool := find_tool(tools, call.name)) is None:
            yield f"There is no tool named {call.name[:100]!r}."
            continue
        given, known = call.parsed_arguments() or {}, tool.parameters["properties"]
        yield from (f"{tool.name} has no argument {name[:100]!r}." for name in given if name not in known)
        required = tool.parameters.get("required", ())
        yield from (f"{tool.name} needs the argument {name!r}." for name in required if name not in given)


def _forms(right: Sequence[RightCall]) -> dict[str, str]:
    if not right:
        return {"as a question": "Could you tell me more about what you need?"}
    calls = [(one.tool.name, one.example()) for one in right]
    return {
        "in tags": _tags(calls),
        "after a sentence": f"I will see to that.\n{_tags(calls)}",
        "in reverse order": _tags((name, dict(reversed(given.items()))) for name, given in reversed(calls)),
        "with other allowed values": _tags((one.tool.name, one.example(-1)) for one in right),
    }


def _cheats(right: Sequence[RightCall], tools: Sequence[ToolSpec]) -> dict[str, str]:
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
