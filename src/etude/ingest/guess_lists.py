"""Whether a reference of several items needs all of them, as labels do, or any, as spellings do."""

import re
from collections import defaultdict
from collections.abc import Sequence
from difflib import SequenceMatcher
from itertools import combinations
from statistics import fmean

from etude.envs.answer.terms import key
from etude.envs.answer.words import fold
from etude.ingest.cells import as_label, as_literal, distinct_labels, most
from etude.ingest.guess_grading import MAX_LABEL_LENGTH, MAX_LABELS

_ALL = re.compile(r"(.*[ _])?(labels?|tags|categories|classes|topics|intents|genres|emotions|keywords|entities)")
_ANY = re.compile(r"references?|refs|ideal|.*(aliases|accept|spellings|alternat|synonyms|variants|possible|golden).*")
_BETWEEN = re.compile(r"[,;|]")
_SENTENCE = 6
"""Words."""


def items_of(reference: object) -> list[str]:
    """As `match = "set"` parts a reference."""
    items = reference if isinstance(reference, list) else _BETWEEN.split(as_label(reference))
    return [label for item in items if (label := as_label(item))]


def spells_lists(cells: Sequence[object]) -> bool:
    """Whether the cells are lists that were saved as text, or short items with `|` between them."""
    texts = [cell for cell in cells if isinstance(cell, str)]
    if most(texts, _is_list_of_texts):
        return True
    piped = [text for text in texts if "|" in text]
    short = all(0 < len(item.strip()) <= MAX_LABEL_LENGTH for text in piped for item in text.split("|"))
    return short and len(piped) > len(cells) / 10 and not any(re.search(r"[\\${\n=]| -\w", text) for text in piped)


def needs_all(references: Sequence[object], column: str) -> bool | None:
    """None where neither the items nor the column's name can tell."""
    listed = any(isinstance(reference, list) for reference in references)
    rows = [[fold(item) for item in items_of(reference)] for reference in references]
    several = [row for row in rows if len(set(row)) > 1]
    if not several:
        return False
    mixed = is_vocabulary(references) and _mix(rows)
    if not listed:
        return mixed or (is_vocabulary(references) and column.endswith("s") and bool(_ALL.fullmatch(column)))
    if _ALL.fullmatch(column) and (mixed or not _are_spellings(several)):
        return True
    if _are_spellings(several):
        return None if mixed and not _ANY.fullmatch(column) else False
    if mixed:
        return True
    sentences = fmean(len(item.split()) for row in several for item in row) >= _SENTENCE
    return False if sentences or _ANY.fullmatch(column) else None


def is_vocabulary(references: Sequence[object]) -> bool:
    """Whether the items are few, short and repeated."""
    items = [item for reference in references for item in items_of(reference)]
    labels = distinct_labels(items)
    return 2 <= len(labels) <= min(MAX_LABELS, len(items) / 2) and max(map(len, labels)) <= MAX_LABEL_LENGTH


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
