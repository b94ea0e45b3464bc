"""Columns that would show the model the answer, judged by what they hold."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress

from etude.core.errors import InputError
from etude.envs.answer.choice import options_in
from etude.envs.answer.words import fold
from etude.files.rows import Row
from etude.tasks.table import Table, as_label, as_whole, distinct_labels, is_empty

_FEWEST_ROWS = 5
_SHORTEST_QUESTION = 8
_MARKUP = re.compile(r"(?:<[^<>]{1,30}>|\[/?\w{1,12}\]|[^\w?])*+")
_CUE = re.compile(
    r"(?:[\d)] ?=|\\boxed|####|\b(?:answer|response|result|label|assistant|output)(?: is| was|:))\W{0,4}$"
)
_AFTER_A_RESULT = re.compile(r"[^?\d]{0,30}")
_NUMBER_IN = re.compile(r"0*(\d[\d.,]*)(?: \(.*\))?")


def giveaway(table: Table, key: str, others: Sequence[str], reference: str) -> str | None:
    """How the column gives the answer away, if it surely does. `others` are the columns that ask."""
    if _is_transcript(table, key, others, reference):
        return "it holds the question followed by its answer"
    if _share(table, key, reference, lambda _, text, answer: text == answer) > 0.9:
        return "it repeats the reference"
    if _share(table, key, reference, lambda _, text, answer: _states(text, answer)) > 0.5:
        return "it ends by stating the answer"
    return None


def holds_answer(table: Table, key: str, reference: str) -> bool:
    """Whether nearly every cell has its row's answer in it, as a passage may, and an explanation too."""
    return _share(table, key, reference, lambda _, text, answer: _last(text, answer) >= 0) > 0.9


def renames(table: Table, key: str, reference: str) -> bool:
    """Whether the two columns are the same labels under other names, such as codes."""
    cells = zip(table.values(key), table.values(reference), strict=True)
    rows = [(fold(as_whole(one)), fold(as_whole(other))) for one, other in cells if not is_empty(other)]
    pairs = set(rows)
    return 2 <= len(pairs) <= len(rows) / 2 and all(len(set(side)) == len(pairs) for side in zip(*pairs, strict=True))


def names_label(table: Table, key: str, reference: str) -> bool:
    """Whether nearly every cell mentions its row's label and no other. A list of options mentions them all."""
    labels = [_plain(label) for label in distinct_labels(table.sample().values(reference))]

    def alone(_: Row, text: str, answer: str) -> bool:
        return _last(text, answer) >= 0 and all(label in answer or _last(text, label) < 0 for label in labels)

    return _share(table, key, reference, alone) > 0.9


def refuse_transcripts(
    table: Table, shown: Sequence[str], asking: Sequence[str], reference: str, named_by: str
) -> None:
    """The one giveaway that no setting may ask for, since no honest column looks like it."""
    if len(asking) < 2 or len(table.rows) < _FEWEST_ROWS:
        return
    for key in shown:
        if _is_transcript(table, key, asking, reference):
            raise InputError(
                f"{named_by} uses {table.quoted([key])}, which holds each question followed by its answer: "
                "the model would see the answer. Remove it."
            )


def _is_transcript(table: Table, key: str, others: Sequence[str], reference: str) -> bool:
    def asks_and_answers(row: Row, text: str, answer: str) -> bool:
        if (start := _last(text, answer)) < 0 or not _MARKUP.fullmatch(text, start + len(answer)):
            return False
        questions = (_plain(row.values.get(other)) for other in others if other != key)
        return any(len(question) >= _SHORTEST_QUESTION and question in text[:start] for question in questions)

    return _share(table, key, reference, asks_and_answers) > 0.75


def _states(text: str, answer: str) -> bool:
    start = _last(text, answer)
    cued = start >= 0 and _CUE.search(text[max(start - 30, 0) : start])
    return bool(cued and _AFTER_A_RESULT.fullmatch(text, start + len(answer)))


def _share(table: Table, key: str, reference: str, test: Callable[[Row, str, str], bool]) -> float:
    """Of the rows that fill both columns, those for which the test holds with some spelling of the answer."""
    rows = [row for row in table.sample().rows if not any(is_empty(row.values.get(one)) for one in (key, reference))]
    texts = [_plain(row.values[key]) for row in rows]
    passed = (
        any(test(row, text, answer) for answer in _spellings(row, reference))
        for row, text in zip(rows, texts, strict=True)
    )
    return sum(passed) / len(rows) if rows else 0


def _spellings(row: Row, reference: str) -> set[str]:
    """With a number's bare digits, and the text of a lettered option."""
    cell = row.values[reference]
    answers = [as_whole(answer) for answer in (cell if isinstance(cell, list) else [cell])]
    answers += [number[1] for answer in answers if (number := _NUMBER_IN.fullmatch(answer))]
    with suppress(KeyError):
        answers.append(options_in(as_label(row.values["options"]))[as_label(cell)])
    return {_plain(answer) for answer in answers} - {""}


def _last(text: str, answer: str) -> int:
    """Where the answer last stands as whole words, or -1."""
    end = len(text)
    while (start := text.rfind(answer, 0, end)) >= 0:
        if not (text[start - 1 : start].isalnum() or text[start + len(answer) :][:1].isalnum()):
            break
        end = start + len(answer) - 1
    return start


def _plain(cell: object) -> str:
    return " ".join(fold(as_whole(cell)).split())
