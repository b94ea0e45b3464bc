"""The little that must be read from SQL, or written in it, without running it. SQLite does the real parsing."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence, Set
from dataclasses import dataclass
from itertools import pairwise

from etude.envs.sql.database import Row, Value

_OPAQUE = re.compile(r"""(?P<comment>--[^\n]*|/\*.*?(?:\*/|\Z))|'[^']*'|"[^"]*"|`[^`]*`|\[[^\[\]]*\]""", re.S)
_QUERY = re.compile(r"\s*(select|with|values)\b", re.I)
_ORDER_BY = re.compile(r"\border\s+by\b.*?(?=\blimit\b|;|\Z)", re.I | re.S)
_SORTING = re.compile(r"(?P<start>\border\s+by\b)|[();]|\b(?:limit|rows|range|groups)\b|\Z", re.I)
_LIMIT = re.compile(r"(?:limit\s+(?:(?P<before>\d+)\s*,\s*)?-?\d+(?:\s+offset\s+(?P<after>\d+))?)?[\s;]*", re.I)
_TOKEN = re.compile(
    r"""--[^\n]*|/\*.*?(?:\*/|\Z)|'(?P<text>(?:[^']|'')*+)'|"(?P<either>(?:[^"]|"")*+)"
    |[`\[](?P<quoted>[^`\]]*+)[`\]]
    |(?P<number>-?(?:\d++\.?\d*+|\.\d++)(?:e[-+]?\d++)?)|(?P<word>\w++)|(?P<sign>[<>!=]++)""",
    re.I | re.S | re.VERBOSE,
)
_COMPARING = {"between", "glob", "in", "is", "like", "when"}
_MIRRORED = str.maketrans("<>", "><")


@dataclass(frozen=True, slots=True)
class Ordering:
    head: str
    """The query up to the end of its ORDER BY terms."""
    offset: int | None
    """How many rows it skips. None where LIMIT or OFFSET is an expression."""


@dataclass(frozen=True, slots=True)
class Comparison:
    operator: str
    """A sign such as `>=`, or a word such as `like`."""
    value: Value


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


def names(sql: str) -> set[str]:
    """Its words and quoted names, in lower case. SQLite takes a string for a name too, where it expects one."""
    return {token.text.lower() for token in _tokens(sql)}


def comparisons(sql: str, columns: Set[str]) -> dict[str, list[Comparison]]:
    """The literals that each of `columns` is compared with. It goes by the order of words, and may miss some."""
    found: dict[str, list[Comparison]] = defaultdict(list)
    column, operator, tokens = "", "", _tokens(sql)
    for at, token in enumerate(tokens):
        if token.name in columns:
            column, operator = token.name, ""
        elif token.kind == "sign" or (token.kind == "word" and token.name in _COMPARING):
            operator = token.text.lower()
        elif token.kind in ("text", "either", "number") or token.name == "null":
            if operator and not (operator == "when" and _mirrored(tokens[at + 1 : at + 4], columns)):
                found[column].append(Comparison(operator, _value(token)))
            elif mirrored := _mirrored(tokens[at + 1 : at + 4], columns):
                found[mirrored[0]].append(Comparison(mirrored[1], _value(token)))
        elif token.name not in ("not", "date", "datetime") and (token.name, operator) != ("and", "between"):
            operator = ""
    return found


def equated(sql: str, columns: Set[str]) -> Iterator[tuple[str, str]]:
    """Pairs of `columns` that it joins on, as in `a.x = b.y` and `x IN (SELECT y`."""
    joining = {"=", "==", "in"}
    kept = [text for token in _tokens(sql) if (text := token.text.lower()) in {*columns, *joining, "and", "or", "on"}]
    for (left, sign), right in zip(pairwise(kept), kept[2:], strict=False):
        if sign in joining and left in columns and right in columns:
            yield left, right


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


@dataclass(frozen=True, slots=True)
class _Token:
    kind: str
    text: str

    @property
    def name(self) -> str:
        return self.text.lower() if self.kind in ("word", "quoted", "either") else ""


def _mirrored(following: list[_Token], columns: Set[str]) -> tuple[str, str] | None:
    """The column and operator of a literal that comes first, as in `15 < t.price`."""
    if following and following[0].kind == "sign":
        return next(
            ((one.name, following[0].text.translate(_MIRRORED)) for one in following if one.name in columns), None
        )
    return None


def _tokens(sql: str) -> list[_Token]:
    found = ((one.lastgroup, one[one.lastgroup], one[0][0]) for one in _TOKEN.finditer(sql) if one.lastgroup)
    return [_Token(kind, text.replace(mark * 2, mark) if mark in "'\"" else text) for kind, text, mark in found]


def _value(token: _Token) -> Value:
    if token.kind == "number":
        return int(token.text) if re.fullmatch(r"-?\d{1,18}", token.text) else float(token.text)
    return None if token.kind == "word" else token.text
