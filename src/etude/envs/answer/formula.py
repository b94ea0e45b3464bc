"""The match for mathematical expressions.

math-verify's own time limit is an alarm signal, which no thread but the main one can set. So it runs in a worker.
"""

import re
from collections.abc import Iterator, Sequence
from fractions import Fraction
from functools import lru_cache
from itertools import islice

from etude.core.attempts import Verdict
from etude.envs.answer.expected import Expected, verdict_on
from etude.envs.answer.final import Mention, final_answer
from etude.envs.answer.numerals import numerals
from etude.envs.answer.words import Span, boxes, filled
from etude.envs.workers import Workers

_MOST_PARTS = 20
"""Of an answer that lists several values, such as the roots of an equation."""
_ROUNDING = 1e-5

_DELIMITED = re.compile(
    r"\$\$([^$]{1,2000}+)\$\$|(?<!\\)\$(?!\d[\d,.]*+ [a-z]{2})((?:[^$\\]|\\.){1,2000}+)\$"
    r"|\\\((.{1,2000}?)\\\)|\\\[(.{1,2000}?)\\\]",
    re.DOTALL,
)
_ATOM = (
    r"\d++(?:,\d{3}(?!\d))*+(?:\.\d++)?(?:[eE][-+]?\d++)?|\.\d++|\\text\{[^{}]*+\}|\\(?!boxed)[A-Za-z]++|\\[%{},!]"
    r"|(?:sqrt|sin|cos|tan|log|ln|exp|pi)(?![a-z])|[\u221a\u03c0\u221e\u00b2\u00b3\u00b0%]"
    r"|(?<![A-Za-z'\u2019])(?![aAI] [a-z]{2})(?:[A-Za-z]|(?<=\d)[a-z]{2}(?<!st|nd|rd|th)|xy)(?![A-Za-z'\u2019])"
    r"|[-+/^=<>_\u2212\u00d7\u00f7\u00b7\u2264\u2265\u00b1\u222a]|(?<![*\s])\*\*?(?=[\w(])|(?<= )\*(?= )|(?<=\d)!"
    r"|[(\[{](?:[^A-Za-z()\[\]{}\n]|[A-Za-z](?![A-Za-z])){0,200}+[)\]}]|[{}]|(?<=\S)\(|\((?![A-Za-z]{3})|\)"
)
_BARE = re.compile(rf"(?:{_ATOM})(?: ?(?:{_ATOM})){{0,500}}+")
_TELLING = re.compile(r"[\d\\\u221a\u03c0\u221e^]|pi|\w ?[-+*/] ?\w")
_WORD = re.compile(r"(?<![\\{\w])(?:[^\W\d]{3,}|is|so|or)\b(?!\()")
_SEVERAL = re.compile(r"[,\u00b1]|\\pm|\bor\b|\band\b")

_workers = Workers()


def same_formula(reply: str, expected: Expected) -> Verdict:
    wanted = [_reference(reference, expected.settings.timeout) for reference in expected.references]
    given = [reply] if reply in expected.references else final_formulas(reply, expected.task.prompt)[: _MOST_PARTS + 1]

    def is_right(answer: str) -> bool:
        return answer in expected.references or any(_equal(answer, one, expected.settings.timeout) for one in wanted)

    if len(set(given)) > 1 and any(map(_SEVERAL.search, wanted)) and is_right(", ".join(given)):
        return Verdict.passed()
    return verdict_on(given, list(map(is_right, given)), r"Put the final answer in \boxed{}.")


def final_formulas(text: str, prompt: str) -> list[str]:
    return final_answer(text, prompt, _mentions(text), "result").values


def _mentions(text: str) -> Iterator[Mention[str]]:
    """What is in a box, between LaTeX's delimiters, or made of symbols amid prose. A lone letter is no result."""
    if not _WORD.search(text) and not re.search(r"\\boxed|\\[(\[]|[$#\n]|\*\*(?!\w)", text):
        yield Mention(0, len(text.rstrip(".")), text.rstrip("."))
        return
    boxed = _outermost(boxes(text))
    rest = filled(text, [(text.rfind("\\", 0, start), end + 1) for start, end in boxed], "\0")
    delimited = [hit.span(hit.lastindex or 0) for hit in _DELIMITED.finditer(rest) if "\0" not in hit[0]]
    rest = filled(rest, delimited, "\0")
    bare = [hit.span() for hit in _BARE.finditer(rest)]
    found = [Mention(start, end, text[start:end].strip()) for start, end in boxed]
    found += [Mention(a, b, text[a:b].strip(" \n.,")) for a, b in delimited + bare if _TELLING.search(text, a, b)]
    if not found:
        found = [Mention(one.start, one.end, str(one.number.whole)) for one in numerals(text)]
    yield from sorted((one for one in found if one.value), key=lambda one: one.start)


def _outermost(spans: Sequence[Span]) -> list[Span]:
    kept: list[Span] = []
    for span in sorted(spans):
        if not kept or span[0] > kept[-1][1]:
            kept.append(span)
    return kept


@lru_cache(maxsize=16_384)
def _reference(text: str, seconds: float) -> str:
    """The expression that a reference gives, which may be a whole solution."""
    expression = ", ".join(dict.fromkeys(final_formulas(text, ""))) or text
    try:
        _equal("0", expression, seconds)
    except TimeoutError:  # which is then no reply's fault
        raise ValueError(f"the reference alone needs over {seconds:g} s; raise [env] timeout") from None
    return expression


def _equal(given: str, wanted: str, seconds: float) -> bool:
    """Two plain numbers need no algebra, unless one may be the other rounded."""
    if given == wanted:
        return True
    one, other = _plain(given), _plain(wanted)
    if one is not None and other is not None and not 0 < abs(one - other) <= _ROUNDING:
        return one == other
    from etude.envs.answer import symbolic

    return _workers.call(symbolic.equal, given, wanted, seconds=seconds)


def _plain(text: str) -> Fraction | None:
    for numeral in islice(numerals(text), 1):
        number = numeral.number
        if numeral.end - numeral.start == len(text) and not (number.scale or number.unit or "," in text):
            return number.value
    return None
