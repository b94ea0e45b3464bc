"""Matches on the wording of a reply."""

from collections import Counter

import regex

from etude.core.attempts import Verdict
from etude.envs.answer.expected import NOT_RIGHT, Expected
from etude.envs.answer.words import fold, mentions, tokens

_SAY_LESS = "Reply with the answer alone, and nothing else."


def exact(reply: str, expected: Expected) -> Verdict:
    if fold(reply) == fold(expected.reference):
        return Verdict.passed()
    if mentions(expected.reference, reply):
        return Verdict.failed(_SAY_LESS, cause="format")
    return Verdict.failed(NOT_RIGHT)


def token_f1(reply: str, expected: Expected) -> Verdict:
    given, wanted = tokens(reply), tokens(expected.reference)
    if not wanted:  # a reference such as "A" or "?"
        given, wanted = fold(reply).split(), fold(expected.reference).split()
    shared = (Counter(given) & Counter(wanted)).total()
    rewards = {"f1": 2 * shared / (len(given) + len(wanted))}
    if rewards["f1"] >= expected.settings.threshold:
        return Verdict.passed(rewards=rewards)
    if f" {' '.join(wanted)} " in f" {' '.join(given)} " or mentions(expected.reference, reply):
        return Verdict.failed(_SAY_LESS, cause="format", rewards=rewards)
    return Verdict.failed(NOT_RIGHT, rewards=rewards)


def pattern(reply: str, expected: Expected) -> Verdict:
    try:
        hit = regex.search(expected.reference, reply, timeout=expected.settings.timeout, concurrent=True)
    except (regex.error, RecursionError) as error:
        raise ValueError(f"the reference is not a regular expression: {error}") from None
    return Verdict.passed() if hit else Verdict.failed(NOT_RIGHT)
