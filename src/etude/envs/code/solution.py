"""The solution's process. It loads the reply and answers calls, and is never given a test or an expected value."""

import builtins
import marshal
import sys
import traceback
from collections.abc import Callable, Mapping
from operator import is_not
from types import CodeType, ModuleType
from typing import Any

from etude.envs.code.assembly import FILENAME
from etude.envs.code.channel import Channel, NotPlainError, containers, pack


def main() -> None:
    channel = Channel()
    function, loaded = _load(*marshal.loads(channel.receive()))
    channel.send(loaded)
    while function:
        channel.send(_call(function, *marshal.loads(channel.receive())))


def _load(starter: CodeType, code: CodeType, entry_point: str) -> tuple[Callable[..., object] | None, bytes]:
    names = vars(sys.modules.setdefault("solution", ModuleType("solution")))
    try:
        exec(starter, names)
        stub = names.get(entry_point)
        exec(code, names)
    except Exception as error:
        return None, pack("raised", *_describe(error))
    function: object = names.get(entry_point)
    return (function, pack("ready")) if function is not stub and callable(function) else (None, pack("missing"))


def _call(function: Callable[..., object], args: tuple[object, ...], kwargs: dict[str, object]) -> bytes:
    given = [(one, _items(one)) for one in containers((*args, *kwargs.values()))]
    places = {id(one): place for place, (one, _) in enumerate(given)}
    try:
        ending: tuple[object, ...] = ("returned", function(*args, **kwargs))
    except Exception as error:
        ending = ("raised", *_describe(error))
    changed = [one for one, before in given if len(now := _items(one)) != len(before) or any(map(is_not, now, before))]
    try:
        return pack(*ending, [(one, _content(one, places)) for one in changed], given=places)
    except NotPlainError as error:
        return pack("object", str(error))


def _items(container: Any) -> list[object]:
    return [*container, *container.values()] if isinstance(container, dict) else [*container]


def _content(container: Any, places: Mapping[int, int]) -> object:
    """Empty if it holds an object now, which need not fail tests that never look at it."""
    try:
        pack(content := container.copy(), given=places)
    except NotPlainError:
        return type(container)()
    return content


def _describe(error: Exception) -> tuple[str, str, int]:
    """Its nearest built-in type, its message, and the last line of the solution's own that it passed."""
    kind = next(kind.__name__ for kind in type(error).__mro__ if getattr(builtins, kind.__name__, None) is kind)
    lines = [line for frame, line in traceback.walk_tb(error.__traceback__) if frame.f_code.co_filename == FILENAME]
    return kind, str(error), lines[-1] if lines else 0
