"""The match for several labels: all of the reference's, and no others, in any order."""

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise

from pydantic_core import from_json

from etude.core.attempts import Verdict
from etude.core.tasks import Task
from etude.envs.answer.choice import choices_of, spelled
from etude.envs.answer.expected import Expected, reference_text
from etude.envs.answer.final import Mention, final_answer
from etude.envs.answer.lexicon import FILLER, NEGATIONS
from etude.envs.answer.question import question_in
from etude.envs.answer.terms import Phrases, key, terms
from etude.envs.answer.words import fold

NONE = "none"

_SEPARATOR = re.compile(r"[,;|\n\u3001\uff0c]")
_LIST_GAP = re.compile(r"[\s\"'*`]*[,;|&\n\u3001\uff0c][\s\"'*`\u2022-]*")
_NO_LABELS = (NONE, "no label", "n/a")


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
        separator = re.compile("[;|\n]") if any("," in choice for choice in choices) else _SEPARATOR
        reference = [text] if whole else [] if fold(text) == NONE else filter(str.strip, separator.split(text))
    return list({fold(label): label for label in map(reference_text, reference)}.values())


def as_reply(labels: Sequence[str]) -> str:
    return ("; " if any("," in label for label in labels) else ", ").join(labels) or NONE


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
