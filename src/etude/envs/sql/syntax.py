"""The little that must be read from SQL, or written in it, without running it. SQLite does the real parsing."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from etude.envs.sql.database import Row, Value

_OPAQUE = re.compile(r"""(?P<comment>--[^\n]*|/\*.*?(?:\*/|\Z))|'[^']*'|"[^"]*"|`[^`]*`|\[[^\[\]]*\]""", re.S)
_QUERY = re.compile(r"\s*(select|with|values)\b", re.I)
_ORDER_BY = re.compile(r"\border\s+by\b.*?(?=\blimit\b|;|\Z)", re.I | re.S)
_SORTING = re.compile(r"(?P<start>\border\s+by\b)|[();]|\b(?:limit|rows|range|groups)\b|\Z", re.I)
_LIMIT = re.compile(r"(?:limit\s+(?:(?P<before>\d+)\s*,\s*)?-?\d+(?:\s+offset\s+(?P<after>\d+))?)?[\s;]*", re.I)


@dataclass(frozen=True, slots=True)
class Ordering:
    head: str
    """The query up to the end of its ORDER BY terms."""
    offset: int | None
    """How many rows it skips. None where LIMIT or OFFSET is an expression."""


def is_query(sql: str) -> bool:
    return _QUERY.match(mask(sql)) is not None


def is_blank(sql: str) -> bool:
    return not mask(sql).replace(";", "").strip()


def ordering(sql: str) -> Ordering | None:
    """None unless the outermost query has an ORDER BY."""
    outer = _outermost(mask(sql))
    if not (terms := _ORDER_BY.search(outer)):
        return None
    limit = _LIMIT.fullmatch(outer, terms.end())
    return Ordering(sql[: terms.end()], int(limit["before"] or limit["after"] or 0) if limit else None)


def with_last_sort_key(sql: str, key: str) -> str:
    """Adds the key to each ORDER BY, in subqueries and windows too."""
    depth, open_at, ends = 0, list[int](), []
    for found in _SORTING.finditer(mask(sql)):
        if found["start"]:
            open_at.append(depth)
        elif found[0] != "(" and open_at[-1:] == [depth]:
            open_at.pop()
            ends.append(found.start())
        depth += (found[0] == "(") - (found[0] == ")")
    return f"\n, {key} ".join(sql[start:end] for start, end in zip([0, *ends], [*ends, None], strict=True))


def spell_rows(rows: Sequence[Row]) -> str:
    """A query that returns them, and reads nothing."""
    values = ", ".join(f"({', '.join(map(_literal, row))})" for row in rows)
    return f"VALUES {values}" if rows else "SELECT NULL WHERE 0"


def quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def mask(sql: str) -> str:
    """Blank out comments, strings and quoted names, keeping every position."""
    return _OPAQUE.sub(lambda found: (" " if found["comment"] else "?") * len(found[0]), sql)


def _outermost(masked: str) -> str:
    """Blank out all that is in parentheses, keeping every position."""
    kept, depth = [], 0
    for character in masked:
        depth += character == "("
        kept.append("?" if depth else character)
        depth -= character == ")"
    return "".join(kept)


def _literal(value: Value) -> str:
    match value:
        case None:
            return "NULL"
        case bytes():
            return f"x'{value.hex()}'"
        case str():
            return f"CAST({_literal(value.encode(errors='surrogateescape'))} AS TEXT)"
    return repr(value).replace("inf", "9e999")
