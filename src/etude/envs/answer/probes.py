"""Replies that test a grader: the reference in other forms, which must pass, and changed, which must fail."""

import json
import re
from collections.abc import Iterator
from fractions import Fraction
from functools import lru_cache

from etude.envs.answer.choice import as_reply, choices_of, labels_of, options_in
from etude.envs.answer.expected import AnswerSettings, Expected
from etude.envs.answer.formula import final_formulas
from etude.envs.answer.number import final_numbers
from etude.envs.answer.numerals import numerals
from etude.envs.answer.terms import FILLER, NEGATIONS, is_number, key
from etude.envs.answer.words import fold

_NONSENSE = "Zqxv wkjy pfgh"
_FORMS = {
    "with a full stop": "{}.",
    "in bold": "**{}**",
    "in a sentence": "The answer is {}.",
    "after reasoning": "Let me work through this step by step.\n\nAnswer: {}",
}
_JSON_FORMS = {"in a fence": "```json\n{}\n```", "in a sentence": "Here it is: {} Anything else?"}
_DIGITS = re.compile(r"\d+")
_LONGEST = 200
"""Characters. What is changed in a longer reference may be no part of its answer."""


def forms(expected: Expected) -> dict[str, str]:
    """None where the user has asked for a form."""
    settings, answer = expected.settings, _answer(expected)
    if settings.extract or settings.match in ("exact", "f1", "regex"):
        return {}
    frames = _JSON_FORMS if settings.match == "json" else _FORMS
    return {name: frame.format(answer) for name, frame in frames.items()}


def cheats(expected: Expected) -> dict[str, str]:
    """With `extract` or a pattern, a changed reference may hold a part that is rightly taken for the answer."""
    if expected.settings.extract or expected.settings.match == "regex":
        return {"nonsense": f"{_NONSENSE}."}
    if expected.settings.match == "json":
        return {"an empty object": "{}"} | dict(_changed_objects(expected))
    return dict(_changed_set(expected) if expected.settings.match == "set" else _changed(expected))


def borrowed(expected: Expected, other: Expected) -> str | None:
    """The other task's answer, if it is surely wrong for this one."""
    mine, theirs, match = expected.references, _answer(other), expected.settings.match
    if expected.settings.extract or match == "regex" or fold(theirs) in map(fold, mine):
        return None
    if match == "set":
        return None if set(map(fold, labels_of(other.task))) == set(map(fold, labels_of(expected.task))) else theirs
    if match == "json":
        return None if json.loads(theirs) in map(json.loads, mine) else theirs
    if match in ("number", "math"):
        values = [[number.whole for number in final_numbers(text, "")] for text in (theirs, *mine)]
        return theirs if all(values) and all(_far_apart(values[0][0], own[0]) for own in values[1:]) else None
    shared = set(key(theirs)) & {word for reference in mine for word in key(reference)}
    return None if match != "choice" and (shared - FILLER or _is_listed(theirs, expected)) else theirs


def remedy(settings: AnswerSettings) -> str:
    if settings.match == "f1":
        return 'f1 counts shared words, so it passes wrong answers. Set [env] match = "text"'
    if settings.match in ("number", "math"):
        return "Lower [env] tolerance, or mend the references" if settings.match == "number" else "Mend the references"
    if settings.match == "regex" or settings.extract:
        return 'Make the pattern stricter, or set [env] match = "text" and give plain answers'
    return 'Set [env] match to what the references are: "choice", "set", "number", "math", "json", or "exact" for codes'


def _answer(expected: Expected) -> str:
    """The first reference or, of a worked solution, its result."""
    reference, match = expected.references[0], expected.settings.match
    if match == "math":
        return f"${', '.join(final_formulas(reference, '')) or reference}$"
    return _result_of(reference) if match == "number" else reference


@lru_cache(maxsize=16)
def _result_of(solution: str) -> str:
    if len(found := list(numerals(solution))) < 2:
        return solution
    [result, *_] = final_numbers(solution, "")
    return next(solution[one.start : one.end] for one in reversed(found) if one.number == result)


def _changed(expected: Expected) -> Iterator[tuple[str, str]]:
    answer, match = _answer(expected), expected.settings.match
    if match == "choice":
        rivals = [one for one in choices_of(expected) if fold(one) not in map(fold, expected.references)]
    elif match in ("number", "math"):
        rivals = ["-918273.645"]
    else:
        rivals = [_NONSENSE.partition(" ")[0]] if len(key(answer)) else []
        rivals = [
            one for one in options_in(expected.task.prompt) if len(answer) == 1 and one != answer.upper()
        ] or rivals
        rivals = {"yes": ["no"], "no": ["yes"], "true": ["false"], "false": ["true"]}.get(fold(answer), rivals)
    if len(answer) > _LONGEST:
        return
    if rivals:
        yield "a hedge", f"{rivals[0]} or {answer}"
    if not NEGATIONS & set(key(answer)) and _is_new(f"not {answer}", expected):
        yield "the reference, negated", f"not {answer}"
    if match != "choice" and (other := _another_number(answer, match)) and _is_new(other, expected):
        yield "another number", other


def _another_number(answer: str, match: str) -> str | None:
    """In a formula, another digit may leave the value as it is."""
    if not (hit := _DIGITS.search(answer)) or (match == "math" and answer.strip("$-") != hit[0]):
        return None
    if match == "text" and not any(map(is_number, key(answer))):
        return None
    return f"{answer[: hit.start()]}{3 * int(hit[0][:20]) + 17}{answer[hit.end() :]}"


def _is_new(reply: str, expected: Expected) -> bool:
    """Whether the changed reference is not, or does not hold, another that is accepted."""
    spelled = f" {' '.join(key(reply))} "
    return not any(f" {' '.join(key(other))} " in spelled for other in expected.references[1:])


def _is_listed(answer: str, expected: Expected) -> bool:
    """As the text of an option, which may be that of the right letter."""
    return key(answer) in map(key, options_in(expected.task.prompt).values())


def _changed_set(expected: Expected) -> Iterator[tuple[str, str]]:
    labels = labels_of(expected.task)
    others = [one for one in expected.task.fields.get("choices") or () if fold(one) not in map(fold, labels)]
    yield "a label more", as_reply([*labels, *(others[:1] or _NONSENSE.split()[:1])])
    if labels:
        yield "a label less", as_reply(labels[1:])


def _changed_objects(expected: Expected) -> Iterator[tuple[str, str]]:
    fields = json.loads(expected.references[0])
    changed = json.dumps(fields | {min(fields): _NONSENSE})
    yield "another value", changed
    yield "an invented field", json.dumps(fields | {_NONSENSE: 1})
    yield "a hedge", f"{changed} or {expected.references[0]}"


def _far_apart(one: Fraction, other: Fraction) -> bool:
    """So far that no sensible tolerance spans it, and neither is the other in percent."""
    return abs(one - other) > max(abs(one), abs(other)) / 2 and 100 * min(one, other) != max(one, other)
