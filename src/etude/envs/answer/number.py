"""The match for the final number of a reply. Arithmetic is exact, so long integers are told apart."""

from dataclasses import dataclass
from fractions import Fraction

import regex

from etude.core.attempts import Verdict
from etude.envs.answer.expected import NOT_RIGHT, Expected

_DECIMAL = r"(?:(?:\d{1,3}(?:,\d\d){0,20}(?:,\d{3})+(?!\d)|\d+)(?:\.\d+)?|(?<!\.)\.\d+)(?:[eE][-+]?\d+)?"
_NUMBER = regex.compile(
    rf"""
    (?:(?<![A-Za-z\d)%-])(?P<minus>-)(?:\p{{Sc}}[ ]?)?)?  # after a word or a number, a dash is not a sign
    (?<![A-Za-z\d^]|\^\{{)                                # not the 2 of CO2 or m^2
    (?:(?P<whole>\d+)[ ](?=\d+/\d))?
    (?P<top>{_DECIMAL})(?:[ ]?/[ ]?(?P<bottom>{_DECIMAL}))?
    (?P<percent>[ ]?(?:%|per[ ]?cent\b))?
    """,
    regex.VERBOSE,
)
_BRACE = regex.compile(r"(?P<box>\\boxed\s*+)?\{|\}")
_MARKED = regex.compile(r"####[ \t]*+([-+*\p{Sc}]*+\.?\d(?!\d*[.)] +\S).*)")  # but not the heading "#### 1. Add"
_SPELLINGS = (
    (regex.compile(r"\u2212"), "-"),
    (regex.compile(r"(?<=\d)(?:\{,\}|,?\\[,!]|[\u00a0\u2009\u202f])(?=\d{3})"), ","),
    (regex.compile(r"\\([$%])"), r"\1"),
    (regex.compile(r"(?<=\d)(?=\\[dt]?frac)"), " "),
    (regex.compile(r"\\[dt]?frac\s*(?|\{([-\d.,]+)\}|(\d))\s*(?|\{([\d.,]+)\}|(\d))"), r"\1/\2"),
)
_ONE_FIGURE = regex.compile(r"\D*+(?P<digits>\d(?:[\d.,'\u2019\uff0c\uff0e\p{Zs}]*\d)?+)\D*+")
_ACCOUNTANTS_MINUS = regex.compile(r"\p{Sc}?\(\p{Sc}?\d[\d.,]*+\)|\p{Sc}?\d[\d.,]*+-")
_HUGE_EXPONENT = regex.compile(r"[eE][-+]?\d{4}")


@dataclass(frozen=True, slots=True)
class _Number:
    value: Fraction
    percent: bool

    def readings(self, other: "_Number") -> tuple[Fraction, ...]:
        """Beside a plain number, 50% may mean 50 or 0.5."""
        return (self.value, self.value / 100) if self.percent and not other.percent else (self.value,)


def final_number(reply: str, expected: Expected) -> Verdict:
    if (wanted := _read(expected.reference)) is None:
        raise ValueError("the reference holds no number")
    if _would_be_misread(expected.reference):
        raise ValueError(f"the reference {expected.reference[:40]!r} is ambiguous; write it as in -1200.5")
    if (given := _read(reply)) is None:
        return Verdict.failed("End the reply with a number, written in digits.", cause="format")
    distance = min(abs(one - other) for one in given.readings(wanted) for other in wanted.readings(given))
    return Verdict.passed() if distance <= Fraction(str(expected.settings.tolerance)) else Verdict.failed(NOT_RIGHT)


def marked_answer(text: str) -> str | None:
    """The rest of the line after the last `####` that a number follows, which is how GSM8K ends a solution."""
    marked: list[str] = _MARKED.findall(text)
    return marked[-1] if marked else None


def _would_be_misread(reference: str) -> bool:
    """A spreadsheet's `3,25` would be read as 25, its `1 200` as 200, and its `(7)` as 7."""
    figure = _ONE_FIGURE.fullmatch(_respelled(reference))
    return bool(figure and (not _NUMBER.fullmatch(figure["digits"]) or _ACCOUNTANTS_MINUS.fullmatch(reference)))


def _respelled(text: str) -> str:
    for spelling, plain in _SPELLINGS:
        text = spelling.sub(plain, text)
    return text


def _read(text: str) -> _Number | None:
    text = _respelled(text)
    if box := _last_box(text):
        hits = list(_NUMBER.finditer(box))
    elif marked := marked_answer(text):
        hits = list(_NUMBER.finditer(marked))[:1]
    else:
        hits = list(_NUMBER.finditer(text))
    return _evaluate(hits[-1]) if hits else None


def _last_box(text: str) -> str:
    """With its braces; empty if none is closed. A recursive pattern would read to the end from each unclosed one."""
    opened, last = [], slice(0)
    for brace in _BRACE.finditer(text):
        if brace[0] != "}":
            opened.append(brace)
        elif opened and (opening := opened.pop())["box"]:
            last = slice(opening.end() - 1, brace.end())
    return text[last]


def _evaluate(hit: regex.Match[str]) -> _Number | None:
    if _HUGE_EXPONENT.search(hit[0]):
        return None
    parts = (hit["whole"] or "0", hit["top"], hit["bottom"] or "1")
    try:
        whole, top, bottom = (Fraction(part.replace(",", "")) for part in parts)
        value = whole + top / bottom
    except (ZeroDivisionError, ValueError):  # Python refuses integers of thousands of digits
        return None
    return _Number(-value if hit["minus"] else value, percent=bool(hit["percent"]))
