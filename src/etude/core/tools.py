"""Tools: what a model is told about one, and the function behind it."""

import inspect
import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from pydantic import TypeAdapter, ValidationError

from etude.core.messages import Message, ToolCall
from etude.core.settings import explain


@dataclass(frozen=True, slots=True)
class ToolSpec:
    name: str
    description: str
    parameters: Mapping[str, Any]
    """A JSON schema."""

    def to_chat(self) -> dict[str, Any]:
        function = {"name": self.name, "description": self.description, "parameters": dict(self.parameters)}
        return {"type": "function", "function": function}


class Tool:
    """A function offered to a model, described by its name, docstring and type annotations."""

    def __init__(self, function: Callable[..., object]) -> None:
        self._call: TypeAdapter[object] = TypeAdapter(function)  # type: ignore[arg-type]
        self.spec = ToolSpec(function.__name__, inspect.getdoc(function) or "", self._call.json_schema())

    def run(self, call: ToolCall) -> str:
        """The text that the model gets back. Bad arguments and a ValueError are told to it; other errors propagate."""
        arguments = call.parsed_arguments()
        if arguments is None:
            return "Error: the arguments are not a JSON object."
        try:
            result = self._call.validate_python(arguments)
        except ValidationError as error:
            return f"Error: {explain(error)}"
        except ValueError as error:
            return f"Error: {error}"
        return result if isinstance(result, str) else json.dumps(result, ensure_ascii=False, default=str)


class Toolbox:
    """The tools of one attempt. Those that are only described have nothing to run."""

    def __init__(self, offered: Iterable[Callable[..., object] | ToolSpec]) -> None:
        tools = [one if isinstance(one, ToolSpec) else Tool(one) for one in offered]
        self.specs = tuple(one if isinstance(one, ToolSpec) else one.spec for one in tools)
        self.runnable = {one.spec.name: one for one in tools if isinstance(one, Tool)}

    def ends_attempt(self, calls: Sequence[ToolCall]) -> bool:
        """Whether a turn with these calls is the model's answer, so that none of them is run."""
        described = {spec.name for spec in self.specs} - self.runnable.keys()
        return not calls or any(call.name in described for call in calls) or bool(described and not self.runnable)

    def answer(self, call: ToolCall) -> Message:
        if call.name in self.runnable:
            return Message("tool", self.runnable[call.name].run(call), call_id=call.id)
        names = ", ".join(spec.name for spec in self.specs) or "none"
        return Message("tool", f"Error: there is no tool named {call.name!r}. The tools are: {names}.", call_id=call.id)
