"""The match for a number."""

import re
from collections.abc import Iterator, Sequence
from fractions import Fraction
from functools import lru_cache
from itertools import pairwise

import regex

from etude.core.attempts import Verdict
from etude.envs.answer.cues import NEAR
from etude.envs.answer.expected import Expected, verdict_on
from etude.envs.answer.final import Mention, final_answer, question_in
from etude.envs.answer.numerals import UNITS, Number, Numeral, Unit, numerals

_STEP = regex.compile(r"(?:(?<=(?:^|\n)[ #*]{0,9})\d+[.)]\**[ ]+\S|(?<=\b(?:step|part|case)[ ])\d)", regex.IGNORECASE)
_OPERATOR = re.compile(r"\)? ?(?:[+*/x\u00d7\u00f7\u00b7^]|\\times|\\cdot|\\div) ?\(?|\)? [-\u2212] \(?")
_ASKED_UNIT = re.compile(r"\bhow many (\w+)\b(?! per\b| an? \w+\?)|\bin (\w+)\)?(?=[?,.]|$)", re.IGNORECASE)
_WORKING = re.compile(r"=|\b(?:so|therefore|thus|hence|then|leaves|total)\b", re.IGNORECASE)
_DATE_OR_RANK = regex.compile(
    r"(?<=\b(?i:in|since|by|of|until)[ ])(?:1\d|20)\d\d(?![.,]?\d|[ ]?%)|\d+(?:st|nd|rd|th)\b"
)
_ASKS_WHEN_OR_WHICH = re.compile(
    r"^\W*when\b|\b(?:wh(?:at|ich)(?: \w+){0,2} (?:year|place|rank|floor|century|position|day))\b", re.I
)
_COUNTED = re.compile(r"\bhow many (\w+)", re.IGNORECASE)
_ADDED = re.compile(r"(?:, \w+ing|\bincluding|\bof which|\bout of)\b[^.!?\n]*\Z", re.IGNORECASE)
_ANNOUNCED = re.compile(r"answer\W*(?:is\W*)?$", re.IGNORECASE)
_PERCENT = re.compile(r"%|\bper ?cent", re.IGNORECASE)
_NO_QUANTITY = re.compile(r"1\d{3}|20\d\d|0\d+|\d+/\d{2,}")
_LONGEST = 100
_DOUBTFUL = re.compile(r"(?<![\d.,])\d{1,3}(?:\.\d{3})*+(?:,\d++)?(?![.,]?\d)")
_ONE_FIGURE = regex.compile(r"\D*+(?P<digits>\d(?:[\d.,'\u2019\uff0c\uff0e\p{Zs}]*\d)?+)\D*+")
_PLAIN = regex.compile(r"(?:\d{1,3}(?:,\d\d)*(?:[,\p{Zs}]\d{3})+|\d+)(?:\.\d+)?")
_ACCOUNTANTS_MINUS = regex.compile(r"\p{Sc}?\(\p{Sc}?\d[\d.,]*+\)|\p{Sc}?\d[\d.,]*+-")


def same_number(reply: str, expected: Expected) -> Verdict:
    verdict = _compare(reply, expected)
    if verdict.outcome != "pass" and expected.settings.decimal == ",":
        with_point = _DOUBTFUL.sub(lambda hit: hit[0].replace(".", "").replace(",", "."), reply)
        return _compare(with_point, expected)
    return verdict


@lru_cache(maxsize=256)
def is_quantity(reference: str) -> bool:
    """Whether it is one number, with or without a unit. A year, a code or a version is not."""
    if len(reference) > _LONGEST or _NO_QUANTITY.fullmatch(reference) or _is_ambiguous(reference):
        return False
    return [(one.start, one.end) for one in numerals(reference)] == [(0, len(reference.rstrip(".")))]


@lru_cache(maxsize=16)  # `check` reads one worked solution many times
def final_numbers(reply: str, prompt: str) -> Sequence[Number]:
    """A reply that works nothing out states a fact, and what it says after that is about something else."""
    found = list(numerals(reply))
    if len(found) < 2:
        return final_answer(reply, prompt, [Mention(one.start, one.end, one.number) for one in found], "result").values
    given = _given(prompt)
    is_fact = not _WORKING.search(reply) and (not given or all(one.number.value in given for one in found))
    results = _results(reply, prompt, found)
    mentions = _facts(reply, prompt, results) if is_fact else _worked_out(reply, prompt, results)
    return final_answer(reply, prompt, mentions, "fact" if is_fact else "result").values


