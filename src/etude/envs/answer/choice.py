"""The match for one of a task's choices: a label, or an option by its letter or its text."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

from etude.core.attempts import Verdict
from etude.envs.answer.expected import Expected, verdict_on
from etude.envs.answer.final import Mention, final_answer
from etude.envs.answer.terms import Phrases, key
from etude.envs.answer.words import fold, mentions

_OPTION = re.compile(r"(?:^|(?<=\s))[(\[]?(?P<letter>[A-Za-z])[.):\]]\)?[ \t]+(?=\S)")
_AFTER_LETTER = re.compile(r"[\s*.):,\]\-\u2013\u2014(\"']{1,8}")
_DETERMINER = re.compile(r"(?i:no|none|other) [a-z]")


def one_choice(reply: str, expected: Expected) -> Verdict:
    choices = choices_of(expected)
    if strangers := [one for one in expected.references if fold(one) not in spelled(choices)]:
        raise ValueError(f"the reference {strangers[0]!r} is not among the choices")
    return among(choices, reply, expected)


def among(choices: tuple[str, ...], reply: str, expected: Expected) -> Verdict:
    if fold(reply) in spelled(choices):
        named = [fold(reply)]
    else:
        prompt = expected.task.prompt
        names = _names(choices, tuple(options_in(prompt).items()))
        named = final_answer(reply, prompt, names.mentions(reply), "label").values
    wanted = set(map(fold, expected.references))
    verdict = verdict_on(named, [one in wanted for one in named], "Name exactly one of the choices.")
    label = spelled(choices).get(named[0]) if verdict.cause != "format" else None
    return replace(verdict, details={"labels": [label]}) if label else verdict


def choices_of(expected: Expected) -> tuple[str, ...]:
    given = expected.task.fields.get("choices")
    try:
        if isinstance(given, list | tuple) and given:
            return _stripped(tuple(given))
    except TypeError:
        pass
    raise ValueError('it needs "choices", a list of texts; set [tasks] choices')


@lru_cache(maxsize=256)
def options_in(prompt: str) -> Mapping[str, str]:
    """The text of each option by its letter, where the prompt lists some from A on. Of two lists, the last."""
    listed: list[re.Match[str]] = []
    found: list[re.Match[str]] = []
    for hit in _OPTION.finditer(prompt):
        if (place := ord(hit["letter"].upper()) - ord("A")) in (0, len(listed)):
            listed = [*listed[:place], hit]
            found = listed if len(listed) > 1 else found
    ends = [*(hit.start() for hit in found[1:]), len(prompt)]
    return {
        hit["letter"].upper(): prompt[hit.end() : end].partition("\n")[0].strip(" ,;")
        for hit, end in zip(found, ends, strict=False)
    }


@dataclass(frozen=True, slots=True)
class _Names:
    """The ways to name each choice. All lead to the choice, folded."""

    phrases: Phrases[str]
    letters: Mapping[str, str]

    def mentions(self, reply: str) -> Iterator[Mention[str]]:
        """A letter and the text after it are one mention, which names no choice if the two disagree."""
        found = [one for one in self.phrases.mentions(reply) if not _is_determiner(reply, one)]
        found += [Mention(*span, choice) for letter, choice in self.letters.items() for span in mentions(letter, reply)]
        last: Mention[str] | None = None
        for one in sorted(found, key=lambda one: (one.start, -one.end)):
            if last and one.start < last.end:
                continue
            if last and last.end - last.start == 1 < one.end - one.start and _follows(reply, last, one):
                one = Mention(last.start, one.end, one.value if one.value == last.value else "")
            elif last:
                yield last
            last = one
        if last:
            yield last


@lru_cache(maxsize=64)
def _names(choices: tuple[str, ...], options: Sequence[tuple[str, str]]) -> _Names:
    letters = {choice: fold(choice) for choice in choices if len(choice) == 1 and choice.isascii() and choice.isalpha()}
    phrases = {choice: fold(choice) for choice in choices if choice not in letters}
    by_key = {key(choice): folded for choice, folded in phrases.items()}
    for letter, text in options:
        if choice := next((folded for one, folded in letters.items() if one.upper() == letter), None):
            phrases.setdefault(text, choice)
        elif key(text) in by_key:
            letters[letter] = by_key[key(text)]
    return _Names(Phrases(phrases), letters)


def _follows(reply: str, letter: Mention[str], text: Mention[str]) -> bool:
    return bool(_AFTER_LETTER.fullmatch(reply, letter.end, text.start)) and "\n" not in reply[letter.end : text.start]


def _is_determiner(reply: str, mention: Mention[str]) -> bool:
    """As the choice `no` is in `There is no doubt`."""
    hit = _DETERMINER.match(reply, mention.start)
    return bool(hit and hit.end() - 2 == mention.end and mention.start > 0)


@lru_cache(maxsize=64)
def _stripped(choices: tuple[object, ...]) -> tuple[str, ...]:
    texts = tuple(choice.strip() for choice in choices if isinstance(choice, str) and choice.strip())
    if len(texts) < len(choices):
        raise TypeError
    return texts


@lru_cache(maxsize=64)
def spelled(choices: tuple[str, ...]) -> Mapping[str, str]:
    """Each choice by its folded form."""
    return {fold(choice): choice for choice in choices}
