"""The match for a short answer of any kind. The reference says which: a letter, yes or no, a quantity, or a phrase."""

import re
from dataclasses import replace

from etude.core.attempts import Verdict
from etude.envs.answer.choice import among, options_in
from etude.envs.answer.expected import NO_ANSWER, Expected, verdict_on
from etude.envs.answer.final import Mention, final_answer
from etude.envs.answer.lexicon import FILLER, NEGATIONS
from etude.envs.answer.number import is_quantity, same_number
from etude.envs.answer.phrase import same_phrase
from etude.envs.answer.question import question_in
from etude.envs.answer.terms import key
from etude.envs.answer.words import fold

_POLAR = {"yes": True, "true": True, "no": False, "false": False}
_YES_OR_NO = re.compile(
    r"(?P<no>\b(?:(?:not|isn't) (?:true|correct)|false|nope|no(?! (?!(?:or|and|it|i|they|there|he|she|because)\b)\w))\b"
    r"|\A(?:incorrect|(?:absolutely|certainly|of course) not|it (?:is|does)(?: not|n't))(?=[.!,]|\Z))"
    r"|\b(?:yes|true|yeah|yep)\b|\A(?:correct|absolutely|certainly|of course|it (?:is|does))(?=[.!,]|\Z)",
    re.IGNORECASE,
)


def same_text(reply: str, expected: Expected) -> Verdict:
    references = expected.references
    if fold(reply) in map(fold, references):
        return Verdict.passed()
    letters = tuple(reference.strip("().").upper() for reference in references)
    if (
        all(len(letter) == 1 for letter in letters)
        and set(letters) <= (options := options_in(expected.task.prompt)).keys()
    ):
        return among(tuple(options), reply, replace(expected, references=letters))
    if all(fold(reference).rstrip(".") in _POLAR for reference in references):
        return _yes_or_no(reply, expected)
    if all(map(is_quantity, references)):
        return same_number(reply, expected)
    return same_phrase(reply, expected)


def _yes_or_no(reply: str, expected: Expected) -> Verdict:
    """Either word, or the question again as a statement."""
    prompt = expected.task.prompt
    said = (Mention(*hit.span(), not hit["no"]) for hit in _YES_OR_NO.finditer(reply))
    given = final_answer(reply, prompt, said, "label").values
    statement = re.split(r"[;,.]", reply, maxsplit=1)[0]
    if not given and "?" not in reply and len(statement) < 2 * len(question := question_in(prompt)):
        words, asked = set(key(statement)), set(key(question)) - FILLER
        content = words - FILLER - NEGATIONS
        if content <= asked and 2 * len(content) > len(asked) and not asked & NEGATIONS:
            given = [not words & NEGATIONS]
    wanted = {_POLAR[fold(reference).rstrip(".")] for reference in expected.references}
    return verdict_on(given, [one in wanted for one in given], NO_ANSWER)
