"""Metadata filters: read from JSON, and run as queries over tags. A malformed filter is refused, never dropped.

A tag is a field's hash, a letter for the value's type, and the value in hex digits that sort as the values do. So a
range of values is a range of terms, and nothing that a user wrote reaches tantivy's query parser.
"""

import hashlib
import math
import struct
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Literal, TypeAlias

from tantivy import Index, Occur, Query

from etude.core.errors import InputError

Scalar: TypeAlias = str | int | float | bool | None

TAGS = "tags"
"""The field of the index that holds the tags."""
MAX_DEPTH = 20
MAX_VALUES = 10_000
MAX_BOUND = 200
"""Bytes of a text that `gte` and `lte` compare."""

_ON_ONE = ("eq", "gte", "lte")
_ON_LIST = ("in", "contains_any", "contains_all")
_SHAPES = '{"field": ..., "op": ..., "value": ...}, {"and": [...]}, {"or": [...]} or {"not": ...}'


@dataclass(frozen=True, slots=True)
class Condition:
    field: str
    op: str
    values: tuple[Scalar, ...]


@dataclass(frozen=True, slots=True)
class Junction:
    op: Literal["and", "or", "not"]
    parts: tuple["Filter", ...]


Filter: TypeAlias = Condition | Junction


def parse_filter(filters: object = None, metadata: object = None) -> Filter | None:
    """All of `filters`, and equality with each value in `metadata`. None where neither is given."""
    if not isinstance(metadata, dict | None):
        raise InputError('metadata: an object of fields and values, such as {"team": "billing"}')
    parts: list[Filter] = [_condition(field, "eq", value, "metadata") for field, value in (metadata or {}).items()]
    if filters is not None:
        parts.append(_parse(filters, "filters", MAX_DEPTH))
    if sum(map(_size, parts)) > MAX_VALUES:
        raise InputError(f"filters: more than {MAX_VALUES:,} values. Use fewer")
    return Junction("and", tuple(parts)) if parts else None


def filter_query(index: Index, node: Filter) -> Query:
    if isinstance(node, Condition):
        return _condition_query(index, node)
    parts = [filter_query(index, part) for part in node.parts]
    if node.op == "not":
        return Query.boolean_query([(Occur.Must, Query.all_query()), (Occur.MustNot, parts[0])])
    return Query.boolean_query([(Occur.Must if node.op == "and" else Occur.Should, part) for part in parts])


def tags(metadata: Mapping[str, Any]) -> Iterator[str]:
    """One for each item of a list. A nested object's fields are named with dots."""
    for field, value in metadata.items():
        yield from _tags(field, value)


def tag(field: str, value: Scalar) -> str:
    match value:
        case None | bool():
            return f"{_hash(field)}b{value}"
        case str():
            data = value.encode(errors="replace")
            rest = hashlib.sha256(data).hexdigest()[:32] if len(data) > MAX_BOUND else ""
            return f"{_hash(field)}s{data[:MAX_BOUND].hex()}{rest}"
    nearest = float(_finite(value))
    lost = _finite(value - int(nearest)) if isinstance(value, int) else 0  # 64-bit ids are more exact than a float
    return f"{_hash(field)}n{_sortable(nearest)}{_sortable(lost)}"


def _parse(node: object, place: str, depth_left: int) -> Filter:
    if depth_left == 0:
        raise InputError(f"filters: nested more than {MAX_DEPTH} deep. Flatten them")
    match node:
        case {"field": field, "op": op, "value": value, **rest} if not rest:
            return _condition(field, op, value, place)
        case {"not": part, **rest} if not rest:
            return Junction("not", (_parse(part, f"{place}.not", depth_left - 1),))
        case {"and": parts, **rest} if not rest:
            return Junction("and", _parse_each(parts, f"{place}.and", depth_left - 1))
        case {"or": parts, **rest} if not rest:
            return Junction("or", _parse_each(parts, f"{place}.or", depth_left - 1))
    raise InputError(f"{place}: a filter is {_SHAPES}, with no other key")


def _parse_each(parts: object, place: str, depth_left: int) -> tuple[Filter, ...]:
    if not isinstance(parts, list) or not parts:
        raise InputError(f"{place}: a list of at least one filter")
    return tuple(_parse(part, f"{place}.{index}", depth_left) for index, part in enumerate(parts))


def _condition(field: object, op: object, value: object, place: str) -> Condition:
    if not isinstance(field, str) or not field:
        raise InputError(f"{place}: a field's name is text, and not empty")
    if op not in (*_ON_ONE, *_ON_LIST):
        raise InputError(f"{place}: op is one of {', '.join(_ON_ONE + _ON_LIST)}")
    if (op in _ON_LIST) != isinstance(value, list):
        raise InputError(f"{place}: {op} on {field!r} takes {'a list' if op in _ON_LIST else 'one value, not a list'}")
    values = tuple(_scalar(item, place) for item in (value if isinstance(value, list) else [value]))
    if op == "contains_all" and not values:
        raise InputError(f"{place}: contains_all on {field!r} takes at least one value")
    if op in ("gte", "lte") and not _is_bound(value):
        raise InputError(f"{place}: {op} on {field!r} takes a number, or text of at most {MAX_BOUND} bytes")
    return Condition(field, str(op), values)


def _scalar(value: object, place: str) -> Scalar:
    if isinstance(value, str | int | None) or (isinstance(value, float) and math.isfinite(value)):
        return value
    raise InputError(f"{place}: a value is text, a finite number, true, false or null")


def _is_bound(value: object) -> bool:
    if isinstance(value, str):
        return len(value.encode(errors="replace")) <= MAX_BOUND
    return type(value) in (int, float)


def _size(node: Filter) -> int:
    return max(len(node.values), 1) if isinstance(node, Condition) else sum(map(_size, node.parts))


def _condition_query(index: Index, condition: Condition) -> Query:
    terms = [tag(condition.field, value) for value in condition.values]
    if condition.op == "contains_all":
        return Query.boolean_query([(Occur.Must, Query.term_set_query(index.schema, TAGS, [term])) for term in terms])
    if condition.op not in ("gte", "lte"):
        return Query.term_set_query(index.schema, TAGS, terms)
    same_type = terms[0][: len(_hash(condition.field)) + 1]
    low, high = (terms[0], f"{same_type}z") if condition.op == "gte" else (same_type, terms[0])
    return index.parse_query(f"{TAGS}:[{low} TO {high}]")  # `Query.range_query` takes no text


def _tags(field: str, value: Any) -> Iterator[str]:
    if isinstance(value, dict):
        for name, item in value.items():
            yield from _tags(f"{field}.{name}", item)
    elif isinstance(value, list):
        for item in value:
            yield from _tags(field, item)
    else:
        yield tag(field, value)


@lru_cache(maxsize=1024)
def _hash(field: str) -> str:
    return hashlib.sha256(field.encode(errors="replace")).hexdigest()[:16]


def _finite(number: float) -> float:
    return max(-sys.float_info.max, min(number, sys.float_info.max))


def _sortable(number: float) -> str:
    (bits,) = struct.unpack(">Q", struct.pack(">d", number + 0.0))  # adding zero makes -0.0 equal to 0.0
    return f"{bits ^ (2**64 - 1 if number < 0 else 2**63):016x}"
