"""How to grade a table's references, judged by their look."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from difflib import SequenceMatcher
from itertools import combinations
from statistics import fmean

from etude.envs.answer.choice import split_labels
from etude.envs.answer.terms import key
from etude.envs.answer.words import fold
from etude.tasks.table import as_json, as_label, as_literal, as_whole, distinct_labels, most

MAX_LABELS = 200
ROOM_TO_REASON = 256

_MAX_LABEL_LENGTH = 60
_MAX_SHORT_WORDS = 3
_ROOM_FOR_A_SENTENCE = 32
_NUMERAL = re.compile(
    r"[-+\u2212]?[$€£]?(?!0\d)((\d+|\d{1,3}(,\d{3})+)(\.\d+)?|\.\d+)([eE][-+]?\d+)?\s?([%$€£]|\([^\d()]+\))?"
)
_LATEX = re.compile(r"\\(d?frac|sqrt|pi|infty|text|circ|left|begin|cdot|times)(?![a-z])|\w\^[{\d]")
_ASKS_A_NUMBER = re.compile(r"\b(how (many|much)|find the|compute|calculate|remainder|sum of)\b", re.IGNORECASE)
_LETTER = re.compile(r"\([A-Z]\)")
_QUERY = re.compile(r"(select\b.+\bfrom|with\b.+\bas\s*\(\s*select)\b", re.IGNORECASE | re.DOTALL)
_CODED = re.compile(r"(.*[ _])?(labels?|class|category|intent|sentiment)|(is|has)[ _].*")
_ALL = re.compile(r"(.*[ _])?(labels?|tags|categories|classes|topics|intents|genres|emotions|keywords|entities)")
_ANY = re.compile(r"references?|refs|ideal|.*(aliases|accept|spellings|alternat|synonyms|variants|possible|golden).*")
_SENTENCE = 6
"""Words."""


@dataclass(frozen=True, slots=True)
class Grading:
    match: str
    """The `answer` environment's setting."""
    reason: str
    instruction: str = ""
    """A system text that asks for a reply of this form."""


CHOICE = Grading("choice", "a few labels that repeat", "Reply with exactly one of these, and nothing else: {choices}")
JSON = Grading("json", "JSON objects", "Reply with one JSON object, and nothing else.")
_TEXT = Grading("text", "free text")
SHORT_TEXT = Grading("text", "short texts", "Reply with only the answer.")
SET = Grading("set", "several labels each, all of which are needed", "Reply with all that apply, separated by commas.")
REGEX = Grading("regex", "patterns")
_NUMBER = Grading("number", "numbers", "Solve the problem. End your reply with the final number.")
_MATH = Grading("math", "worked solutions", r"Solve the problem. Put the final answer in \boxed{}.")


def guess_grading(references: Sequence[object], column: str, prompts: Sequence[str]) -> Grading:
    """Numbers that repeat are labels only if the `column`'s name says so, or they are 0 and 1 with no name."""
    if most(references, lambda value: isinstance(as_json(value), dict)):
        return JSON
    if most(references, lambda value: "\\boxed{" in as_label(value)):
        return _MATH
    if _are_formulas(references):
        return replace(_MATH, reason="formulas")
    sums = most(prompts, _ASKS_A_NUMBER.search, 0.5)
    if most(references, is_number) or (sums and most(references, lambda value: as_label(value).isdigit())):
        coded = _CODED.fullmatch(column) or (column.startswith("column ") and not sums)
        return CHOICE if coded and is_label_set(references) else _NUMBER
    if most(references, lambda value: _LETTER.fullmatch(as_label(value))):
        return replace(SHORT_TEXT, reason="letters of options in the prompt")
    if is_label_set(references):
        return CHOICE
    return _TEXT if fmean(len(text.split()) for text in _texts(references)) > _MAX_SHORT_WORDS else SHORT_TEXT


def grading_for(match: str) -> Grading:
    """For a match that the user has named."""
    known = {grading.match: grading for grading in (CHOICE, _NUMBER, _MATH, JSON, SET, _TEXT)}
    return replace(known.get(match, Grading(match, "")), reason="as --match says")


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
    return max(1 << needed.bit_length(), ROOM_TO_REASON if reasons else _ROOM_FOR_A_SENTENCE)


