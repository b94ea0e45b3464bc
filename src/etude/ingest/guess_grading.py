"""How to grade a table's references, judged by their look."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import fmean

from etude.ingest.cells import as_json, as_label, as_whole, distinct_labels, most

MAX_LABELS = 200
MAX_LABEL_LENGTH = 60
MAX_SHORT_WORDS = 3
ROOM_FOR_A_SENTENCE = 32
ROOM_TO_REASON = 256

_NUMBER = re.compile(
    r"[-+\u2212]?[$€£]?(?!0\d)((\d+|\d{1,3}(,\d{3})+)(\.\d+)?|\.\d+)([eE][-+]?\d+)?\s?([%$€£]|\([^\d()]+\))?"
)
_LATEX = re.compile(r"\\(d?frac|sqrt|pi|infty|text|circ|left|begin|cdot|times)(?![a-z])|\w\^[{\d]")
_ASKS_A_NUMBER = re.compile(r"\b(how (many|much)|find the|compute|calculate|remainder|sum of)\b", re.IGNORECASE)
_LETTER = re.compile(r"\([A-Z]\)")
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
SET = Grading("set", "several labels each, all of which are needed", "Reply with all that apply, separated by commas.")
REGEX = Grading("regex", "patterns")
_CODED = re.compile(r"(.*[ _])?(labels?|class|category|intent|sentiment)|(is|has)[ _].*")


def grading_for(match: str) -> Grading:
    """For a match that the user has named."""
    known = {grading.match: grading for grading in (CHOICE, NUMBER, MATH, JSON, SET, TEXT)}
    return replace(known.get(match, Grading(match, "")), reason="as --match says")


def guess_grading(references: Sequence[object], column: str, prompts: Sequence[str]) -> Grading:
    """Numbers that repeat are labels only if the `column`'s name says so, or they are 0 and 1 with no name."""
    if most(references, lambda value: isinstance(as_json(value), dict)):
        return JSON
    if most(references, lambda value: "\\boxed{" in as_label(value)):
        return MATH
    if _are_formulas(references):
        return replace(MATH, reason="formulas")
    sums = most(prompts, _ASKS_A_NUMBER.search, 0.5)
    if most(references, is_number) or (sums and most(references, lambda value: as_label(value).isdigit())):
        coded = _CODED.fullmatch(column) or (column.startswith("column ") and not sums)
        return CHOICE if coded and is_label_set(references) else NUMBER
    if most(references, lambda value: _LETTER.fullmatch(as_label(value))):
        return replace(SHORT_TEXT, reason="letters of options in the prompt")
    if is_label_set(references):
        return CHOICE
    return TEXT if fmean(len(text.split()) for text in _texts(references)) > MAX_SHORT_WORDS else SHORT_TEXT


def guess_choices(references: Sequence[object]) -> list[str]:
    """Labels that were saved as 1.0 are 1, unless others have a fraction."""
    labels = distinct_labels(references)
    whole = [as_whole(label) for label in labels]
    return distinct_labels(whole) if all(label.lstrip("-").isdigit() for label in whole) else labels


def guess_max_tokens(references: Sequence[object], grading: Grading | None = None) -> int:
    """A power of two, with room for all but the longest hundredth of the references at 2.5 bytes a token."""
    sizes = sorted(len(text.encode()) for text in _texts(references))
    needed = int(sizes[len(sizes) * 99 // 100] / 2.5) + 8
    reasons = grading and grading.match in ("number", "math", "regex")
    return max(1 << needed.bit_length(), ROOM_TO_REASON if reasons else ROOM_FOR_A_SENTENCE)


def is_label_set(values: Sequence[object]) -> bool:
    labels = distinct_labels(values)
    few = 2 <= len(labels) <= min(MAX_LABELS, len(values) / 2)
    return few and all(len(label) <= MAX_LABEL_LENGTH for label in labels)


def is_sql(values: Sequence[object]) -> bool:
    return most(values, lambda value: bool(_QUERY.match(as_label(value))))


def is_number(value: object) -> bool:
    """A worked solution may end in "#### 18". With leading zeros, as in "007", digits are a code."""
    return bool(_NUMBER.fullmatch(as_label(value).rpartition("####")[2].strip()))


def _are_formulas(references: Sequence[object]) -> bool:
    """Short, and with LaTeX in some of those that are not plain numbers."""
    others = [as_label(value) for value in references if not is_number(value)]
    return most(others, _LATEX.search, 0.25) and most(others, lambda text: len(re.findall(r"\b[a-z]{3,} ", text)) < 3)


def _texts(values: Sequence[object]) -> list[str]:
    """A list is several accepted answers."""
    items = (item for value in values for item in (value if isinstance(value, list) and value else [value]))
    return [as_label(item) for item in items]
