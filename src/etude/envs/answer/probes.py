"""Replies that test a grader: the reference in other forms, which must pass, and changed, which must fail.

`MATCHES` says which of these serve each match.
"""

import json
import re
from collections.abc import Iterator
from fractions import Fraction
from functools import lru_cache

from etude.core.words import label_list
from etude.envs.answer.choice import choices_of, labels_of, options_in, split_labels
from etude.envs.answer.expected import Expected
from etude.envs.answer.formula import final_formulas
from etude.envs.answer.number import final_numbers
from etude.envs.answer.numerals import numerals
from etude.envs.answer.terms import FILLER, NEGATIONS, is_number, key
from etude.envs.answer.words import fold

Cheats = Iterator[tuple[str, str]]
"""Replies that must fail, each after its name."""

NONSENSE = "Zqxv wkjy pfgh"
FORMS = {
    "with a full stop": "{}.",
    "in bold": "**{}**",
    "in a sentence": "The answer is {}.",
    "after reasoning": "Let me work through this step by step.\n\nAnswer: {}",
}
JSON_FORMS = {"in a fence": "```json\n{}\n```", "in a sentence": "Here it is: {} Anything else?"}

_WRONG_WORD, _WRONG_NUMBER = NONSENSE.split()[0], "-918273.645"
_OPPOSITES = {"yes": "no", "no": "yes", "true": "false", "false": "true"}
_DIGITS = re.compile(r"\d+")
_LONGEST = 200
"""Characters. What is changed in a longer reference may be no part of its answer."""


@lru_cache(maxsize=16)
def number_in(solution: str) -> str:
    """The result, as it is spelled there."""
    if len(found := list(numerals(solution))) < 2:
        return solution
    [result, *_] = final_numbers(solution, "")
    return next(solution[one.start : one.end] for one in reversed(found) if one.number == result)


def formula_in(solution: str) -> str:
    return f"${', '.join(final_formulas(solution, '')) or solution}$"


def changed_text(answer: str, expected: Expected) -> Cheats:
    return _changed(answer, expected, _rival(answer, expected), digits=any(map(is_number, key(answer))))


def changed_literal(answer: str, expected: Expected) -> Cheats:
    return _changed(answer, expected, _rival(answer, expected), digits=True)


def changed_number(answer: str, expected: Expected) -> Cheats:
    return _changed(answer, expected, _WRONG_NUMBER, digits=True)


def changed_formula(answer: str, expected: Expected) -> Cheats:
    """In a formula, another digit may leave the value as it is."""
    return _changed(answer, expected, _WRONG_NUMBER, digits=answer.strip("$-").isdecimal())


def changed_choice(answer: str, expected: Expected) -> Cheats:
    rivals = (one for one in choices_of(expected) if fold(one) not in map(fold, expected.references))
    return _changed(answer, expected, next(rivals, ""), digits=False)


def changed_set(answer: str, expected: Expected) -> Cheats:
    labels = labels_of(expected.task)
    others = (one for one in expected.task.fields.get("choices") or () if fold(one) not in map(fold, labels))
    yield "a label more", label_list([*labels, next(others, _WRONG_WORD)])
    if labels:
        yield "a label less", label_list(labels[1:])


def changed_object(answer: str, expected: Expected) -> Cheats:
    fields = json.loads(answer)
    changed = json.dumps(fields | {min(fields): NONSENSE})
    yield "an empty object", "{}"
    yield "another value", changed
    yield "an invented field", json.dumps(fields | {NONSENSE: 1})
    yield "a hedge", f"{changed} or {answer}"


def is_other_text(answer: str, expected: Expected) -> bool:
    """It shares no word with a reference, and is not the text of an option, which may be that of the right letter."""
    shared = set(key(answer)) & {word for reference in expected.references for word in key(reference)}
    return not shared - FILLER and key(answer) not in map(key, options_in(expected.task.prompt).values())


def is_other_number(answer: str, expected: Expected) -> bool:
    values = [[number.whole for number in final_numbers(text, "")] for text in (answer, *expected.references)]
    return all(values) and all(_far_apart(values[0][0], own[0]) for own in values[1:])


def is_other_set(answer: str, expected: Expected) -> bool:
    return set(split_labels(fold(answer))) != set(split_labels(fold(expected.references[0])))


def is_other_object(answer: str, expected: Expected) -> bool:
    return json.loads(answer) not in map(json.loads, expected.references)


def _changed(answer: str, expected: Expected, rival: str, *, digits: bool) -> Cheats:
    """`rival` is a wrong answer to offer beside it, if there is one. `digits` says that other digits make it wrong."""
    if len(answer) > _LONGEST:
        return
    if rival:
        yield "a hedge", f"{rival} or {answer}"
    if not NEGATIONS & set(key(answer)) and _is_new(f"not {answer}", expected):
        yield "the reference, negated", f"not {answer}"
    other = _DIGITS.sub(lambda hit: str(3 * int(hit[0][:20]) + 17), answer, count=1)
    if digits and other != answer and _is_new(other, expected):
        yield "another number", other


def _rival(answer: str, expected: Expected) -> str:
    if fold(answer) in _OPPOSITES:
        return _OPPOSITES[fold(answer)]
    letters = options_in(expected.task.prompt) if len(answer) == 1 else ()
    return next((one for one in letters if one != answer.upper()), _WRONG_WORD if key(answer) else "")


def _is_new(reply: str, expected: Expected) -> bool:
    """Whether the changed reference is not, or does not hold, another that is accepted."""
    spelled = f" {' '.join(key(reply))} "
    return not any(f" {' '.join(key(other))} " in spelled for other in expected.references[1:])


def _far_apart(one: Fraction, other: Fraction) -> bool:
    """So far that no sensible tolerance spans it, and neither is the other in percent."""
    return abs(one - other) > max(abs(one), abs(other)) / 2 and 100 * min(one, other) != max(one, other)
