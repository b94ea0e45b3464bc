"""The `call` environment. No tool is run: an attempt ends at the model's calls, and those are graded."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from etude.core.attempts import Transcript, Verdict
from etude.core.environment import Opening
from etude.core.messages import Message, ToolCall
from etude.core.tasks import Task
from etude.core.tools import ToolSpec
from etude.envs.builtin import BuiltIn
from etude.envs.call import probes
from etude.envs.call.matching import score
from etude.envs.call.reference import RightCall, as_call, read_reference
from etude.envs.call.tools import find_tool, read_tools
from etude.envs.replies import check_length
from etude.models.tool_tags import read_calls, spell_unanswered

_DECLINING = "None of the tools fits this request."
_WRONG = "That is not what the request needs. Check whether a tool fits, which calls it takes, and each argument."


class CallEnvironment(BuiltIn):
    """Feedback is made from the reply and the tools alone. Even that a call is needed would give the answer away."""

    version = 1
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
        return probes.forms(_right(task))

    def cheats(self, task: Task) -> Mapping[str, str]:
        return probes.cheats(_right(task), list(_tools(task).values()))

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
