"""The tools of one attempt: what the model is told of each, and what it gets back from a call."""

import asyncio
import inspect
import json
import operator
import typing
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce, wraps
from types import UnionType
from typing import Annotated, Any, Literal, NotRequired, Required, Self, get_args, get_origin, get_type_hints

import typing_extensions
from pydantic import TypeAdapter, ValidationError
from pydantic_core import to_jsonable_python

from etude.core.messages import Message, ToolCall, ToolSpec
from etude.core.settings import explain
from etude.net.event_loops import awaited, begun

_DEFINITION = "#/$defs/"


@dataclass(frozen=True, slots=True)
class Tool:
    spec: ToolSpec
    invoke: Callable[[dict[str, Any]], object]
    """Takes a call's arguments. Its result may have to be awaited."""

    @classmethod
    def of(cls, function: Callable[..., object]) -> Self:
        """Described by its name, docstring and type annotations."""
        call: TypeAdapter[object] = TypeAdapter(_for_pydantic(function))  # type: ignore[arg-type]
        schema = call.json_schema()
        return cls(ToolSpec(function.__name__, inspect.getdoc(function) or "", _inlined(schema)), call.validate_python)

    def run(self, call: ToolCall) -> str:
        """The text that the model gets back. Bad arguments and a ValueError are told to it; other errors propagate."""
        try:
            return _text(awaited(self._begin(call)))
        except ValueError as error:
            return _complaint(error)

    async def run_async(self, call: ToolCall) -> str:
        """Likewise. An `async def` holds no thread while it waits."""
        try:
            result = await asyncio.to_thread(self._begin, call)
            return _text(await asyncio.wrap_future(begun(result)) if inspect.isawaitable(result) else result)
        except ValueError as error:
            return _complaint(error)

    def _begin(self, call: ToolCall) -> object:
        if (arguments := call.parsed_arguments()) is None:
            raise ValueError("the arguments are not a JSON object.")
        return self.invoke(arguments)


class Toolbox:
    """Those that are only described have nothing to run."""

    def __init__(self, offered: Iterable[Any]) -> None:
        tools = [one if isinstance(one, ToolSpec | Tool) else Tool.of(one) for one in offered]
        self.specs = tuple(one if isinstance(one, ToolSpec) else one.spec for one in tools)
        self.runnable = {one.spec.name: one for one in tools if isinstance(one, Tool)}

    def ends_attempt(self, calls: Sequence[ToolCall]) -> bool:
        """Whether a turn with these calls is the model's answer, so that none of them is run."""
        described = {spec.name for spec in self.specs} - self.runnable.keys()
        return not calls or any(call.name in described for call in calls) or bool(described and not self.runnable)

    def answer(self, call: ToolCall) -> Message:
        tool = self.runnable.get(call.name)
        return Message("tool", tool.run(call) if tool else self._unknown(call), call_id=call.id)

    async def answer_async(self, call: ToolCall) -> Message:
        tool = self.runnable.get(call.name)
        return Message("tool", await tool.run_async(call) if tool else self._unknown(call), call_id=call.id)

    def _unknown(self, call: ToolCall) -> str:
        names = ", ".join(spec.name for spec in self.specs) or "none"
        return f"Error: there is no tool named {call.name!r}. The tools are: {names}."


def _text(result: object) -> str:
    def plain(value: object) -> object:
        return to_jsonable_python(value, fallback=str) if hasattr(value, "model_dump") else str(value)

    return result if isinstance(result, str) else json.dumps(result, ensure_ascii=False, default=plain)


def _complaint(error: ValueError) -> str:
    return f"Error: {explain(error) if isinstance(error, ValidationError) else error}"


def _for_pydantic(function: Callable[..., object]) -> Callable[..., object]:
    """Before Python 3.12, pydantic takes only the TypedDict of `typing_extensions`."""

    @wraps(function)
    def call(*given: object, **named: object) -> object:
        return function(*given, **named)

    hints = get_type_hints(function, include_extras=True) if inspect.isroutine(function) else {}
    changed = {name: _backported(hint) for name, hint in hints.items() if name != "return"}
    if changed.items() <= hints.items():
        return function
    call.__annotations__ = changed
    return call


def _backported(hint: Any) -> Any:
    if typing.is_typeddict(hint):
        fields = {
            name: (Required if name in hint.__required_keys__ else NotRequired)[_backported(one)]
            for name, one in get_type_hints(hint).items()
        }
        made = typing_extensions.TypedDict(hint.__name__, fields)  # type: ignore[misc]
        made.__doc__ = hint.__doc__
        return made
    origin, parts = get_origin(hint), get_args(hint)
    if origin in (None, Literal) or (changed := tuple(map(_backported, parts))) == parts:
        return hint
    return (
        reduce(operator.or_, changed)
        if origin is UnionType
        else (Annotated if origin is Annotated else origin)[changed]
    )


def _inlined(schema: Mapping[str, Any]) -> Mapping[str, Any]:
    """Without references, which many chat templates drop. A schema that refers to itself has to keep them."""

    def resolved(part: Any, within: tuple[str, ...]) -> Any:
        if isinstance(part, list):
            return [resolved(one, within) for one in part]
        if not isinstance(part, dict):
            return part
        own = {key: resolved(one, within) for key, one in part.items() if key not in ("$defs", "$ref")}
        if "$ref" not in part:
            return own
        if (name := part["$ref"].removeprefix(_DEFINITION)) in within:
            raise RecursionError
        return resolved(schema["$defs"][name], (*within, name)) | own

    try:
        return dict(resolved(dict(schema), ()))
    except RecursionError:
        return schema
