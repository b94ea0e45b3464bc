"""A digest of what a Python function does, which needs no source file and is equal in every process.

It covers the code, the defaults, the closure, and the globals that the code names, and so on through the user's own
functions, classes and modules. It leaves out where the code stands, the insides of installed libraries and of their
objects, such as a client or a model, and state: what the code itself adds to, such as a cache or a count of calls.
"""

import dataclasses
import datetime
import dis
import functools
import importlib.util
import numbers
import sys
import sysconfig
from collections import deque
from collections.abc import Iterator, Mapping, Set
from contextlib import suppress
from enum import Enum
from itertools import pairwise
from pathlib import Path, PurePath
from types import BuiltinMethodType, CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

from pydantic import BaseModel

from etude.core.hashing import digest
from etude.files.cache import source_digest

_SPELLED_OUT = (type(None), str, bytes, numbers.Number, range, slice, PurePath, datetime.date, datetime.timedelta)
_ADDERS = {"append", "appendleft", "extend", "add", "update", "setdefault"}
_LOADS_GLOBAL = ("LOAD_GLOBAL", "LOAD_NAME")
_LOADS_ATTRIBUTE = ("LOAD_ATTR", "LOAD_METHOD")


def function_digest(function: object) -> str:
    """Runs none of the function. It changes with Python's minor version, as the bytecode does."""
    first = _Walk(set())
    first.describe(function)
    return digest(_Walk(first.written).describe(function))


class _Walk:
    """Turns values into JSON. `state` has the variables to leave out, and attributes with a dot before their names."""

    def __init__(self, state: Set[str]) -> None:
        self._state = state
        self.written: set[str] = set()
        self._met: dict[int, tuple[int, object]] = {}
        self._inside: list[int] = []

    def describe(self, value: Any, used: Set[str] = frozenset()) -> object:
        """`used` has the names in the code that refers to the value, which tell what it takes from a module."""
        if isinstance(value, _SPELLED_OUT):
            return repr(value)
        if id(value) in self._inside:
            return "itself"
        if isinstance(value, FunctionType | type):
            if id(value) in self._met:
                return self._met[id(value)][0]
            self._met[id(value)] = len(self._met), value
        self._inside.append(id(value))
        try:
            return [_kind(value), self._content(value, used)]
        finally:
            self._inside.pop()

    def _content(self, value: Any, used: Set[str]) -> object:
        match value:
            case FunctionType():
                return self._function(value)
            case CodeType():
                return self._code(value)
            case type():
                return self._class(value)
            case ModuleType():
                own = not _is_installed(getattr(value, "__file__", None) or "<frozen>")
                taken = {name: item for name, item in vars(value).items() if own and name in used}
                return [value.__name__, self._variables(taken, ".", used)]
            case staticmethod() | classmethod():
                return self.describe(value.__func__)
            case MethodType():
                return self.describe([value.__func__, value.__self__])
            case BuiltinMethodType():
                return [value.__qualname__, self.describe(value.__self__)]
            case functools.partial():
                return self.describe([value.func, value.args, value.keywords])
            case property() | functools.cached_property():
                return self.describe(value.fget if isinstance(value, property) else value.func)
        return self._data(value)

    def _data(self, value: Any) -> object:
        kind = type(value)
        match value:
            case Mapping() if kind.__module__ != "os":  # the environment's variables differ in each process
                return [[self.describe(key), self.describe(item)] for key, item in value.items()]
            case Set():
                return sorted(digest(_Walk(self._state).describe(item)) for item in value)
            case list() | tuple() | deque():
                return [self.describe(item) for item in value]
            case Enum():
                return [value.name, self.describe(value.value)]
        if kind.__name__ == "Pattern":
            return [repr(value.pattern), int(value.flags)]
        if kind.__module__.partition(".")[0] in ("numpy", "pandas"):
            plain = getattr(value, "to_dict", None) or getattr(value, "tolist", None)
            return self.describe(plain()) if plain else getattr(value, "__name__", None)
        if _is_own(kind) or dataclasses.is_dataclass(value) or isinstance(value, SimpleNamespace | BaseModel):
            return [self.describe(kind), self._variables(_attributes(value), ".")]
        return self.describe(value.__wrapped__) if "__wrapped__" in dir(value) else None

    def _function(self, function: FunctionType) -> object:
        code, closure = function.__code__, {}
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            with suppress(ValueError):  # it has no value yet
                closure[name] = cell.cell_contents
        if _is_installed(code.co_filename) or function.__globals__.get("__name__", "").startswith("etude."):
            self.written.update(_written(code, set(closure)))
            return [function.__module__, code.co_qualname, self._variables(closure)]

        positional = reversed(code.co_varnames[: code.co_argcount])
        defaults = dict(zip(positional, reversed(function.__defaults__ or ()), strict=False))
        defaults |= function.__kwdefaults__ or {}
        steps = [step for inner in _nested(code) for step in dis.get_instructions(inner)]
        if code.co_name not in ("__init__", "__post_init__"):
            self.written.update(_written(code, {*closure, *defaults}))
        named = {step.argval for step in steps if step.opname in _LOADS_GLOBAL} - {"__name__"}
        known = {name: function.__globals__[name] for name in named if name in function.__globals__}
        used = {name for inner in _nested(code) for name in inner.co_names}
        imported = sorted({step.argval for step in steps if step.opname == "IMPORT_NAME"})
        values = (defaults, closure, known)
        return [self._code(code), [self._variables(one, "", used) for one in values], list(map(_own_source, imported))]

    def _code(self, code: CodeType) -> object:
        counts = (code.co_argcount, code.co_posonlyargcount, code.co_kwonlyargcount)
        names = (code.co_names, code.co_varnames, code.co_freevars)
        return [code.co_code.hex(), code.co_exceptiontable.hex(), counts, names, self.describe(code.co_consts)]

    def _class(self, kind: type) -> object:
        if not _is_own(kind):
            return [kind.__module__, kind.__qualname__]
        members = {
            name: one for name, one in vars(kind).items() if not name.startswith("__") or isinstance(one, FunctionType)
        }
        return [self.describe(kind.__bases__), self._variables(members, ".")]

    def _variables(self, values: Mapping[str, Any], prefix: str = "", used: Set[str] = frozenset()) -> object:
        kept = (name for name in sorted(values) if prefix + name not in self._state or _is_code(values[name]))
        return {name: self.describe(values[name], used) for name in kept}


