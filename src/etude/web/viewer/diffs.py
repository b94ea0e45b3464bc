"""What differs between two texts: first by line, and within lines that changed by word."""

import re
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from itertools import groupby

Span = tuple[str, bool]
"""A piece of a text, and whether the other text lacks it."""

_WORDS = re.compile(r"\w+|\s+|.", re.DOTALL)
_MOST_PIECES = 1500
"""Matching is at least quadratic, so a longer stretch that differs is marked as a whole."""
_PLAIN_PIECES = 200


def marked(one: str, two: str) -> tuple[list[Span], list[Span]]:
    """The spans of each text join to that text."""
    left: list[Span] = []
    right: list[Span] = []
    for lines_one, lines_two, differ in _stretches(one.splitlines(keepends=True), two.splitlines(keepends=True)):
        words = _stretches(_WORDS.findall(lines_one), _WORDS.findall(lines_two)) if differ else None
        for words_one, words_two, changed in words or [(lines_one, lines_two, False)]:
            left.append((words_one, changed))
            right.append((words_two, changed))
    return _joined(left), _joined(right)


def patch_lines(diff: str) -> Iterator[tuple[str, str]]:
    """The lines of a unified diff, each with its kind: file, hunk, added, removed or same."""
    lines = diff.removesuffix("\n").split("\n")
    for at, text in enumerate(lines):
        if _is_header(lines[at : at + 3]) or _is_header(lines[max(at - 1, 0) : at + 2]):
            yield "file", text
        else:
            yield {"@": "hunk", "+": "added", "-": "removed"}.get(text[:1], "same"), text


def _is_header(lines: Sequence[str]) -> bool:
    return [text[:3] for text in lines] == ["---", "+++", "@@ "]


def _stretches(one: Sequence[str], two: Sequence[str]) -> Iterator[tuple[str, str, bool]]:
    start = _shared(one, two)
    end = _shared(one[start:][::-1], two[start:][::-1])
    yield "".join(one[:start]), "".join(two[:start]), False
    a, b = one[start : len(one) - end], two[start : len(two) - end]
    if (size := max(len(a), len(b))) > _MOST_PIECES:
        yield "".join(a), "".join(b), True
    else:
        for tag, a1, a2, b1, b2 in SequenceMatcher(None, a, b, autojunk=size > _PLAIN_PIECES).get_opcodes():
            yield "".join(a[a1:a2]), "".join(b[b1:b2]), tag != "equal"
    yield "".join(one[len(one) - end :]), "".join(two[len(two) - end :]), False


def _shared(one: Sequence[str], two: Sequence[str]) -> int:
    return next((at for at, (a, b) in enumerate(zip(one, two, strict=False)) if a != b), min(len(one), len(two)))


def _joined(spans: Sequence[Span]) -> list[Span]:
    runs = groupby((span for span in spans if span[0]), key=lambda span: span[1])
    return [("".join(text for text, _ in alike), changed) for changed, alike in runs]
