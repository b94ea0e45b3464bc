"""What a query names, and what it compares its columns with. It goes by the order of words, and may miss some."""

import re
from collections import defaultdict
from collections.abc import Iterator, Set
from dataclasses import dataclass
from itertools import pairwise

from etude.envs.sql.database import Value

_TOKEN = re.compile(
    r"""--[^\n]*|/\*.*?(?:\*/|\Z)|'(?P<text>(?:[^']|'')*+)'|"(?P<either>(?:[^"]|"")*+)"
    |[`\[](?P<quoted>[^`\]]*+)[`\]]
    |(?P<number>-?(?:\d++\.?\d*+|\.\d++)(?:e[-+]?\d++)?)|(?P<word>\w++)|(?P<sign>[<>!=]++)""",
    re.I | re.S | re.VERBOSE,
)
_COMPARING = {"between", "glob", "in", "is", "like", "when"}
_MIRRORED = str.maketrans("<>", "><")


@dataclass(frozen=True, slots=True)
class Comparison:
    operator: str
    """A sign such as `>=`, or a word such as `like`."""
    value: Value


@dataclass(frozen=True, slots=True)
class _Token:
    kind: str
    text: str

    @property
    def name(self) -> str:
        return self.text.lower() if self.kind in ("word", "quoted", "either") else ""


def names(sql: str) -> set[str]:
    """Its words and quoted names, in lower case. SQLite takes a string for a name too, where it expects one."""
    return {token.text.lower() for token in _tokens(sql)}


def comparisons(sql: str, columns: Set[str]) -> dict[str, list[Comparison]]:
    """The literals that each of `columns` is compared with."""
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