def _written(code: CodeType, outer: Set[str]) -> Iterator[str]:
    """The globals, attributes and `outer` variables that the code assigns to, counts up, or puts items into."""
    for inner in _nested(code):
        loaded: dict[object, str | None] = {}  # the last variable of the expression that starts at each place
        for before, step in pairwise(dis.get_instructions(inner)):
            if before.opname.startswith("LOAD_") and before.opname != "LOAD_CONST":
                loaded[_start(before)] = _variable(before, outer)
            name = None
            if step.opname == "STORE_GLOBAL" or (step.opname == "STORE_DEREF" and step.argval in outer):
                name = step.argval
            elif step.opname in _LOADS_ATTRIBUTE and step.argval in _ADDERS:
                name = _variable(before, outer)
            elif step.opname == "STORE_SUBSCR":
                name = loaded.get(_start(step))
            elif step.opname == "STORE_ATTR" and loaded.get(_start(step)) == f".{step.argval}":
                name = f".{step.argval}"
            if name:
                yield name


def _variable(step: dis.Instruction, outer: Set[str]) -> str | None:
    if step.opname in _LOADS_ATTRIBUTE:
        return f".{step.argval}"
    is_outer = step.opname.startswith(("LOAD_DEREF", "LOAD_FAST")) and step.argval in outer
    return step.argval if step.opname in _LOADS_GLOBAL or is_outer else None


def _start(step: dis.Instruction) -> object:
    """Its place in the source. Under `-X no_debug_ranges` it has none, and equals no other."""
    place = step.positions
    return (place.lineno, place.col_offset) if place and place.col_offset is not None else step.offset


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


def _attributes(value: object) -> dict[str, Any]:
    """Without what a `cached_property` has put there."""
    kinds = type(value).__mro__
    slots = {name: getattr(value, name, None) for kind in kinds for name in vars(kind).get("__slots__", ())}
    cached = {name for kind in kinds for name, one in vars(kind).items() if isinstance(one, functools.cached_property)}
    held = slots | getattr(value, "__dict__", {})
    return {name: item for name, item in held.items() if name not in cached and not name.startswith("__")}


def _kind(value: object) -> str:
    return type(value).__qualname__


def _is_code(value: object) -> bool:
    """`np.add(...)` and `helpers.update(...)` look as if they added to something."""
    return isinstance(value, ModuleType | FunctionType | type)


def _is_own(kind: type) -> bool:
    """A class that `exec` made claims to be built in."""
    module = sys.modules.get(kind.__module__)
    if module is None or kind.__module__ == "__main__":
        return True
    if kind.__module__ == "builtins":
        return "__dict__" in vars(kind) and not hasattr(module, kind.__name__) and "__weakref__" in vars(kind)
    return not (kind.__module__.startswith("etude.") or _is_installed(getattr(module, "__file__", None) or "<frozen>"))


def _is_installed(file: str) -> bool:
    path = Path(file)
    packaged = not {"site-packages", "dist-packages"}.isdisjoint(path.parts)
    return packaged or file.startswith("<frozen") or path.is_relative_to(sysconfig.get_path("stdlib"))


def _own_source(module: str) -> str | None:
    """Of a module that is imported inside a function, and so may not be loaded yet."""
    with suppress(ImportError, ValueError, OSError):
        spec = importlib.util.find_spec(name := module.partition(".")[0])
        if spec and spec.has_location and spec.origin and name != "etude" and not _is_installed(spec.origin):
            folders = spec.submodule_search_locations or ()
            files = sorted(file for folder in folders for file in Path(folder).rglob("*.py")) or [Path(spec.origin)]
            return digest([source_digest(file) for file in files])
    return None
