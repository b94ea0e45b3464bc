"""The form of a teacher's replies, judged by their look. They are less tidy than references."""

import json
import re
from collections import Counter
from collections.abc import Sequence
from statistics import median

from etude.envs.answer.words import fold
from etude.tasks.guess_grading import MAX_LABELS, guess_grading, guess_max_tokens, items_of, needs_all
from etude.tasks.table import as_json, most

LONGEST_LABEL = 60

_FENCED = re.compile(r"\A[^{]*?```\w*\s*(.*?)\s*```", re.DOTALL)
_AROUND_A_LABEL = " \n.!*`'\""
_LONG_WORDS = 12
_SENTENCE = 5
"""More words than the label has. With fewer, as in `refund not showing up`, it may be a label of its own."""
_RARER = 10


def settings_for_replies(replies: Sequence[str], prompts: Sequence[str]) -> dict[str, dict[str, object]]:
    """The keys of `etude.toml` that grade agreement with such replies, by table."""
    room: dict[str, dict[str, object]] = {"collect": {"max_tokens": guess_max_tokens(replies)}}
    if most(replies, as_object, 0.5):
        match = "json"
    elif not (arrays := most(replies, lambda one: isinstance(as_json(one), list), 0.5)) and needs_all(replies, "reply"):
        match = "set"
    elif 2 <= len(labels := _repeated(replies)) <= MAX_LABELS and most(replies, lambda one: label_key(one) in labels):
        match = "choice"
    elif arrays:  # a student must write them as the teacher does
        match = "exact"
    elif median(len(reply.split()) for reply in replies) > _LONG_WORDS:
        return room | {"tasks": {"env": "rubric"}}
    else:
        match = guess_grading(replies, "reply", prompts).match.replace("choice", "text")
    return room | {"env": {"match": match}}


def as_object(reply: str) -> str | None:
    """The JSON object that the reply is, perhaps in a fence, on one line."""
    found = as_json(fenced[1] if (fenced := _FENCED.match(reply)) else reply)
    return json.dumps(found, ensure_ascii=False) if isinstance(found, dict) and found else None


def label_key(reply: str) -> str:
    """Equal for spellings of one label."""
    return fold(reply.strip(_AROUND_A_LABEL))


def is_sentence_around(label: str, reply: str) -> bool:
    own, said = (re.findall(r"[^\W_]+", fold(text)) for text in (label, reply))
    return f" {' '.join(own)} " in f" {' '.join(said)} " and len(said) - len(own) >= _SENTENCE


def labels_in(replies: Sequence[str], several: bool) -> dict[str, str]:
    """By key, each in its commonest spelling. A rare sentence around a label is none, nor is a long one-off."""
    items = [item for reply in replies for item in (items_of(as_json(reply)) if several else [reply])]
    counts, labels = Counter(map(label_key, items)), dict[str, str]()
    for item, _ in sorted(Counter(items).items(), key=lambda one: (-counts[label_key(one[0])], -one[1], one[0])):
        key = label_key(item)
        around = (one for one in labels if is_sentence_around(one, key) and _RARER * (counts[key] - 1) <= counts[one])
        if key and (counts[key] > 1 or len(key) <= LONGEST_LABEL) and not any(around):
            labels.setdefault(key, item)
    return dict(sorted(labels.items()))


def _repeated(replies: Sequence[str]) -> set[str]:
    return {key for key, count in Counter(map(label_key, replies)).items() if key and count > 1}