def needs_all(references: Sequence[object], column: str) -> bool | None:
    """Whether a reference of several items needs all of them, as labels do, or any, as spellings do.

    None where neither the items nor the column's name can tell.
    """
    listed = any(isinstance(reference, list) for reference in references)
    named = column.endswith("s") and bool(_ALL.fullmatch(column))
    if not (listed or named):  # the lines of a program's output repeat too, and their order counts
        references = [as_label(reference).replace("\n", " ") for reference in references]
    rows = [[fold(item) for item in items_of(reference)] for reference in references]
    several = [row for row in rows if len(set(row)) > 1]
    if not several:
        return False
    mixed = is_vocabulary(references) and _mix(rows)
    if not listed:
        return mixed or (named and is_vocabulary(references))
    if _ALL.fullmatch(column) and (mixed or not _are_spellings(several)):
        return True
    if _are_spellings(several):
        return None if mixed and not _ANY.fullmatch(column) else False
    if mixed:
        return True
    sentences = fmean(len(item.split()) for row in several for item in row) >= _SENTENCE
    return False if sentences or _ANY.fullmatch(column) else None


def items_of(reference: object) -> list[str]:
    """As `match = "set"` parts a reference."""
    items = reference if isinstance(reference, list) else split_labels(as_label(reference))
    return [label for item in items if (label := as_label(item))]


def spells_lists(cells: Sequence[object]) -> bool:
    """Whether the cells are lists that were saved as text, or short items with `|` between them."""
    texts = [cell for cell in cells if isinstance(cell, str)]
    if most(texts, _is_list_of_texts):
        return True
    piped = [text for text in texts if "|" in text]
    short = all(0 < len(item.strip()) <= _MAX_LABEL_LENGTH for text in piped for item in text.split("|"))
    return short and len(piped) > len(cells) / 10 and not any(re.search(r"[\\${\n=]| -\w", text) for text in piped)


def is_vocabulary(references: Sequence[object]) -> bool:
    """Whether the items are few, short and repeated."""
    return is_label_set([item for reference in references for item in items_of(reference)])


def is_label_set(values: Sequence[object]) -> bool:
    labels = distinct_labels(values)
    few = 2 <= len(labels) <= min(MAX_LABELS, len(values) / 2)
    return few and all(len(label) <= _MAX_LABEL_LENGTH for label in labels)


def is_sql(values: Sequence[object]) -> bool:
    return most(values, lambda value: bool(_QUERY.match(as_label(value))))


def is_number(value: object) -> bool:
    """A worked solution may end in "#### 18". With leading zeros, as in "007", digits are a code."""
    return bool(_NUMERAL.fullmatch(as_label(value).rpartition("####")[2].strip()))


def _are_formulas(references: Sequence[object]) -> bool:
    """Short, and with LaTeX in some of those that are not plain numbers."""
    others = [as_label(value) for value in references if not is_number(value)]
    return most(others, _LATEX.search, 0.25) and most(others, lambda text: len(re.findall(r"\b[a-z]{3,} ", text)) < 3)


def _texts(values: Sequence[object]) -> list[str]:
    """A list is several accepted answers."""
    items = (item for value in values for item in (value if isinstance(value, list) and value else [value]))
    return [as_label(item) for item in items]


def _is_list_of_texts(cell: str) -> bool:
    """In a list of numbers, such as [3, 1], the list is likely the answer."""
    items = as_literal(cell)
    return isinstance(items, list) and all(isinstance(item, str) for item in items)


def _mix(rows: Sequence[Sequence[str]]) -> bool:
    """Whether labels turn up in varied company, and also alone or in another place. In `Lyon, France` they do not."""
    company, places = defaultdict(set), defaultdict(set)
    for row in rows:
        for place, item in enumerate(row):
            company[item].add(frozenset(row))
            places[item].add(place if len(row) > 1 else None)
    joined = [item for item in places if places[item] != {None}]
    return 2 * sum(len(company[item]) > 1 and len(places[item]) > 1 for item in joined) >= len(joined)


def _are_spellings(rows: Sequence[Sequence[str]]) -> bool:
    sample = rows[:: len(rows) // 200 + 1]
    return 3 * sum(any(_alike(*pair) for pair in combinations(row[:6], 2)) for row in sample) >= len(sample)


def _alike(one: str, other: str) -> bool:
    """As `NYC` and `New York City` are, or `4` and `four`."""
    short, long = sorted((one[:200], other[:200]), key=len)
    initials = "".join(word[0] for word in long.split())
    abbreviated = len(short) > 1 and (long.startswith(short) or initials.startswith(short.replace(".", "")))
    return abbreviated or bool(set(key(short)) & set(key(long))) or SequenceMatcher(None, short, long).ratio() > 0.7
