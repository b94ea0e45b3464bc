"""The matches for which form counts. They take the reply as it is."""

from collections import Counter

import regex

from etude.core.attempts import Verdict
from etude.envs.answer.expected import NOT_RIGHT, Expected
from etude.envs.answer.words import fold, mentions, tokens

_SAY_LESS = "Reply with the answer alone, and nothing else."


def exact(reply: str, expected: Expected) -> Verdict:
    if fold(reply) in map(fold, expected.references):
        return Verdict.passed()
    if any(mentions(reference, reply) for reference in expected.references):
        return Verdict.failed(_SAY_LESS, cause="format")
    return Verdict.failed(NOT_RIGHT)


def token_f1(reply: str, expected: Expected) -> Verdict:
    f1 = max(_f1(reply, reference) for reference in expected.references)
    if f1 >= expected.settings.threshold:
        return Verdict.passed(rewards={"f1": f1}, score=f1)
    if any(_holds(reply, reference) for reference in expected.references):
        return Verdict.failed(_SAY_LESS, cause="format", rewards={"f1": f1}, score=f1)
    return Verdict.failed(NOT_RIGHT, rewards={"f1": f1}, score=f1)


def pattern(reply: str, expected: Expected) -> Verdict:
    try:
        seconds = expected.settings.timeout
        hits = [regex.search(reference, reply, timeout=seconds, concurrent=True) for reference in expected.references]
    except (regex.error, RecursionError) as error:
        raise ValueError(f"the reference is not a regular expression: {error}") from None
    return Verdict.passed() if any(hits) else Verdict.failed(NOT_RIGHT)


def _f1(reply: str, reference: str) -> float:
    given, wanted = tokens(reply), tokens(reference)
    if not wanted:  # a reference such as "A" or "?"
        given, wanted = fold(reply).split(), fold(reference).split()
    return 2 * (Counter(given) & Counter(wanted)).total() / (len(given) + len(wanted))


def _holds(reply: str, reference: str) -> bool:
    given, wanted = (" ".join(tokens(text)) for text in (reply, reference))
    return bool((wanted and f" {wanted} " in f" {given} ") or mentions(reference, reply))
