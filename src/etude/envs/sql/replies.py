"""The query that a reply gives as its answer: bare, fenced, inline or amid prose."""

import re
from collections.abc import Iterator
from enum import IntEnum
from itertools import islice

from etude.envs.code_blocks import Offer, among_prose, split_at_fences, standing
from etude.envs.sql.database import check_syntax
from etude.envs.sql.syntax import is_query, mask

_MOST = 200
"""Queries in one stretch of prose, and places where one may end."""
_LONGEST = 20_000
"""Characters of a query amid prose."""

_WRITE = r"INSERT\s+INTO|DELETE\s+FROM|UPDATE\s+\w+\s+SET|(?:CREATE|DROP|ALTER)\s+(?:TABLE|VIEW|INDEX)"
_START = re.compile(rf"\b(?:(?i:select\b|with\s+(?:recursive\s+)?\w+\s*(?:\([\w\s,]*+\)\s*)?as\s*\()|{_WRITE})")
_NEXT_STATEMENT = re.compile(rf"\s*+(?:{_START.pattern}|values\s*\(|pragma\s|attach\s)", re.I)
_END = re.compile(
    r"""\n|[.:!?](?=\s|\Z)|\*\*|</|[`"”](?!\w)|\s[\u2013\u2014]
    |,?[ ](?=(?:to|which|because|since|so|will|would|should|gives|returns|lists|instead|but|does)\b)""",
    re.VERBOSE,
)
_MORE_SQL = re.compile(
    r"""[\s,]*+(?:[A-Z]{2,}+\b(?!:)|(?:from|where|and|or|on|join|left|inner|having|limit|union|except|intersect)\b
    |(?i:(?:order|group)\s+by\b)|[)=])""",
    re.VERBOSE,
)
_MAY_GO_ON = re.compile(r"\n(?!\s*\n|[A-Z][a-z])")
_SET_OFF = re.compile(r"""(?:\A|[\n:`*>"“])[ \t]*+\Z""")
_FROM = re.compile(r"\bfrom\b", re.I)


class _Form(IntEnum):
    """How plainly a piece is meant as a query."""

    FRAGMENT = 0
    IN_PROSE = 1
    FENCED = 2


def find_query(reply: str) -> str:
    """The last query that the reply stands by. Without any, its first block or all of it, for SQLite to refuse.

    One that is less plainly a query than the one before it, or that quotes a part of it, counts only as a correction.
    """
    if _is_sql(reply):
        return reply
    parts = split_at_fences(reply)
    if not (forms := _offers(parts)):
        return next(filter(None, parts[1::2]), reply)
    chosen, *later = standing([offer for offer, form in forms.items() if form > _Form.FRAGMENT] or [*forms])
    for offer in later:
        if offer.replaces or (forms[offer] >= forms[chosen] and not _quotes(offer.text, forms[offer], chosen.text)):
            chosen = offer
    return chosen.text


def _is_sql(text: str) -> bool:
    """It is one statement, or several with no prose between them."""
    first, _, rest = (masked := mask(text)).partition(";")
    if check_syntax(text[: len(first)]) != "whole" or "\n```" in text:
        return False
    return (
        not rest.replace(";", "").strip() or _NEXT_STATEMENT.match(text, len(masked) - len(rest.lstrip())) is not None
    )


def _offers(parts: list[str]) -> dict[Offer, _Form]:
    pieces, forms = [""], []
    for at, part in enumerate(parts):
        if at % 2 and is_query(part):
            pieces += [part if _is_sql(part) else _without_output(part), ""]
            forms.append(_Form.FENCED)
            continue
        done = 0
        for start, end, form in _in_prose(part):
            pieces[-1] += part[done:start].rstrip("`")
            pieces += [part[start:end], ""]
            forms.append(form)
            done = end + part.startswith("`", end)
        pieces[-1] += f"{part[done:]}\n"
    return dict(zip(among_prose(pieces), forms, strict=True))


def _without_output(block: str) -> str:
    return block[: _length(block) or None]


def _in_prose(text: str) -> Iterator[tuple[int, int, _Form]]:
    end = 0
    for found in islice(_START.finditer(text), _MOST):
        if (start := found.start()) < end:
            continue
        word, ahead = found[0].split()[0], text[start : start + _LONGEST]
        set_off = _SET_OFF.search(text[max(start - 80, 0) : start]) is not None
        if not (word.isupper() or set_off):  # as in "we select the name from pets"
            continue
        if length := _length(ahead):
            end, plain = start + length, is_query(ahead) and _FROM.search(ahead, 0, length)
            yield start, end, _Form.IN_PROSE if plain and not word.istitle() else _Form.FRAGMENT
        elif not word.istitle() and _FROM.search(broken := re.split(r"[`;]|\n\s*\n|\.\s", ahead)[0]):
            end = start + len(broken)
            yield start, end, _Form.IN_PROSE if set_off else _Form.FRAGMENT


def _length(text: str) -> int:
    """Of the longest statement that the text starts with and that prose follows, or else 0."""
    statement = len((masked := mask(text)).partition(";")[0])
    if statement < len(text) and check_syntax(text[:statement]) == "whole":
        return (
            len(text) if _NEXT_STATEMENT.match(text, len(text) - len(masked[statement + 1 :].lstrip())) else statement
        )
    length = 0
    for end in [*(found.start() for found in islice(_END.finditer(text, 0, statement), _MOST)), statement]:
        if (syntax := check_syntax(text[:end])) == "broken":
            break
        if syntax == "whole" and not _MORE_SQL.match(text, end):
            length = end
            if not _MAY_GO_ON.match(text, end):
                break
    return length


def _quotes(query: str, form: _Form, whole: str) -> bool:
    """As an explanation does. A block may instead be the same query without a clause."""
    part, whole = ("".join(text.lower().split()).rstrip(";") for text in (query, whole))
    return (f"({part})" if form == _Form.FENCED else part) in whole
