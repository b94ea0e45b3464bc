"""How to grade a table's references, judged by their look."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import fmean

from etude.ingest.cells import as_json, as_label, distinct_labels, is_empty

MAX_LABELS = 200
MAX_LABEL_LENGTH = 60
MAX_SHORT_WORDS = 3
ROOM_FOR_A_SENTENCE = 32
ROOM_TO_REASON = 256

_NUMBER = re.compile(r"[-+\u2212]?[$€£]?(?!0\d)((\d+|\d{1,3}(,\d{3})+)(\.\d+)?|\.\d+)([eE][-+]?\d+)?%?")
_QUERY = re.compile(r"(select\b.+\bfrom|with\b.+\bas\s*\(\s*select)\b", re.IGNORECASE | re.DOTALL)


@dataclass(frozen=True, slots=True)
class Grading:
    match: str
    """The `answer` environment's setting."""
    reason: str
    instruction: str = ""
    """A system text that asks for a reply of this form."""


CHOICE = Grading("choice", "a few labels that repeat", "Reply with exactly one of these, and nothing else: {choices}")
NUMBER = Grading("number", "numbers", "Solve the problem. End your reply with the final number.")
MATH = Grading("math", "worked solutions", r"Solve the problem. Put the final answer in \boxed{}.")
JSON = Grading("json", "JSON objects", "Reply with one JSON object, and nothing else.")
TEXT = Grading("text", "free text")
SHORT_TEXT = Grading("text", "short texts", "Reply with only the answer.")


def guess_grading(references: Sequence[object], column: str) -> Grading:
    """Numbers that repeat are labels only if the `column`'s name says so: sums repeat too."""
    if _most(references, lambda value: isinstance(as_json(value), dict)):
        return JSON
    if _most(references, _is_number):
        coded = column in ("label", "labels", "class", "category", "intent", "sentiment")
        return CHOICE if coded and is_label_set(references) else NUMBER
    if _most(references, lambda value: "\\boxed{" in as_label(value)):
        return MATH
    if is_label_set(references):
        return CHOICE
    return TEXT if fmean(len(text.split()) for text in _texts(references)) > MAX_SHORT_WORDS else SHORT_TEXT


def guess_max_tokens(references: Sequence[object], grading: Grading | None = None) -> int:
    """A power of two, with room for all but the longest hundredth of the references at 2.5 bytes a token."""
    sizes = sorted(len(text.encode()) for text in _texts(references))
    needed = int(sizes[len(sizes) * 99 // 100] / 2.5) + 8
    return max(1 << needed.bit_length(), ROOM_TO_REASON if grading in (NUMBER, MATH) else ROOM_FOR_A_SENTENCE)


def is_label_set(values: Sequence[object]) -> bool:
    labels = distinct_labels(values)
    few = 2 <= len(labels) <= min(MAX_LABELS, len(values) / 2)
    return few and all(len(label) <= MAX_LABEL_LENGTH for label in labels)


def is_sql(values: Sequence[object]) -> bool:
    return _most(values, lambda value: bool(_QUERY.match(as_label(value))))


def _is_number(value: object) -> bool:
    """A worked solution may end in "#### 18". With leading zeros, as in "007", digits are a code."""
    return bool(_NUMBER.fullmatch(as_label(value).rpartition("####")[2].strip()))


def _texts(values: Sequence[object]) -> list[str]:
    """A list is several accepted answers."""
    items = (item for value in values for item in (value if isinstance(value, list) and value else [value]))
    return [as_label(item) for item in items]


def _most(values: Sequence[object], test: Callable[[object], bool]) -> bool:
    """Not all: one mistyped cell should be reported by its line, not change how the whole file is graded."""
    given = [value for value in values if not is_empty(value)]
    return sum(map(test, given)) > 0.9 * len(given)
