"""What a worker process does for the `math` match. Nothing here limits its own time."""

import logging
from functools import lru_cache
from typing import Any

import math_verify
import regex

_PARENTHESES = r"(?P<group>\((?:[^()]++|(?&group))*+\))"
_AS_LATEX = [
    (regex.compile(spelling), latex)
    for spelling, latex in (
        (r"^([-+]?\d+(?:\.\d+)?)[eE]([-+]?\d+)$", r"\1\\times 10^{\2}"),  # as LaTeX, its e would be Euler's number
        (rf"(?:\u221a|\\?sqrt) ?({_PARENTHESES}|\d+(?:\.\d+)?|[a-z]\b)", r"\\sqrt{\1}"),
        (r"\u221a", r"\\sqrt"),
        (r"\u03c0|(?<![\\a-z])pi(?![a-z])", r"\\pi "),
        (r"\u00b2", "^2"),
        (r"\u00b3", "^3"),
        (r"\u2212", "-"),
        (r"\u00d7|\u00b7", r"\\cdot "),
        (r"\u00f7", "/"),
        (r"\*\*", "^"),
        (rf"\^({_PARENTHESES}|-?\d+)", r"^{\1}"),
    )
]
_SMALL, _CLOSE = 1e-3, 1e-5


def equal(given: str, wanted: str) -> bool:
    logging.getLogger("math_verify").setLevel(logging.ERROR)  # it warns that its time limit is off
    if not (gold := _parse(wanted)):
        raise ValueError("the reference is not a mathematical expression")
    answer = _parse(given)
    return bool(answer) and math_verify.verify(gold, answer, timeout_seconds=None) and not _apart(answer[0], gold[0])


def _apart(given: Any, wanted: Any) -> bool:
    """math-verify takes any two numbers near zero for equal, since it rounds them."""
    try:
        one, other = (getattr(side, "rhs", side).evalf(30) for side in (given, wanted))
        size = max(abs(one), abs(other))
        return bool(size < _SMALL and abs(one - other) > _CLOSE * size)
    except (AttributeError, TypeError):  # it is no number
        return False


@lru_cache(maxsize=256)
def _parse(text: str) -> list[object]:
    """As LaTeX, and whole: math-verify would otherwise fall back on any number within it."""
    for spelling, latex in _AS_LATEX:
        text = spelling.sub(latex, text)
    only_latex = [math_verify.LatexExtractionConfig(boxed_match_priority=0)]
    return list(
        math_verify.parse(rf"\boxed{{{text}}}", only_latex, extraction_mode="first_match", parsing_timeout=None)
    )