def _compare(reply: str, expected: Expected) -> Verdict:
    wanted, prompt = [_reference(reference) for reference in expected.references], expected.task.prompt
    given, tolerance = final_numbers(reply, prompt), Fraction(str(expected.settings.tolerance))
    right = [any(_distance(one, other, prompt) <= tolerance for other in wanted) for one in given]
    return verdict_on([one.whole for one in given], right, "End the reply with a number.")


def _results(reply: str, prompt: str, found: Sequence[Numeral]) -> list[Numeral]:
    """Not the numbers of steps, those that a calculation takes, or a date or a rank that was not asked for."""
    steps = {one.start for one in found if _STEP.match(reply, one.start)}
    if len(steps) == 1 and 0 in steps and found[0].number.value != 1:  # as in "45. Each box holds 9."
        steps.clear()
    operands = {
        one.start for pair in pairwise(found) if _OPERATOR.fullmatch(reply, pair[0].end, pair[1].start) for one in pair
    }
    results = [one for one in found if one.start not in steps and one.start not in operands]
    if _ASKS_WHEN_OR_WHICH.search(question_in(prompt)):
        return results
    return [one for one in results if not _DATE_OR_RANK.match(reply, one.start)] or results


def _facts(reply: str, prompt: str, results: Sequence[Numeral]) -> Iterator[Mention[Number]]:
    """`How many moons` is answered by the number of moons."""
    question = question_in(prompt)
    counted = _COUNTED.search(question)
    counting = re.compile(rf"[\s*]+(?:\w+ )?{re.escape(counted[1][:5])}", re.IGNORECASE) if counted else None
    named = {one.start for one in results if counting and counting.match(reply, one.end)}
    for one in results:
        aside = one.number.value in _given(question) or _ADDED.search(reply, max(one.start - NEAR, 0), one.start)
        yield Mention(one.start, one.end, one.number, weak=bool(aside or (named and one.start not in named)))


def _worked_out(reply: str, prompt: str, results: Sequence[Numeral]) -> Iterator[Mention[Number]]:
    fresh = {one.start for one in results if _is_new(one, reply, prompt)}
    digits = any(one.start in fresh and not one.in_words for one in results)
    for one in results:
        if not (one.in_words and digits) or _ANNOUNCED.search(reply[max(one.start - 20, 0) : one.start]):
            yield Mention(one.start, one.end, one.number, weak=one.start not in fresh)


def _is_new(numeral: Numeral, reply: str, prompt: str) -> bool:
    return numeral.number.value not in _given(prompt) or "=" in reply[max(numeral.start - 3, 0) : numeral.start]


@lru_cache(maxsize=256)
def _given(prompt: str) -> frozenset[Fraction]:
    return frozenset(numeral.number.value for numeral in numerals(prompt))


@lru_cache(maxsize=256)
def _reference(text: str) -> Number:
    if _is_ambiguous(text):
        raise ValueError(f"the reference {text[:40]!r} is ambiguous; write it as in -1200.5")
    match final_numbers(text, ""):
        case []:
            raise ValueError("the reference holds no number")
        case [first, *others] if all(other.whole == first.whole for other in others):
            return first
    raise ValueError(f"the reference {text[:40]!r} holds several numbers; give one, or a list of those that pass")


def _is_ambiguous(reference: str) -> bool:
    """A spreadsheet's `3,25` may stand beside a `1,200` that is not 1200, and its `(7)` is not 7."""
    figure = _ONE_FIGURE.fullmatch(reference)
    return bool(figure and (not _PLAIN.fullmatch(figure["digits"]) or _ACCOUNTANTS_MINUS.fullmatch(reference)))


def _distance(given: Number, wanted: Number, prompt: str) -> Fraction | float:
    rate, unit = Fraction(1), wanted.unit or (given.unit and _asked_unit(prompt, given.unit.measures))
    if unit and given.unit:
        if unit.measures != given.unit.measures:
            return float("inf")
        rate = given.unit.size / unit.size
    return min(
        abs(one * rate - other)
        for one in _readings(given, wanted, prompt)
        for other in _readings(wanted, given, prompt)
    )


def _readings(number: Number, other: Number, prompt: str) -> tuple[Fraction, ...]:
    """Beside a plain number, 50% may mean 50 or 0.5; and 6 million means 6 where the question asks for millions."""
    question = question_in(prompt)
    if number.scale == "%":
        either = not other.scale and (not _COUNTED.search(question) or _PERCENT.search(prompt))
    else:
        either = bool(number.scale) and not other.scale and number.scale in question.lower()
    return (number.value, number.whole) if either else (number.whole,)


def _asked_unit(prompt: str, measures: str) -> Unit | None:
    units = (UNITS.get((hit[1] or hit[2]).lower()) for hit in _ASKED_UNIT.finditer(question_in(prompt)))
    return next((unit for unit in units if unit and unit.measures == measures), None)
