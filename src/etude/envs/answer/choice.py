"""The matches for labels: `choice` for one of a task's choices, and `set` for all of the reference's, in any order."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import pairwise

from pydantic_core import from_json

from etude.core.attempts import Verdict
from etude.core.tasks import Task
from etude.core.words import NONE
from etude.envs.answer.expected import Expected, reference_text, verdict_on
from etude.envs.answer.final import Mention, final_answer, question_in
from etude.envs.answer.terms import FILLER, NEGATIONS, Phrases, key, terms
from etude.envs.answer.words import fold, mentions

_OPTION = re.compile(r"(?:^|(?<=\s))[(\[]?(?P<letter>[A-Za-z])[.):\]]\)?[ \t]+(?=\S)")
_AFTER_LETTER = re.compile(r"[\s*.):,\]\-\u2013\u2014(\"']{1,8}")
_DETERMINER = re.compile(r"(?i:no|none|other) [a-z]")
_SEPARATOR = re.compile(r"[,;|\n\u3001\uff0c]")
_SEPARATOR_BUT_COMMA = re.compile(r"[;|\n]")
_LIST_GAP = re.compile(r"[\s\"'*`]*[,;|&\n\u3001\uff0c][\s\"'*`\u2022-]*")
_NO_LABELS = (NONE, "no label", "n/a")


def one_choice(reply: str, expected: Expected) -> Verdict:
    """A label, or an option by its letter or its text."""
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


def same_set(reply: str, expected: Expected) -> Verdict:
    task, labels = expected.task, labels_of(expected.task)
    known = choices_of(expected) if task.fields.get("choices") else tuple(labels)
    names = spelled(known)
    if strangers := [label for label in labels if fold(label) not in names]:
        raise ValueError(f"the reference's label {strangers[0]!r} is not among the choices")
    meanings = {name: name for name in names.values()} | {one: "" for one in _NO_LABELS if one not in names}
    found = list(Phrases(meanings).mentions(reply))
    found = sorted([*found, *_unknown_items(reply, found, task.prompt)], key=lambda one: one.start)
    said = final_answer(reply, task.prompt, found, "set").values
    given = set(filter(None, said))
    wanted = {names[fold(label)] for label in labels}
    if not said and "".join(reply.split()) != "[]":
        return Verdict.failed(f'List the labels that apply, or say "{NONE}".', cause="format", score=0)
    details = {"labels": sorted(given)}
    if given == wanted:
        return Verdict.passed(details=details, score=1)
    faults = ["Some labels do not apply."] * bool(given - wanted) + ["Labels are missing."] * bool(wanted - given)
    return Verdict.failed(" ".join(faults), details=details, score=2 * len(given & wanted) / (len(given) + len(wanted)))


def choices_of(expected: Expected) -> tuple[str, ...]:
    given = expected.task.fields.get("choices")
    try:
        if isinstance(given, list | tuple) and given:
            return _stripped(tuple(given))
    except TypeError:
        pass
    raise ValueError('it needs "choices", a list of texts; set [tasks] choices')


@lru_cache(maxsize=64)
def spelled(choices: tuple[str, ...]) -> Mapping[str, str]:
    """Each choice by its folded form."""
    return {fold(choice): choice for choice in choices}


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


def labels_of(task: Task) -> list[str]:
    """A list, one in JSON, or a text with separators. A text that is one of the task's choices is not split."""
    reference, choices = task.reference, task.fields.get("choices") or ()
    if isinstance(reference, str) and reference.lstrip().startswith("["):
        try:
            reference = from_json(reference)
        except ValueError:
            reference = [item.strip(" '\"") for item in reference.strip(" []").split(",") if item.strip()]
    if not isinstance(reference, list | tuple):
        text = reference_text(reference)
        whole = fold(text) in map(fold, choices)
        reference = [text] if whole else [] if fold(text) == NONE else split_labels(text, choices)
    return list({fold(label): label for label in map(reference_text, reference)}.values())


def split_labels(text: str, choices: Sequence[str] = ()) -> list[str]:
    """Commas do not separate where one of the choices has one."""
    separator = _SEPARATOR_BUT_COMMA if any("," in choice for choice in choices) else _SEPARATOR
    return [label for item in separator.split(text) if (label := item.strip())]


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


def _unknown_items(reply: str, found: Sequence[Mention[str]], prompt: str) -> Iterator[Mention[str]]:
    """Words that stand in a list beside a label are labels too, though the task knows none of that name."""
    starts, ends = {one.start for one in found if one.value}, {one.end for one in found if one.value}
    words = [term for term in terms(reply) if term.text != "and"]
    ignored, seen = FILLER | NEGATIONS | {"or"} | set(key(question_in(prompt))), set()
    for at, (left, right) in enumerate(pairwise(words)):
        gap = reply[left.end : right.start]
        if (left.end in ends) == (right.start in starts) or not _LIST_GAP.fullmatch(re.sub(r",? and\b", ",", gap)):
            continue
        item, beyond = (right, words[at + 2 : at + 4]) if left.end in ends else (left, [])
        goes_on = any(term.text in FILLER and reply[item.end : term.start].isspace() for term in beyond[:1])
        if item.text not in ignored and not goes_on and item.start not in seen:
            seen.add(item.start)
            yield Mention(item.start, item.end, reply[item.start : item.end])
