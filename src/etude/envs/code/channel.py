"""The line between the tests and the solution. Only plain values cross it, each rebuilt with its type.

So no object of the solution's, and no method of one, ever reaches the tests. A list, set or dict that the tests gave
to the function comes back as its place among the `containers` of the arguments.
"""

import json
import os
from collections import Counter, OrderedDict, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

TOO_DEEP = "too deep"

_MAX_MESSAGE = 64 << 20

_SIZE_BYTES = 8
_PIPE_BYTES = 1 << 16
_COLLECTIONS: dict[type, str] = {list: "list", tuple: "tuple", set: "set", frozenset: "frozenset"}
_BUILDERS: dict[str, Callable[[Any, Sequence[Any]], object]] = {
    "list": lambda items, given: [_decode(item, given) for item in items],
    "tuple": lambda items, given: tuple(_decode(item, given) for item in items),
    "set": lambda items, given: {_decode(item, given) for item in items},
    "frozenset": lambda items, given: frozenset(_decode(item, given) for item in items),
    "dict": lambda pairs, given: {_decode(key, given): _decode(item, given) for key, item in pairs},
    "int": lambda digits, _: int(digits, 16),
    "bytes": lambda digits, _: bytes.fromhex(digits),
    "complex": lambda parts, _: complex(*parts),
    "given": lambda place, given: given[place],
}


class NotPlainError(Exception):
    """Its argument is the name of the type."""


class Channel:
    """Takes over standard input and output. After that, input is empty and `print` goes to standard error.

    It uses bare descriptors, since making Python's file objects is a tenth of a new process's whole cost.
    """

    def __init__(self) -> None:
        self._in, self._out = os.dup(0), os.dup(1)
        os.dup2(empty := os.open(os.devnull, os.O_RDONLY), 0)
        os.close(empty)
        os.dup2(2, 1)

    def close(self) -> None:
        os.close(self._in)
        os.close(self._out)

    def send(self, message: bytes) -> None:
        rest = len(message).to_bytes(_SIZE_BYTES) + message
        while rest:
            rest = rest[os.write(self._out, rest) :]

    def receive(self) -> bytes:
        """Raises EOFError if the other side has ended, and ValueError if what comes is too long."""
        if (size := int.from_bytes(self._read(_SIZE_BYTES))) > _MAX_MESSAGE:
            raise ValueError
        return self._read(size)

    def _read(self, size: int) -> bytes:
        parts = []
        while size:
            if not (part := os.read(self._in, min(size, _PIPE_BYTES))):
                raise EOFError
            parts.append(part)
            size -= len(part)
        return b"".join(parts)


def containers(values: Iterable[Any]) -> Iterator[Any]:
    """All that can change in plain values, in an order that is the same for their copies."""
    for value in values:
        if isinstance(value, list | set | dict):
            yield value
        if isinstance(value, list | tuple | dict):
            yield from containers(value.values() if isinstance(value, dict) else value)


def pack(*values: object, given: Mapping[int, int] | None = None) -> bytes:
    """`given` has the places of containers, by their ids. Raises NotPlainError."""
    try:
        return json.dumps(_encode(values, given or {})).encode()
    except RecursionError:
        raise NotPlainError(TOO_DEEP) from None


def unpack(message: bytes, given: Sequence[Any] = ()) -> object:
    """Safe on any bytes, unlike pickle and marshal. Raises ValueError for what `pack` did not make."""
    try:
        return _decode(json.loads(message), given)
    except (TypeError, LookupError, RecursionError, OverflowError) as error:
        raise ValueError from error


def _encode(value: Any, given: Mapping[int, int]) -> object:
    """As JSON. Types must match exactly: a subclass is how an object comes to equal everything."""
    kind = type(value)
    if value is None or kind in (bool, float, str) or (kind is int and value.bit_length() < 64):
        return value
    if id(value) in given:
        return ["given", given[id(value)]]
    if kind in _COLLECTIONS:
        return [_COLLECTIONS[kind], [_encode(item, given) for item in value]]
    if kind in (dict, Counter, defaultdict, OrderedDict):
        return ["dict", [[_encode(key, given), _encode(item, given)] for key, item in value.items()]]
    if kind is int:
        return ["int", hex(value)]  # Python refuses to print long ones in decimal
    if kind is bytes:
        return ["bytes", value.hex()]
    if kind is complex:
        return ["complex", [value.real, value.imag]]
    return _encode(_as_plain(value), given)


def _decode(data: Any, given: Sequence[Any]) -> object:
    if isinstance(data, list | dict):
        kind, content = data
        return _BUILDERS[kind](content, given)
    return data


def _as_plain(value: Any) -> object:
    """For a named tuple, and for one number of NumPy's."""
    kind: Any = type(value)
    if isinstance(value, tuple) and hasattr(kind, "_fields") and kind.__eq__ is tuple.__eq__:
        return tuple(value)
    if kind.__module__ == "numpy" and getattr(value, "ndim", None) == 0:
        return value.item()
    raise NotPlainError(kind.__name__)
